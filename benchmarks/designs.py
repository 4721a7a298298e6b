"""Error rates, power and coverage beyond two groups, on real cohorts and on simulated counts."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from public_data import cohort, kang_sums
from running import main, options, show
from simulated import EACH_TARGET, Study, conditions, labels, simulate
from splits import Rng, called, errors, halves, mean_over, thinned, true_effects

import pbframe as pb

GENES, SPLITS = 3_000, 200


Split = tuple[Study, np.ndarray]  # and the samples that the effect is put into


def cases() -> dict[str, Callable[[Rng], Split]]:
    muscle, people = cohort("gtex_muscle")
    tumours, _ = cohort("zhang_neuroblastoma")
    blood, _ = cohort("thair_covid_blood", pl.col("condition") != "healthy")
    heart, _ = cohort("kuppe_heart_pseudobulk", cell_type="Fib")
    resting = kang_sums().filter(condition="ctrl").sums().counts

    def adjusted(rng: Rng) -> Split:
        treated = halves(rng, len(muscle))
        columns = {"condition": conditions(treated), "age": people["age_mid"], "sex": people["sex"]}
        return Study(muscle, columns, "~ age + sex + condition"), treated

    def paired(counts: np.ndarray, pairs: int, rng: Rng) -> Split:
        donor, treated = np.divmod(np.arange(2 * pairs), 2)
        columns = {"condition": conditions(treated), "donor": labels("d", donor)}
        return Study(rng.permutation(counts)[: 2 * pairs], columns, "~ donor + condition"), treated

    def joint(counts: np.ndarray, size: int, rng: Rng) -> Split:
        group = np.arange(4 * size) % 4
        chosen = rng.permutation(counts)[: 4 * size]
        return Study(chosen, {"group": labels("g", group)}, "~ group", pb.term("group")), group < 2

    def shallow(counts: np.ndarray, rng: Rng) -> Split:
        treated, median = halves(rng, len(counts)), np.median(counts.mean(axis=0)[counts.any(axis=0)])
        return Study(rng.binomial(counts, min(1, 1 / median)), {"condition": conditions(treated)}), treated

    return {
        "Adjusted: GTEx muscle, age and sex": adjusted,
        "Paired: 8 random pairs, COVID blood": partial(paired, blood, 8),
        "Paired: 40 random pairs, neuroblastoma": partial(paired, tumours, 40),
        "Joint: 4 groups of 4, GTEx muscle": partial(joint, muscle, 4),
        "Joint: 4 groups of 30, neuroblastoma": partial(joint, tumours, 30),
        "Low counts: Kang controls, 4 v 4": partial(shallow, resting),
        "Low counts: Kuppe fibroblasts, 11 v 11": partial(shallow, heart),
        "Low counts: COVID blood, 31 v 31": partial(shallow, blood),
    }


def coverage(results: pl.DataFrame, truth: np.ndarray) -> float:
    return results.select(pl.lit(pl.Series(truth)).is_between("conf_low", "conf_high").mean()).item()


def one_split(draw: Callable[[Rng], Split], is_shallow: bool, rng: Rng) -> dict[str, float]:
    study, is_changed = draw(rng)
    expressed = np.flatnonzero(study.counts.mean(axis=0) > (0 if is_shallow else 5))
    counts = study.counts[:, rng.permutation(expressed)[:GENES]]
    truth, row = true_effects(rng, counts.shape[1], 0 if is_shallow else len(counts)), {}
    studies = [study._replace(counts=one) for one in (counts, thinned(rng, counts, is_changed, truth))]
    for prefix, test in (("", "robust_ql"), ("ql ", "ql")):
        null, planted = (one.fit(test=test).results for one in studies)
        found = errors(called(null), called(planted), truth)
        found["power"] = found.pop("true") / np.count_nonzero(truth)
        row |= {prefix + name: value for name, value in found.items()}
        row.setdefault("coverage", coverage(planted, truth))
    return row


def designs() -> None:
    measures = {name: partial(one_split, draw, name.startswith("Low")) for name, draw in cases().items()}
    show([{"case": name, **mean_over(SPLITS, measure)} for name, measure in measures.items()])


def power() -> None:
    rng, rows = np.random.default_rng(options.seed), []
    for sizes, repeats in [
        ((3, 3), 100),
        ((5, 5), 20),
        ((10, 10), 10),
        ((30, 30), 5),
        ((100, 100), 5),
        ((3, 30, 1467), 4),
    ]:
        group = np.repeat([1, 0, 2][: len(sizes)], sizes)
        condition = np.where(group == 2, labels("other", np.arange(len(group)) // 3), conditions(group == 1))
        tallies, covered = np.zeros((2, 2)), []
        for _ in range(repeats):
            truth = (rng.random(GENES) < 0.1) * rng.choice([-1, 1], GENES) * rng.uniform(0.5, 2.5, GENES)
            truth *= min(1, np.sqrt(5 / sizes[0]))
            counts = simulate(rng, len(group), GENES, np.outer(group == 1, truth) * np.log(2))
            results = [Study(counts, {"condition": condition}).fit(test=test).results for test in ("robust_ql", "ql")]
            tallies += [[called(one)[side * truth > 0].mean() for side in (1, -1)] for one in results]
            covered.append(coverage(results[0], truth))
        (up, down), total = tallies[0] / tallies[1], tallies.sum(axis=1)
        name = f"{sizes[0]} v {sizes[1]}" + " among 1,500" * (len(sizes) == 3)
        rows.append({"groups": name, "ql power": total[1] / 2 / repeats, "default / ql": total[0] / total[1]})
        rows[-1] |= {"increases": up, "decreases": down, "coverage": float(np.mean(covered))}
    show(rows)


def screen() -> None:
    """490 targets of three samples and 30 controls, in three batches. A target moves one gene in a hundred."""
    rng, place, rows = np.random.default_rng(options.seed), np.arange(1_500), []
    target, batch = np.maximum(place // 3 - 9, 0), place % 3
    truth = rng.normal(0, 0.8, (491, 5_000)) * (rng.random((491, 5_000)) < 0.01) * (np.arange(491) > 0)[:, None]
    counts = simulate(rng, len(place), 5_000, truth[target] + rng.normal(0, 0.25, (3, 5_000))[batch])
    columns = {"target": np.where(target, labels("t", target), "control"), "batch": labels("b", batch)}
    for test in ("robust_ql", "ql"):
        found = called(Study(counts, columns, "~ batch + target", EACH_TARGET).fit(test=test).results).reshape(490, -1)
        each = pl.DataFrame([errors(calls, calls, effects) for calls, effects in zip(found, truth[1:], strict=True)])
        rows.append({"test": test, "true discoveries": each["true"].sum(), "mean fdp": each["fdp"].mean()})
    show(rows)


if __name__ == "__main__":
    main(designs, power, screen)
