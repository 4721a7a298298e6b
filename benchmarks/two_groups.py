"""Error rates and true discoveries of whole analyses of real cohorts, with each tool at its defaults."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from public_data import LARGE_TYPES, codes, cohort, kang_sums, nuclei, samples, zhao
from running import main, options, peer, show
from simulated import TREATED, Study, conditions, labels
from splits import Rng, errors, mean_over, thinned, true_effects

import pbframe as pb

GENES, SPLITS = 5_000, 40
Draw = Callable[[Rng], Study]
Method = Callable[[Study], np.ndarray]  # adjusted p-values and log2 fold changes


def ours(study: Study, **settings: object) -> np.ndarray:
    return study.fit(**settings).results["p_adj", "log2_fc"].to_numpy().T


def theirs(name: str, study: Study) -> np.ndarray:
    is_treated = study.columns["condition"] == "treated"
    return peer(name, study.counts, np.column_stack([np.ones(len(is_treated)), is_treated]))


def one_split(method: Method, draw: Draw, only_rises: bool, rng: Rng) -> dict[str, float]:
    study = draw(rng)
    counts = study.counts[:, rng.permutation(np.flatnonzero(study.counts.any(axis=0)))[:GENES]]
    treated = study.columns["condition"] == "treated"
    truth = true_effects(rng, counts.shape[1], 2 * min(treated.sum(), (~treated).sum()), 0.25 if only_rises else 0.1)
    planted = thinned(rng, counts, treated, np.abs(truth) if only_rises else truth)
    (null, log2_fc), (found, _) = (method(study._replace(counts=one)) for one in (counts, planted))
    abundant = np.argsort((counts / counts.sum(axis=1, keepdims=True)).sum(axis=0))[-GENES // 10 :]
    return errors(null < 0.05, found < 0.05, truth) | {"bias": np.nanmedian(log2_fc[abundant])}


def compare(cases: dict[str, Draw], only_rises: bool = False, peers: bool = True, **more: Method) -> None:
    methods = {"pbframe": ours, **more}
    if peers and options.peers:
        methods |= {"edgeR": partial(theirs, "edger"), "DESeq2": partial(theirs, "deseq2")}
    rows = [
        {"method": name, "case": case, **mean_over(SPLITS, partial(one_split, method, draw, only_rises))}
        for name, method in methods.items()
        for case, draw in cases.items()
    ]
    overall = {"worst fdp": pl.max("fdp"), "true": pl.col("true").clip(1).log().mean().exp()}
    by_method = pl.DataFrame(rows).group_by("method", maintain_order=True)
    show(rows)
    show(by_method.agg(pl.mean("false_splits", "fdp"), **overall, bias=pl.col("bias").abs().max()).to_dicts())


def groups(counts: np.ndarray, treated: int, controls: int, rng: Rng, depth: float = 1) -> Study:
    """The treated keep the share `depth` of their counts."""
    is_treated = np.arange(treated + controls) < treated
    chosen = counts[rng.permutation(len(counts))[: len(is_treated)]]
    return Study(rng.binomial(chosen, np.where(is_treated, depth, 1)[:, None]), {"condition": conditions(is_treated)})


def sized(*cohorts: tuple[str, np.ndarray, list[tuple[int, int]]]) -> dict[str, Draw]:
    return {f"{name}, {a} v {b}": partial(groups, counts, a, b) for name, counts, sizes in cohorts for a, b in sizes}


def blood() -> np.ndarray:
    return cohort("thair_covid_blood", pl.col("condition") != "healthy")[0]


def single_cell() -> None:
    compare(
        sized(
            ("OneK1K monocytes", cohort("onek1k_cd14mono")[0], [(8, 8), (40, 40)]),
            ("OneK1K CD4 T", cohort("onek1k_cd4nc")[0], [(3, 3), (20, 20)]),
            ("Velmeshev astrocytes", pb.scan_cells(nuclei("AST-FB")).pseudobulk("donor").sums().counts, [(10, 10)]),
            ("Zhao memory T", zhao("Central memory CD4+ T")[0], [(7, 7)]),
        )
    )


def held_out() -> None:
    """These were not among the cases that the default was tuned on."""
    hearts, tumours = samples("kuppe_heart_pseudobulk"), samples("breast_pbmc_pseudobulk")
    kinds = {kind: hearts.filter(cell_type=kind).regroup("patient").sums().counts for kind in ("CM", "Endo")}
    helpers = tumours.filter(pl.col("cell_type").str.starts_with("CD4+_Tcm"), pl.col("donor").is_not_null())
    killers = tumours.filter(pl.col("donor").is_not_null(), cell_type="NK_cells")
    compare(
        sized(
            ("Kuppe cardiomyocytes", kinds["CM"], [(4, 4), (7, 7)]),
            ("Kuppe endothelium", kinds["Endo"], [(7, 7)]),
            ("Kang resting B cells", kang_sums().filter(condition="ctrl").sums().counts, [(4, 4)]),
            ("Breast cancer CD4 T", helpers.regroup("donor").sums().counts, [(3, 3)]),
            ("Breast cancer NK", killers.regroup("donor").sums().counts, [(3, 3)]),
        )
    )


def deep() -> None:
    cases = sized(
        ("Yeast", cohort("yeast_48x48", condition="WT", bad_replicate=False)[0], [(3, 3), (20, 20)]),
        ("Pickrell", cohort("pickrell")[0], [(3, 3), (5, 50)]),
        ("GTEx muscle", cohort("gtex_muscle")[0], [(5, 5), (25, 25)]),
        ("COVID blood", blood(), [(8, 8), (30, 30)]),
        ("Neuroblastoma", cohort("zhang_neuroblastoma")[0], [(8, 8), (40, 40)]),
    )
    compare(cases, **{'hidden="auto"': partial(ours, hidden="auto")})


def fewer_cells() -> None:
    def ten_cells_each(cell_type: str, treated: int, controls: int, rng: Rng) -> Study:
        cells = nuclei(cell_type)
        donor = codes(cells.obs["donor"])
        chosen = rng.permutation(np.flatnonzero(np.bincount(donor) >= 30))[: treated + controls]
        is_treated = np.arange(len(chosen)) < treated
        rows = [rng.permutation(np.flatnonzero(donor == one)) for one in chosen]
        rows[:treated] = [own[:10] for own in rows[:treated]]
        counts = np.vstack([np.asarray(cells.X[own].sum(axis=0), dtype=np.int64) for own in rows])
        return Study(counts, {"condition": conditions(is_treated), "n_cells": list(map(len, rows))})

    cases = {
        "Astrocytes, 4 v 12, ten cells": partial(ten_cells_each, "AST-FB", 4, 12),
        "Microglia, 8 v 8, ten cells": partial(ten_cells_each, "Microglia", 8, 8),
        "CD4 T, 20 v 20, a thirtieth": partial(groups, cohort("onek1k_cd4nc")[0], 20, 20, depth=1 / 30),
        "Monocytes, 15 v 45, a fifth": partial(groups, cohort("onek1k_cd14mono")[0], 15, 45, depth=1 / 5),
    }
    compare(cases, **{"min_count=0": partial(ours, min_count=0)})


def unequal_variance() -> None:
    def against_pools(counts: np.ndarray, singles: int, pools: int, rng: Rng) -> Study:
        """A pool of three donors has their mean, a third of their biological variance, and the depth of one."""
        chosen, sizes = rng.permutation(counts)[: singles + 3 * pools], counts.sum(axis=1)
        wanted = np.quantile(sizes, 0.25) / np.where(np.arange(len(chosen)) < singles, 1, 3)
        chosen = rng.binomial(chosen, np.minimum(wanted / chosen.sum(axis=1), 1)[:, None])
        counts = np.vstack([chosen[:singles], chosen[singles:].reshape(pools, 3, -1).sum(axis=1)])
        return Study(counts, {"condition": conditions(np.arange(len(counts)) < singles)})

    cohorts = [("Blood", blood(), 5, 15), ("Blood", blood(), 15, 5), ("CD4 T", cohort("onek1k_cd4nc")[0], 6, 24)]
    compare({f"{name}, {a} noisy v {b} quiet": partial(against_pools, counts, a, b) for name, counts, a, b in cohorts})


def one_way() -> None:
    compare(sized(("CD4 T", cohort("onek1k_cd4nc")[0], [(10, 10), (30, 30)]), ("Blood", blood(), [(25, 25)])), True)


def several_samples() -> None:
    """Two real donors play one donor's two conditions."""

    def paired(counts: np.ndarray, person: np.ndarray, formula: str, **more: object) -> Study:
        return Study(counts, {"donor": labels("d", person // 2), "condition": conditions(person % 2), **more}, formula)

    def cell_types(formula: str, rng: Rng) -> Study:
        counts, sheet = zhao(*LARGE_TYPES)
        study = paired(counts, rng.permutation(16)[codes(sheet["donor"])], formula, cell_type=sheet["cell_type"])
        return study._replace(contrast=pb.versus("condition", "treated", "control", cell_type=LARGE_TYPES))

    def thirds(formula: str, rng: Rng) -> Study:
        parts = rng.multinomial(rng.permutation(cohort("onek1k_cd4nc")[0])[:12], [1 / 3] * 3)
        return paired(np.vstack(parts.transpose(0, 2, 1)), np.arange(36) // 3, formula)

    def summed_first(study: Study) -> np.ndarray:
        fit = pb.DesignSpec("~ donor + condition", contrast=TREATED).fit
        return fit(study.bulk().regroup(["donor", "condition"])).results["p_adj", "log2_fc"].to_numpy().T

    cases = {
        "Five cell types, fixed donor": partial(cell_types, "~ donor + cell_type + condition"),
        "Five cell types, random donor": partial(cell_types, "~ cell_type * condition + (1 | donor)"),
        "Split libraries, fixed donor": partial(thirds, "~ donor + condition"),
        "Split libraries, random donor": partial(thirds, "~ condition + (1 | donor)"),
    }
    compare(cases, peers=False, **{"summed first": summed_first})


if __name__ == "__main__":
    main(single_cell, held_out, deep, fewer_cells, unequal_variance, one_way, several_samples)
