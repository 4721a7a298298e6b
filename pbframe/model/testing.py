"""Test a stratum's contrasts: the statistics of each test, before they become p-values."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from pbframe.design.strata import Stratum, Verdict
from pbframe.model.gene_models import GeneModel, Spread
from pbframe.numerics import robust, voom
from pbframe.numerics.arrays import Flags, Floats, joined
from pbframe.numerics.comparison import Comparison, compare
from pbframe.numerics.evidence import Evidence, NullFit, joint_wald_block, weigh
from pbframe.numerics.genes import Estimates, estimate_block, unit_sensitivity_block
from pbframe.numerics.layout import Combinations
from pbframe.tasks import ordered_map, with_progress

LIKELIHOOD_TESTS = ("robust_ql", "ql", "lrt")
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
    found, df = estimates(
        model, Combinations.stack([verdict.weights for verdict in verdicts if verdict.weights]), executor
    )
    contrasts, start = [], 0
    for verdict in verdicts:
        assert verdict.weights is not None
        rows = slice(start, start := start + verdict.weights.size)
        own = Estimates._make(part[rows] for part in found)
        contrasts.append(_Contrast(test, model, stratum, verdict, own, df[rows].min(axis=0), values))
    # One stream of tasks for all contrasts keeps the executor busy when each has only a block or two.
    blocks = (block for contrast in contrasts for task in contrast.null_fits for block in task.blocks())
    weighed = ordered_map(weigh, blocks, executor)
    for contrast in with_progress(contrasts, "Testing contrasts", len(contrasts)):
        evidence = {task.value: Evidence(*joined(islice(weighed, task.block_count))) for task in contrast.null_fits}
        yield contrast.by_likelihood(evidence) if test in LIKELIHOOD_TESTS else contrast.by_wald(evidence, executor)


@dataclass(frozen=True, eq=False)
class _Contrast:
    test: str
    model: GeneModel
    stratum: Stratum
    verdict: Verdict
    found: Estimates
    df: Floats
    values: list[float]

    @cached_property
    def unbounded(self) -> Flags:
        return np.logical_or.reduce(self.found.unbounded)

    @cached_property
    def comparison(self) -> Comparison:
        question, weights, design = self.verdict.question, self.verdict.weights, self.model.genes.design
        assert question.raw is not None and weights is not None
        basis = self.stratum.basis
        comparison = compare(basis.design, basis.members, weights, not (question.raw.dense.any() or question.joint))
        return comparison.with_random_levels(design.codes, design.levels) if self.stratum.is_mixed else comparison

    @cached_property
    def null_fits(self) -> list[NullFit]:
        """Of every gene for a likelihood test. A Wald test needs them only where the estimate is infinite."""
        model = self.model
        fitted = model.genes, self.found.maximum[0], model.deviance
        if self.test not in LIKELIHOOD_TESTS:
            if not self.unbounded.any():
                return []
            fitted = model.genes.of(self.unbounded), fitted[1][self.unbounded], fitted[2][self.unbounded]
        clipping = self.test == "robust_ql", model.table, model.background
        return [NullFit(self.comparison, value, *fitted, *clipping) for value in self.values]

    def _tested(
        self, evidence: Mapping[float, Evidence], statistics: Statistics, plain: Statistics | None = None
    ) -> Tested:
        converged = self.model.converged.copy()
        for found in evidence.values():
            converged[slice(None) if self.test in LIKELIHOOD_TESTS else self.unbounded] &= found.converged
        df_num = self.comparison.df if self.verdict.question.joint else 1
        error = np.sqrt(self.found.variance[0])
        return Tested(self.verdict, self.found.value[0], error, self.unbounded, converged, df_num, statistics, plain)

    def by_likelihood(self, evidence: Mapping[float, Evidence]) -> Tested:
        scale, own, gain = self.model.spread.scale, self.model.robust_spread, MOST_ROBUST_GAIN
        plain = Statistics({value: found.deviance_drop / scale for value, found in evidence.items()}, self.df)
        if self.test != "robust_ql":
            return self._tested(evidence, plain)
        if own is None:  # with a random intercept, the clipped residuals have no variance estimate of their own
            own, gain = Spread(scale, self.df), 1.0
        squares = {}
        for value, found in evidence.items():
            clipped = robust.Evidence(*found.robust)
            agrees = self.verdict.question.joint | (clipped.estimate * (self.found.value[0] - value) > 0)
            limited = np.minimum(robust.statistic(clipped, own.scale), gain**2 * plain.squares[value])
            squares[value] = np.where(agrees, limited, 0.0)
        return self._tested(evidence, Statistics(squares, own.df), plain)

    def by_wald(self, evidence: Mapping[float, Evidence], executor: Executor | None) -> Tested:
        model = self.model
        if self.verdict.question.joint:
            task = joint_wald_block if model.curve is None else partial(voom.joint_block, model.curve)
            squares = {0.0: model.genes.map(partial(task, self.comparison), executor)[0] / model.spread.scale}
        else:
            squares = {value: np.square(self.found.value[0] - value) / self.found.variance[0] for value in self.values}
        for value, found in evidence.items():
            squares[value][self.unbounded] = found.deviance_drop
        return self._tested(evidence, Statistics(squares, self.df))
