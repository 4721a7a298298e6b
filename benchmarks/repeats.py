"""Error rates where donors have several samples. Whole donors get random labels, so every discovery is false."""

import numpy as np
import polars as pl
from public_data import cell_state, codes, cohort, nuclei
from running import main, options, show
from simulated import TREATED, conditions, frames, simulate
from splits import generators, halves

import pbframe as pb

GENES, FEWEST_CELLS = 3_000, 10


def has_discovery(fit: pb.Fit) -> bool:
    return bool(fit.summary["n_discoveries"].sum())


def structures() -> None:
    rng, rows = np.random.default_rng(options.seed), []

    def effects(level: np.ndarray, deviation: float) -> np.ndarray:
        return rng.normal(0, deviation * np.exp(rng.normal(0, 0.4, GENES)), (level.max() + 1, GENES))[level]

    for donors in (6, 12, 40, 100):
        place = np.flatnonzero((rng.random(6 * donors) < 0.8) | np.isin(np.arange(6 * donors) % 6, [0, 5]))
        donor, visit, pool = place // 6, place // 2, rng.integers(0, max(4, donors // 3), len(place))
        t = visit % 3 + rng.normal(0, 0.2, len(place))
        columns = {"donor": donor, "visit": visit, "pool": pool, "t": t, "condition": conditions(donor % 2)}
        further = {
            "(1 | donor)": 0,
            "(1 | donor) + (1 | pool)": effects(pool, 0.25),
            "(1 | donor/visit)": effects(visit, 0.25),
            "(1 + t | donor)": effects(donor, 0.2) * t[:, None],
        }
        for term, own in further.items():
            counts = simulate(rng, len(place), GENES, effects(donor, 0.35) + own)
            spec = pb.DesignSpec(f"~ condition + t + {term}", contrast={"between": TREATED, "within": pb.coef("t")})
            results = spec.fit(*frames(counts, **columns)).results
            rejected = results.group_by("contrast", maintain_order=True).agg((pl.col("p_value") < 0.05).mean())
            rows.append({"donors": donors, "random terms": f"`{term}`", **dict(rejected.rows())})
            rows[-1]["converged"] = f"{(results['status'] != 'not_converged').mean():.2%}"
    show(rows)


def states() -> None:
    brain, astrocytes, rows = nuclei().copy(), nuclei("AST-FB").copy(), []
    state = cell_state(astrocytes)
    astrocytes.obs["t"] = np.searchsorted(np.quantile(state, [0.2, 0.4, 0.6, 0.8]), state)
    brain.obs["t"] = brain.obs["cell_type"]
    cases = {
        "bins, as a slope": (astrocytes, "I(t)"),
        "bins, as a factor": (astrocytes, "C(t)"),
        "cell types": (brain, "t"),
    }
    for name, (cells, term) in cases.items():
        sums = pb.scan_cells(cells).pseudobulk(["donor", "t"], min_cells=FEWEST_CELLS).collect()
        donor = codes(sums.samples["donor"])
        rows.append({"group by": name})
        for model, donors in (("fixed donor", "donor"), ("random donor", "(1 | donor)")):
            spec = pb.DesignSpec(f"~ {donors} + group * {term}", contrast=pb.term("group:t"))
            groups = (conditions(halves(rng, donor.max() + 1)) for rng in generators(100))
            fits = (spec.fit(sums.with_columns(group=pl.Series(group[donor]))) for group in groups)
            rows[-1][model] = float(np.mean(list(map(has_discovery, fits))))
    show(rows)


def kuppe() -> None:
    rows = []
    spec = pb.DesignSpec("~ condition + (1 | patient)", contrast=TREATED)
    for cell_type in ("CM", "Endo", "Fib"):
        counts, samples = cohort("kuppe_heart_pseudobulk", cell_type=cell_type)
        patient = codes(samples["patient"])
        groups = (conditions(halves(rng, patient.max() + 1))[patient] for rng in generators(60))
        fits = (spec.fit(*frames(counts, patient=patient, condition=group)) for group in groups)
        rows.append({"cell type": cell_type, "fits with a discovery": float(np.mean(list(map(has_discovery, fits))))})
    show(rows)


if __name__ == "__main__":
    main(structures, states, kuppe)
