"""Error rates of the further questions, and of the cell-level model, on real cohorts with random labels."""

from functools import partial

import numpy as np
import polars as pl
from public_data import LARGE_TYPES, cell_state, codes, cohort, data, nuclei, samples, zhao
from running import main, options, peer, show
from scipy import sparse
from simulated import TREATED, Study, conditions, labels
from splits import Rng, called, errors, generators, halves, mean_over, thinned, true_effects

import pbframe as pb

GENES, SPLITS = 4_000, 40
EIGHT_TYPES = [*LARGE_TYPES, "Central memory CD4+ T", "Effector CD4+ T", "MAIT"]


def typed(counts: np.ndarray, sheet: pl.DataFrame, size: int, rng: Rng) -> Study:
    """So many donors a side, with all of their cell types."""
    rank = rng.permutation(sheet["donor"].n_unique())[codes(sheet["donor"])]
    genes, kept = rng.permutation(np.flatnonzero(counts.mean(axis=0) >= 2))[:GENES], rank < 2 * size
    columns = {
        "donor": labels("d", rank),
        "condition": conditions(rank % 2),
        "cell_type": sheet["cell_type"].to_numpy(),
    }
    return Study(counts[kept][:, genes], {name: values[kept] for name, values in columns.items()}, by="cell_type")


def of_size(counts: np.ndarray, size: int, rng: Rng) -> Study:
    return Study(rng.permutation(counts)[: 2 * size], {"condition": conditions(halves(rng, 2 * size))})


def with_effects(study: Study, log2_fc: np.ndarray, rng: Rng) -> Study:
    return study._replace(counts=thinned(rng, study.counts, study.columns["condition"] == "treated", log2_fc))


def across() -> None:
    def one_split(counts: np.ndarray, sheet: pl.DataFrame, size: int, rng: Rng) -> dict[str, float]:
        study = typed(counts, sheet, size, rng)
        null, equal = (
            study.fit().across,
            with_effects(study, true_effects(rng, study.counts.shape[1]), rng).fit().across,
        )
        found = {
            "average": called(null.average),
            "heterogeneity": called(null.average, "heterogeneity_p_adj"),
            "specific": called(null.specific),
            "between": called(null.between(*np.unique(study.columns["cell_type"])[:2].tolist())),
            "specific, with equal effects": called(equal.specific),
        }
        return {name: float(calls.any()) for name, calls in found.items()}

    brain = pb.scan_cells(nuclei()).pseudobulk("donor", "cell_type")
    cases = {"Zhao, 8 v 8": (*zhao(*EIGHT_TYPES), 8), "Velmeshev, 11 v 11": (brain.sums().counts, brain.samples, 11)}
    show([{"cohort": name, **mean_over(SPLITS, partial(one_split, *case))} for name, case in cases.items()])


def borrowed() -> None:
    def one_split(kinds: list[str], size: int, borrows: bool, rng: Rng) -> dict[str, float]:
        """A twentieth of the genes each change in one type, in half of the types, and in all."""
        study = typed(*zhao(*kinds), size, rng)
        genes, types = study.counts.shape[1], len(kinds)
        reach = np.array([1, types // 2, types, *[0] * 17])[rng.integers(20, size=genes)]
        is_changed = rng.permuted(np.arange(types)[:, None] < reach, axis=0)
        truth = is_changed * 0.6 * true_effects(rng, genes, share=1) * rng.uniform(0.7, 1.3, is_changed.shape)
        fits = study.fit(), with_effects(study, truth[codes(study.columns["cell_type"])], rng).fit()
        calls = (called(fit.across.borrowed, "s_value") if borrows else called(fit.results) for fit in fits)
        return errors(*calls, truth.ravel())

    show(
        [
            {"case": f"{len(kinds)} types, {size} v {size}", "table": table}
            | mean_over(SPLITS, partial(one_split, kinds, size, table == "borrowed"))
            for kinds, size in ((LARGE_TYPES, 4), (EIGHT_TYPES, 8))
            for table in ("results", "borrowed")
        ]
    )


def abundance() -> None:
    def calls(cells: np.ndarray, treated: np.ndarray) -> np.ndarray:
        sample, kind = np.indices(cells.shape).reshape(2, -1)
        columns = {"sample": labels("s", sample), "kind": labels("k", kind), "condition": conditions(treated[sample])}
        numbers = pb.read_abundance(pl.DataFrame(columns | {"n_cells": cells.ravel()}), "sample", "kind")
        return called(pb.DesignSpec("~ condition", contrast=TREATED).fit(numbers).results)

    def one_split(counts: np.ndarray, size: int, rng: Rng) -> dict[str, float]:
        """Four types lose 50% to 85% of their cells. The shares of the rest then rise, so there is no fdp."""
        cells, treated, truth = rng.permutation(counts)[: 2 * size], halves(rng, 2 * size), np.zeros(counts.shape[1])
        truth[rng.permutation(np.flatnonzero(np.median(cells, axis=0) >= 5))[:4]] = np.log2(rng.uniform(0.15, 0.5, 4))
        found = errors(calls(cells, treated), calls(thinned(rng, cells, treated, truth), treated), truth)
        return {name: found[name] for name in ("false_splits", "true")}

    rows = []
    for name, group, size in (("gong_cmv", "Negative", 6), ("gong_cmv", "Negative", 30), ("stephenson", "Covid", 20)):
        counts = samples(name, "abundance").filter(condition=group).sums().counts
        rows.append({"cohort": f"{name}, {size} v {size}", **mean_over(3 * SPLITS, partial(one_split, counts, size))})
    show(rows)


def gene_sets() -> None:
    names = samples("zhao_covid_tnk").genes["gene"].to_numpy()
    lines = (line.split("\t") for line in data("gene_sets/hallmark_v7.1.gmt").read_text().splitlines())
    members = np.array([np.isin(names, genes) for _, _, *genes in lines])
    sets = {f"set{number:02}": [f"g{i:06}" for i in np.flatnonzero(row)] for number, row in enumerate(members)}

    def one_split(counts: np.ndarray, size: int, rng: Rng) -> dict[str, float]:
        """Half of the genes of five sets fall by a fifth. Other sets share some of them, so there is no fdp."""
        study = of_size(counts, size, rng)
        is_changed = rng.permutation(len(members)) < 5
        log2_fc = np.log2(0.8) * members[is_changed].any(axis=0) * halves(rng, len(names))
        tables = (one.fit().gene_sets(sets).sort("gene_set") for one in (study, with_effects(study, log2_fc, rng)))
        found = errors(*map(called, tables), is_changed)
        return {name: found[name] for name in ("false_splits", "true")}

    cases = {"Naive CD4+ T": 4, "CD56dim CD16+ NK": 8, "Effector CD8+ T": 8}
    show(
        [
            {"cohort": f"{kind}, {size} v {size}", **mean_over(2 * SPLITS, partial(one_split, zhao(kind)[0], size))}
            for kind, size in cases.items()
        ]
    )


def power() -> None:
    """What a pilot of eight donors predicts for a log2 fold change of a half, and what thinning shows."""

    rows = []
    for name in ("onek1k_cd4nc", "onek1k_cd14mono"):
        counts, gaps = cohort(name)[0], []
        for rng in generators(8):
            pilot = of_size(counts, 4, rng).fit()
            tested = pilot.results["p_value"].is_not_null().to_numpy()
            for size, predicted in pilot.power([10, 20, 40], 0.5)["units", "power"].rows():
                truth = 0.5 * np.sign(true_effects(rng, len(tested))) * tested
                found = called(with_effects(of_size(counts, size, rng), truth, rng).fit().results)
                gaps.append(predicted - found[truth != 0].mean())
        by_pilot = np.reshape(gaps, (-1, 3))
        rows.append({"cohort": name, "largest mean error": np.abs(by_pilot.mean(axis=0)).max()})
        rows[-1]["largest error of one pilot"] = np.abs(by_pilot).max()
    show(rows)


def single_cells() -> None:
    """Astrocytes under `~ condition * state + (1 | donor)`, beside their sums and beside eight bins a donor."""
    source = nuclei("AST-FB")
    donor, state, whole = codes(source.obs["donor"]), cell_state(source), source.X.astype(np.int64).tocsc()
    bins = np.searchsorted(np.quantile(state, np.arange(1, 8) / 8), state)
    contrasts = {"group": pb.versus("condition", "treated", "control", state=0), "slope": pb.term("condition:state")}
    spec = pb.DesignSpec("~ condition * state + (1 | donor)", contrast=contrasts)

    def cells_of(counts: sparse.spmatrix, treated: np.ndarray) -> pb.Cells:
        columns = {"donor": labels("d", donor), "condition": conditions(treated), "state": state, "bin": bins}
        return pb.scan_cells(type(source)(counts.tocsr(), columns))

    def one_split(rng: Rng) -> dict[str, float]:
        treated = halves(rng, donor.max() + 1)[donor]
        counts = whole[:, rng.permutation(np.flatnonzero(whole.getnnz(axis=0) >= 50))[: GENES // 2]].tocoo()
        null, row = spec.fit(cells_of(counts, treated).per_cell("donor")).results, {}
        for name, change in (("group", treated * 1.0), ("slope", treated * np.clip(state, -2, 2) / 2)):
            truth, planted = true_effects(rng, counts.shape[1]), counts.copy()
            top = np.maximum(truth * change.min(), truth * change.max())
            planted.data = rng.binomial(counts.data, 2 ** (truth[counts.col] * change[counts.row] - top[counts.col]))
            cells = cells_of(planted, treated)
            found = errors(
                *(called(one.filter(contrast=name)) for one in (null, spec.fit(cells.per_cell("donor")).results)), truth
            )
            if name == "group":
                other = pb.DesignSpec("~ condition", contrast=TREATED).fit(cells.pseudobulk("donor")).results
            else:
                binned = cells.pseudobulk(["donor", "bin"], min_cells=1, agg={"state": pl.mean("state")})
                other = spec.fit(binned).results.filter(contrast=name)
            found["true from sums"] = float((called(other) & (truth != 0)).sum())
            row |= {f"{name}: {measure}": value for measure, value in found.items()}
        return row

    show([{"measure": name, "mean": value} for name, value in mean_over(SPLITS, one_split).items()])
    if options.peers:
        treated = (source.obs["condition"] == "ASD").to_numpy()
        abundant = np.sort(np.argsort(-whole.getnnz(axis=0))[:300])
        cells = cells_of(whole, treated).per_cell("donor", min_cells=1)
        ours = spec.fit(cells.filter_genes(pl.col("gene").is_in(abundant.astype(str)))).coefficients
        design, sizes = np.column_stack([np.ones(len(state)), treated, state, treated * state]), whole.sum(axis=1).A1
        _, theirs = peer("cell_model", whole[:, abundant].toarray(), design, donor, sizes.astype(float))
        pairs = zip(ours["coefficient"][:4], ours["estimate"].to_numpy().reshape(-1, 4).T, theirs.T, strict=True)
        show([{"coefficient": name, "correlation with glm_sc_fit": np.corrcoef(a, b)[0, 1]} for name, a, b in pairs])


if __name__ == "__main__":
    main(across, borrowed, abundance, gene_sets, power, single_cells)
