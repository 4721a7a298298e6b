"""A stratum's genes with their fitted NB models, and the pure tasks that work on a block of them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pbframe.numerics import irls, mixed
from pbframe.numerics.arrays import Counts, Flags, Floats, dense_floats, gene_blocks, joined
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.likelihood import count_constant, log_likelihood, means_and_weights, unit_deviances
from pbframe.numerics.linear import Coefficients, Projector, combine, penalty, predict, variances
from pbframe.tasks import ordered_map

PSEUDO_COUNT = 0.125  # for a sample of average exposure
UNBOUNDED = 100.0  # times the variance that a single count would leave


@dataclass(frozen=True, eq=False)
class Genes:
    design: Design
    offset: Floats  # samples
    counts: Counts  # samples x genes
    dispersion: Floats
    level_precision: Floats
    coefficients: Coefficients

    @classmethod
    def unfitted(cls, design: Design, offset: Floats, counts: Counts) -> "Genes":
        zeros = np.zeros(counts.shape[1])
        return cls(design, offset, counts, zeros, zeros, Coefficients(zeros[None][:0], zeros[None][:0]))

    @property
    def size(self) -> int:
        return self.counts.shape[1]

    @property
    def offset_column(self) -> Floats:
        return self.offset.reshape(-1, 1)

    def of(self, genes: slice | np.ndarray) -> "Genes":
        per_gene = (self.dispersion[genes], self.level_precision[genes], self.coefficients.of(genes))
        return Genes(self.design, self.offset, self.counts[:, genes], *per_gene)

    def blocks(self) -> list[slice]:
        return gene_blocks(len(self.counts), self.size)

    def map(self, task: Callable[["Genes"], Sequence[Any]], executor: Executor | None, label: str = "") -> list[Any]:
        """Run a task on each block, and join the arrays that it returns."""
        return joined(ordered_map(task, _Blocks(self), executor, label))

    def problem(self, design: Design | None = None) -> Problem:
        fixed = Problem.fixed(design or self.design, dense_floats(self.counts), self.dispersion)
        return fixed._replace(level_precision=self.level_precision)

    def log_mean(self) -> Floats:
        return predict(self.design, self.coefficients, self.offset)

    def solution(self) -> Solution:
        return Solution(self.log_mean(), self.coefficients, np.ones(self.size, dtype=bool))

    def projector(self, log_mean: Floats) -> Projector:
        return Projector(self.design, means_and_weights(log_mean, self.dispersion)[1], self.level_precision)


class _Blocks:
    """Cuts each block only when it is submitted."""

    def __init__(self, genes: Genes) -> None:
        self._genes, self._slices = genes, genes.blocks()

    def __len__(self) -> int:
        return len(self._slices)

    def __iter__(self) -> Iterator[Genes]:
        return map(self._genes.of, self._slices)


class Estimates(NamedTuple):
    """combinations x genes, on the natural log scale."""

    value: Floats
    variance: Floats
    unbounded: Flags  # the maximum lies at infinity, so value and variance come from pseudo-counts
    maximum: Floats  # where the solver stopped on the untouched counts


def solve(genes: Genes, marginal: bool = False) -> tuple[Problem, Solution]:
    problem = genes.problem()
    solution = irls.fit(genes.design, problem, genes.offset_column)
    return problem, mixed.marginal_optimum(genes.design, problem, solution) if marginal else solution


def penalised_deviance(problem: Problem, solution: Solution) -> tuple[Floats, Floats]:
    """The unit deviances, and each gene's total with the penalty on random levels."""
    deviances = unit_deviances(problem.counts, solution.log_mean, problem.dispersion)
    return deviances, deviances.sum(axis=0) + penalty(solution.coefficients, problem.level_precision)


def fit_block(marginal: bool, genes: Genes) -> tuple[Floats, Floats, Flags, Floats]:
    problem, solution = solve(genes, marginal)
    return *solution.coefficients, solution.converged, penalised_deviance(problem, solution)[1]


def full_log_likelihood(genes: Genes) -> tuple[Floats]:
    problem, solution = genes.problem(), genes.solution()
    if genes.level_precision.any():
        value = mixed.laplace(genes.design, problem, solution, restricted=False)
    else:
        value = log_likelihood(problem.counts, solution.log_mean, genes.dispersion)
    return (value + count_constant(problem.counts),)


def estimate_block(combinations: Combinations, genes: Genes) -> Estimates:
    maximum, variance = _value_and_variance(combinations, genes)
    least_squares = len(genes.counts) * combinations.least_squares_variances(genes.design.sizes)
    overdispersion = (
        1
        + genes.dispersion
        + np.divide(1, genes.level_precision, np.zeros(genes.size), where=genes.level_precision > 0)
    )
    unbounded = variance > UNBOUNDED * np.outer(least_squares, overdispersion)
    value = maximum.copy()
    if len(affected := np.flatnonzero(unbounded.any(axis=0))):
        # Added to the data, since a penalty on coefficients would depend on the coding.
        exposure = np.exp(genes.offset - genes.offset.max())
        padded = genes.of(affected)
        padded = replace(padded, counts=padded.counts + (PSEUDO_COUNT * exposure / exposure.mean())[:, None])
        finite = _value_and_variance(combinations, replace(padded, coefficients=solve(padded)[1].coefficients))
        for target, source in zip((value, variance), finite, strict=True):
            target[:, affected] = np.where(unbounded[:, affected], source, target[:, affected])
    return Estimates(value, variance, unbounded, maximum)


def _value_and_variance(combinations: Combinations, genes: Genes) -> tuple[Floats, Floats]:
    information = genes.projector(genes.log_mean()).information
    return combine(combinations, genes.coefficients), variances(combinations, information)


def unit_sensitivity_block(combinations: Combinations, genes: Genes) -> tuple[Floats]:
    """The relative change in each combination's variance for a unit change in the variance between units."""
    weights = means_and_weights(genes.log_mean(), genes.dispersion)[1]
    step = 1e-3 * (1 / genes.level_precision + 1 / weights.sum(axis=0))
    now, later = (
        variances(combinations, Projector(genes.design, weights, 1 / (1 / genes.level_precision + more)).information)
        for more in (0, step)
    )
    return ((later / now - 1) / step,)
