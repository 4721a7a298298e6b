"""Test a stratum's contrasts: the statistics of each test, before they become p-values."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from pbframe.design.strata import Stratum, Verdict
from pbframe.model.gene_models import GeneModel, Spread
from pbframe.numerics import voom
from pbframe.numerics.arrays import Flags, Floats, gene_blocks, joined
from pbframe.numerics.comparison import Comparison, compare
from pbframe.numerics.evidence import Evidence, NullFit, joint_wald_block, weigh
from pbframe.numerics.genes import Estimates, estimate_block, unit_sensitivity_block
from pbframe.numerics.layout import Combinations
from pbframe.tasks import ordered_map, with_progress

# The robust root may pass the likelihood's by this factor at most. It then falls to zero with the estimate.
MOST_ROBUST_GAIN = 1.1


@dataclass(frozen=True, eq=False)
class Statistics:
    """At each null value, a chi-square-like statistic already divided by the gene's scale."""

    squares: Mapping[float, Floats]
    df: Floats


@dataclass(frozen=True, eq=False)
class Tested:
    verdict: Verdict
    estimate: Floats  # natural log; of the first row in a joint test
    error: Floats
    unbounded: Flags
    converged: Flags
    df_num: int
    statistics: Statistics
    plain: Statistics | None = None  # what `ql` says, beside a robust test


def estimates(model: GeneModel, combinations: Combinations, executor: Executor | None) -> tuple[Estimates, Floats]:
    """The estimates with their variances scaled, and the degrees of freedom of each."""
    task = partial(estimate_block if model.curve is None else partial(voom.estimate_block, model.curve), combinations)
    found = Estimates(*model.genes.map(task, executor))
    np.multiply(found.variance, model.spread.scale, out=found.variance)
    if model.between is None:
        return found, np.broadcast_to(model.spread.df, found.value.shape)
    # Satterthwaite: the shares of the variance that rest on the estimates between and within units.
    (sensitivity,) = model.genes.map(partial(unit_sensitivity_block, combinations), executor)
    share = np.where(found.unbounded, 1, np.clip(sensitivity * model.between.variance, 0, 1))
    return found, 1 / (share**2 / model.between.df + (1 - share) ** 2 / model.spread.df)


def test_contrasts(
    test: str,
    model: GeneModel,
    stratum: Stratum,
    verdicts: Sequence[Verdict],
    values: list[float],
    executor: Executor | None,
) -> Iterator[Tested]:
    """`values` are the null values at which to test, on the natural log scale."""
    weights = [verdict.weights for verdict in verdicts if verdict.weights is not None]
    found, df = estimates(model, Combinations.stack(weights), executor)
    ends = np.cumsum([part.size for part in weights])
    rows = [slice(end - part.size, end) for part, end in zip(weights, ends, strict=True)]
    by_likelihood = test not in ("wald", "voom")
    comparisons = [
        _comparison(model, stratum, verdict)
        if by_likelihood or verdict.question.joint or found.unbounded[row].any()
        else None
        for verdict, row in zip(verdicts, rows, strict=True)
    ]
    tasks = [
        [_null_fit(test, model, comparison, value, found, row) for value in values]
        if comparison and test != "voom"
        else []
        for comparison, row in zip(comparisons, rows, strict=True)
    ]
    if not by_likelihood:
        tasks = [
            [_only(task, found.unbounded[row].any(axis=0)) for task in own]
            for own, row in zip(tasks, rows, strict=True)
        ]
    weighed = ordered_map(weigh, (block for own in tasks for task in own for block in task.blocks()), executor)
    for verdict, row, comparison, own in with_progress(
        zip(verdicts, rows, comparisons, tasks, strict=True), "Testing", len(rows)
    ):
        evidence = {
            task.value: Evidence(*joined(islice(weighed, _block_count(task)))) for task in own if task.genes.size
        }
        estimate, variance = found.value[row.start], found.variance[row.start]
        spread = Spread(model.spread.scale, df[row].min(axis=0))
        tested = Tested(
            verdict, estimate, np.sqrt(variance), found.unbounded[row].any(axis=0), model.converged,
            comparison.df if comparison else 1, Statistics({}, spread.df),
        )  # fmt: skip
        if by_likelihood:
            yield _from_likelihood(test, model, tested, evidence, spread)
        else:
            yield _from_wald(model, tested, evidence, values, comparison, executor)


def _comparison(model: GeneModel, stratum: Stratum, verdict: Verdict) -> Comparison:
    raw, weights = verdict.question.raw, verdict.weights
    assert raw is not None and weights is not None
    comparison = compare(stratum.basis.design, weights, not (raw.dense.any() or verdict.question.joint))
    design = model.genes.design
    return comparison.with_random_levels(design.codes, design.levels) if stratum.is_mixed else comparison


def _null_fit(
    test: str, model: GeneModel, comparison: Comparison, value: float, found: Estimates, row: slice
) -> NullFit:
    maximum, robust = found.maximum[row.start], test == "robust_ql"
    return NullFit(comparison, value, model.genes, maximum, model.deviance, robust, model.table, model.residual_squares)


def _only(task: NullFit, chosen: Flags) -> NullFit:
    return replace(task, genes=task.genes.of(chosen), maximum=task.maximum[chosen], deviance=task.deviance[chosen])


def _block_count(task: NullFit) -> int:
    return len(gene_blocks(len(task.comparison.full.codes), task.genes.size))


def _from_likelihood(
    test: str, model: GeneModel, tested: Tested, evidence: dict[float, Evidence], spread: Spread
) -> Tested:
    converged = np.logical_and.reduce([model.converged, *(found.converged for found in evidence.values())])
    plain = Statistics({value: found.deviance_drop / spread.scale for value, found in evidence.items()}, spread.df)
    if test != "robust_ql":
        return replace(tested, converged=converged, statistics=plain)
    robust, gain = (spread, 1.0) if model.robust_spread is None else (model.robust_spread, MOST_ROBUST_GAIN)
    squares = {}
    for value, found in evidence.items():
        agrees = tested.verdict.question.joint | (found.robust_estimate * (tested.estimate - value) > 0)
        squares[value] = agrees * np.minimum(found.robust_squares / robust.scale, gain**2 * plain.squares[value])
    return replace(tested, converged=converged, statistics=Statistics(squares, robust.df), plain=plain)


def _from_wald(
    model: GeneModel,
    tested: Tested,
    evidence: dict[float, Evidence],
    values: list[float],
    comparison: Comparison | None,
    executor: Executor | None,
) -> Tested:
    if comparison is not None and tested.verdict.question.joint:
        task = joint_wald_block if model.curve is None else partial(voom.joint_block, model.curve)
        squares = {0.0: model.genes.map(partial(task, comparison), executor)[0] / model.spread.scale}
    else:
        squares = {value: np.square((tested.estimate - value) / tested.error) for value in values}
    # An infinite estimate has no Wald statistic, so its deviance stands in.
    for value, found in evidence.items():
        squares[value][tested.unbounded] = found.deviance_drop
    return replace(tested, statistics=Statistics(squares, tested.statistics.df))
