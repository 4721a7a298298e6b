"""Error rates, power and coverage beyond two groups: `python benchmarks/error_rates.py [PART ...]`.

The parts are designs, power and screen. Labels are drawn at random, so every discovery is false until
binomial thinning puts a known effect into a tenth of the genes.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from inputs import TREATED, cohort, conditions, frames, kang_sums, show, simulate, tables, workload

import pbframe as pb

GENES, SPLITS = 3_000, 200


@dataclass
class Split:
    counts: np.ndarray
    columns: dict[str, object]
    changed: np.ndarray  # the samples that the effect is put into
    formula: str = "~ condition"
    contrast: object = TREATED
    is_shallow: bool = False


def fit(counts: np.ndarray, split: Split, **options: object) -> pl.DataFrame:
    spec = pb.DesignSpec(split.formula, contrast=split.contrast, **options)
    return spec.fit(*frames(counts, **split.columns)).results


def called(results: pl.DataFrame) -> np.ndarray:
    return (results["p_adj"] < 0.05).fill_null(False).to_numpy()


def halves(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.permutation(size) % 2 == 1


def cases() -> dict[str, Callable[[np.random.Generator], Split]]:
    muscle, people = cohort("gtex_muscle")
    tumours, _ = cohort("zhang_neuroblastoma")
    blood, _ = cohort("thair_covid_blood", pl.col("condition") != "healthy")
    heart, hearts = cohort("kuppe_heart_pseudobulk", pl.col("cell_type") == "Fib")
    kang = kang_sums()
    resting = kang.sums().counts[(kang.samples["condition"] == "ctrl").to_numpy()]

    def adjusted(rng: np.random.Generator) -> Split:
        treated = halves(rng, len(muscle))
        columns = {"condition": conditions(treated), "age": people["age_mid"], "sex": people["sex"]}
        return Split(muscle, columns, treated, "~ age + sex + condition")

    def paired(counts: np.ndarray, pairs: int, rng: np.random.Generator) -> Split:
        treated = np.arange(2 * pairs) % 2 == 1
        columns = {"condition": conditions(treated), "donor": [f"d{i // 2}" for i in range(2 * pairs)]}
        return Split(rng.permutation(counts)[: 2 * pairs], columns, treated, "~ donor + condition")

    def joint(counts: np.ndarray, size: int, rng: np.random.Generator) -> Split:
        group = np.arange(4 * size) % 4
        columns = {"group": [f"g{i}" for i in group]}
        return Split(rng.permutation(counts)[: 4 * size], columns, group < 2, "~ group", pb.term("group"))

    def shallow(counts: np.ndarray, mean: float, rng: np.random.Generator) -> Split:
        treated = halves(rng, len(counts))
        thinned = rng.binomial(counts, min(1, mean / np.median(counts.mean(axis=0)[counts.any(axis=0)])))
        return Split(thinned, {"condition": conditions(treated)}, treated, is_shallow=True)

    return {
        "adjusted: GTEx muscle, age and sex": adjusted,
        "paired: 8 random pairs, COVID blood": lambda rng: paired(blood, 8, rng),
        "paired: 40 random pairs, neuroblastoma": lambda rng: paired(tumours, 40, rng),
        "joint: 4 groups of 4, GTEx muscle": lambda rng: joint(muscle, 4, rng),
        "joint: 4 groups of 30, neuroblastoma": lambda rng: joint(tumours, 30, rng),
        "low counts: Kang controls, 4 v 4, median 1": lambda rng: shallow(resting, 1, rng),
        f"low counts: Kuppe fibroblasts, {hearts.height} samples": lambda rng: shallow(heart, 1, rng),
        "low counts: COVID blood thinned to median 1": lambda rng: shallow(blood, 1, rng),
    }


def one_split(split: Split, rng: np.random.Generator) -> dict[str, float]:
    expressed = np.flatnonzero(split.counts.mean(axis=0) > (0 if split.is_shallow else 5))
    counts = split.counts[:, rng.permutation(expressed)[:GENES]]
    real = rng.random(counts.shape[1]) < 0.1
    truth = real * rng.choice([-1, 1], len(real)) * rng.uniform(0.5, 2, len(real))
    truth *= 1 if split.is_shallow else min(1, np.sqrt(16 / len(counts)))
    thinned = rng.binomial(counts, 2.0 ** np.minimum(0, np.outer(2 * split.changed - 1, truth)))
    row = {}
    for prefix, test in (("", "robust_ql"), ("ql ", "ql")):
        null, spiked = fit(counts, split, test=test), fit(thinned, split, test=test)
        found = called(spiked)
        row[f"{prefix}false_splits"] = float(called(null).any())
        row[f"{prefix}fdp"] = (found & ~real).sum() / max(found.sum(), 1)
        row[f"{prefix}power"] = (found & real).sum() / real.sum()
        if test == "robust_ql":
            covered = spiked.select(pl.lit(pl.Series(truth)).is_between("conf_low", "conf_high")).to_series()
            row |= {"coverage": covered.mean(), "coverage of changed": covered.filter(real).mean()}
    return row


def designs() -> None:
    rng, rows = np.random.default_rng(0), []
    for name, draw in cases().items():
        means = pl.DataFrame([one_split(draw(rng), rng) for _ in range(SPLITS)]).mean()
        rows.append({"case": name, **means.row(0, named=True)})
    show([*rows, pl.DataFrame(rows).mean().with_columns(case=pl.lit("all")).row(0, named=True)])


def power() -> None:
    rng, rows = np.random.default_rng(0), []
    for sizes, repeats in [
        ((3, 3), 100),
        ((5, 5), 20),
        ((10, 10), 10),
        ((30, 30), 5),
        ((100, 100), 5),
        ((3, 30, 1467), 4),
    ]:
        group = np.repeat([1, 0, 2][: len(sizes)], sizes)
        labels = np.where(group == 2, [f"other{i // 3}" for i in range(len(group))], conditions(group == 1))
        split, tallies = Split(group, {"condition": labels}, group == 1), np.zeros((2, 2))
        covered = []
        for _ in range(repeats):
            truth = (rng.random(GENES) < 0.1) * rng.choice([-1, 1], GENES) * rng.uniform(0.5, 2.5, GENES)
            truth *= min(1, np.sqrt(5 / sizes[0]))
            counts = simulate(rng, len(group), GENES, np.outer(group == 1, truth) * np.log(2))
            results = [fit(counts, split, test=test) for test in ("robust_ql", "ql")]
            tallies += [[called(one)[side * truth > 0].mean() for side in (1, -1)] for one in results]
            covered.append(
                results[0].select(pl.lit(pl.Series(truth)).is_between("conf_low", "conf_high").mean()).item()
            )
        (up, down), total = tallies[0] / tallies[1], tallies.sum(axis=1)
        name = f"{sizes[0]} v {sizes[1]}" + " among 1,500" * (len(sizes) == 3)
        rows.append({"groups": name, "ql power": total[1] / 2 / repeats, "default / ql": total[0] / total[1]})
        rows[-1] |= {"increases": up, "decreases": down, "coverage": float(np.mean(covered))}
    show(rows)


def screen() -> None:
    """The workload states the truth of its last target only, so a screen of its shape is simulated here."""
    rng, (_, samples) = np.random.default_rng(0), tables(workload("screen"))
    targets, codes = np.unique(samples["target"], return_inverse=True)
    truth = rng.normal(0, 0.8, (len(targets), 5_000)) * (rng.random((len(targets), 5_000)) < 0.01)
    truth[0] = 0
    batches = rng.normal(0, 0.25, (3, 5_000))[np.unique(samples["batch"], return_inverse=True)[1]]
    counts = simulate(rng, samples.height, 5_000, truth[codes] + batches)
    columns = {"target": samples["target"], "batch": samples["batch"]}
    split, rows = Split(counts, columns, codes, "~ batch + target", pb.versus("target", reference="control")), []
    for test in ("robust_ql", "ql"):
        found = called(fit(counts, split, test=test)).reshape(len(targets) - 1, -1)
        false = found & (truth[1:] == 0)
        mean_fdp = float(np.mean(false.sum(axis=1) / np.maximum(found.sum(axis=1), 1)))
        rows.append({"test": test, "true discoveries": int(found.sum() - false.sum()), "mean fdp": mean_fdp})
    show(rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("designs", "power", "screen"):
        {function.__name__: function for function in (designs, power, screen)}[part]()
