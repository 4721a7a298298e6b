"""Error rates where donors have several samples: `python benchmarks/repeats.py [PART ...]`.

The parts are structures, states and kuppe. Labels are drawn at random for whole donors, so every discovery is false.
"""

import sys

import anndata
import numpy as np
import polars as pl
from inputs import SHARED, TREATED, cohort, conditions, frames, show, simulate

import pbframe as pb

GENES, FEWEST_CELLS = 3_000, 10


def has_discovery(fit: pb.Fit) -> bool:
    return bool(fit.summary["n_discoveries"].sum())


def structures() -> None:
    rng, rows = np.random.default_rng(0), []

    def effects(codes: np.ndarray, deviation: float) -> np.ndarray:
        return rng.normal(0, deviation * np.exp(rng.normal(0, 0.4, GENES)), (codes.max() + 1, GENES))[codes]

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
            rows.append(
                {"donors": donors, "random terms": "`" + term.replace("|", "\\|") + "`", **dict(rejected.rows())}
            )
            rows[-1]["converged"] = f"{(results['status'] != 'not_converged').mean():.2%}"
    show(rows)


def _state_bins(cells: anndata.AnnData) -> np.ndarray:
    """Fifths of the first principal component within donors."""
    logs, donor = cells.X.toarray(), cells.obs["donor"].to_numpy()
    logs = np.log1p(1e4 * logs / logs.sum(axis=1, keepdims=True))
    logs = logs[:, np.argsort(-logs.var(axis=0))[:1000]]
    for one in set(donor):
        logs[donor == one] -= logs[donor == one].mean(axis=0)
    component = np.linalg.svd(logs, full_matrices=False)[0][:, 0]
    return np.searchsorted(np.quantile(component, [0.2, 0.4, 0.6, 0.8]), component)


def states() -> None:
    nuclei, rows = anndata.read_h5ad(SHARED / "data/cells/velmeshev_asd.h5ad"), []
    astrocytes = nuclei[nuclei.obs["cell_type"] == "AST-FB"].copy()
    astrocytes.obs["t"], nuclei.obs["t"] = _state_bins(astrocytes), nuclei.obs["cell_type"]
    cases = {
        "bins, as a slope": (astrocytes, "I(t)"),
        "bins, as a factor": (astrocytes, "C(t)"),
        "cell types": (nuclei, "t"),
    }
    for name, (cells, term) in cases.items():
        sums = pb.scan_cells(cells).pseudobulk(["donor", "t"], min_cells=FEWEST_CELLS).collect()
        donor = np.unique(sums.samples["donor"].cast(pl.String), return_inverse=True)[1]
        rows.append({"group by": name})
        for model, donors in (("fixed donor", "donor"), ("random donor", "(1 | donor)")):
            spec = pb.DesignSpec(f"~ {donors} + group * {term}", contrast=pb.term("group:t"))
            groups = (conditions(np.random.default_rng(seed).permutation(donor.max() + 1) % 2) for seed in range(100))
            fits = (spec.fit(sums.with_columns(group=pl.Series(group[donor]))) for group in groups)
            rows[-1][model] = float(np.mean(list(map(has_discovery, fits))))
    show(rows)


def kuppe() -> None:
    rng, rows = np.random.default_rng(0), []
    spec = pb.DesignSpec("~ condition + (1 | patient)", contrast=TREATED)
    for cell_type in ("CM", "Endo", "Fib"):
        counts, samples = cohort("kuppe_heart_pseudobulk", pl.col("cell_type") == cell_type)
        patient = np.unique(samples["patient"], return_inverse=True)[1]
        groups = (conditions(rng.permutation(patient.max() + 1) % 2)[patient] for _ in range(60))
        fits = (spec.fit(*frames(counts, patient=patient, condition=group)) for group in groups)
        rows.append({"cell type": cell_type, "fits with a discovery": float(np.mean(list(map(has_discovery, fits))))})
    show(rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("structures", "states", "kuppe"):
        {function.__name__: function for function in (structures, states, kuppe)}[part]()
