"""The NB models of a stratum's genes, and the pure tasks that work on a block of them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Counts, Flags, Floats, PerGene, dense_floats, for_genes, gene_blocks, join_blocks
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.layout import Combinations
from pbframe.numerics.least_squares import AnyDesign, Projector, fitted, log_means, penalty, zero_coefficients
from pbframe.numerics.likelihood import Dispersion, Moments, moments, unit_deviances
from pbframe.numerics.linear import Coefficients, combine
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.sparse.system import SparseDesign
from pbframe.tasks import ordered_map

PSEUDO_COUNT = 0.125  # for a sample of average exposure
UNBOUNDED_VARIANCE_RATIO = (
    100.0  # an estimate is infinite if its variance is this many times what one count would leave
)


@dataclass(frozen=True, eq=False)
class GeneModels:
    """One model for each gene, all on one design: log μ = offset + Xβ."""

    design: AnyDesign
    exposure: Exposure
    counts: Counts  # samples x genes
    dispersion: Floats  # each gene's α
    precision: Floats  # of the random terms, as `sparse.system` lays it out; no rows where there are none
    coefficients: Coefficients

    @classmethod
    def unfitted(cls, design: AnyDesign, exposure: Exposure, counts: Counts) -> "GeneModels":
        zeros, nothing = np.zeros(counts.shape[1]), np.empty((0, counts.shape[1]))
        return cls(design, exposure, counts, zeros, nothing, Coefficients(nothing, nothing))

    @property
    def size(self) -> int:
        """The number of genes."""
        return self.counts.shape[1]

    @property
    def count_dispersion(self) -> Dispersion:
        return Dispersion(self.dispersion, 1 / self.exposure.prior_weights)

    def of(self, genes: slice | np.ndarray) -> "GeneModels":
        return GeneModels(
            design=self.design,
            exposure=self.exposure.of_genes(genes),
            counts=self.counts[:, genes],
            dispersion=self.dispersion[genes],
            precision=for_genes(self.precision, genes),
            coefficients=for_genes(self.coefficients, genes),
        )

    def on_samples_of(self, nested: NestedDesigns) -> "GeneModels":
        """For a local test: on its own samples and design, with the whole fit held in the offsets."""
        if (samples := nested.local_samples) is None:
            return self
        exposure = self.exposure.of_samples(samples)
        if isinstance(self.design, SparseDesign):
            log_mean = self.design.fitted(self.coefficients, samples) + exposure.offset
        else:
            log_mean = log_means(self.design.of(samples), self.coefficients, exposure.offset)
        return replace(
            self,
            design=nested.full,
            exposure=replace(exposure, offset=log_mean),
            counts=self.counts[samples],
            coefficients=zero_coefficients(nested.full, self.size),
        )

    def fixed_part(self) -> Floats:
        """Xβ, without the offsets and the random effects."""
        levels = self.coefficients.levels
        if isinstance(self.design, SparseDesign):
            levels = levels * self.design.is_fixed[: len(levels), None]
        return fitted(self.design, self.coefficients._replace(levels=levels))

    def blocks(self) -> list[slice]:
        return gene_blocks(len(self.counts), self.size)

    def map(self, task: Callable[["GeneModels"], PerGene], executor: Executor | None, label: str = "") -> PerGene:
        """Run a task on each block of genes, and join what it returns."""
        return join_blocks(ordered_map(task, _Blocks(self), executor, label))

    def problem(self) -> Problem:
        no_score = np.empty((0, self.size))
        return Problem(dense_floats(self.counts), self.count_dispersion, self.precision, no_score)

    def log_mean(self) -> Floats:
        return log_means(self.design, self.coefficients, self.exposure.offset)

    def solution(self) -> Solution:
        return Solution(self.log_mean(), self.coefficients, np.ones(self.size, dtype=bool))

    def moments(self, log_mean: Floats) -> Moments:
        return moments(log_mean, self.count_dispersion)

    def projector(self, log_mean: Floats) -> Projector:
        return Projector(self.design, self.moments(log_mean).weights, self.precision)


class _Blocks:
    """Cuts each block only when it is submitted."""

    def __init__(self, models: GeneModels) -> None:
        self._models, self._slices = models, models.blocks()

    def __len__(self) -> int:
        return len(self._slices)

    def __iter__(self) -> Iterator[GeneModels]:
        return map(self._models.of, self._slices)


class Deviances(NamedTuple):
    """How far the counts are from a fit."""

    by_count: Floats  # samples x genes
    total: Floats  # for each gene, with the penalty on random effects


def deviances_of(design: AnyDesign, problem: Problem, solution: Solution) -> Deviances:
    by_count = unit_deviances(problem.counts, solution.log_mean, problem.dispersion)
    return Deviances(by_count, by_count.sum(axis=0) + penalty(design, solution.coefficients, problem.precision))


class GlmFit(NamedTuple):
    """What is kept of each gene's fit."""

    coefficients: Coefficients
    converged: Flags
    deviance: Floats


def fit_block(models: GeneModels) -> GlmFit:
    problem = models.problem()
    solution = irls.fit(models.design, problem, models.exposure.offset)
    return GlmFit(solution.coefficients, solution.converged, deviances_of(models.design, problem, solution).total)


class GlmEstimates(NamedTuple):
    """Linear combinations of the coefficients, as combinations x genes on the natural log scale."""

    value: Floats
    variance: Floats  # under the model as fitted, before any scale multiplies it
    unbounded: Flags  # the maximum lies at infinity, as for a group of zeros, so the above come from pseudo-counts
    value_at_fit: Floats  # where the solver stopped on the untouched counts


def estimate_block(combinations: Combinations, models: GeneModels) -> GlmEstimates:
    value_at_fit, variance = _value_and_variance(combinations, models)
    unbounded = variance > UNBOUNDED_VARIANCE_RATIO * _variance_with_one_count(combinations, models)
    value = value_at_fit.copy()
    if len(affected := np.flatnonzero(unbounded.any(axis=0))):
        finite_value, finite_variance = _value_and_variance(combinations, _with_pseudo_counts(models.of(affected)))
        value[:, affected] = np.where(unbounded[:, affected], finite_value, value[:, affected])
        variance[:, affected] = np.where(unbounded[:, affected], finite_variance, variance[:, affected])
    return GlmEstimates(value, variance, unbounded, value_at_fit)


def _value_and_variance(combinations: Combinations, models: GeneModels) -> tuple[Floats, Floats]:
    system = models.projector(models.log_mean()).system
    return combine(combinations, models.coefficients), system.variances(combinations)


def _variance_with_one_count(combinations: Combinations, models: GeneModels) -> Floats:
    """Roughly each estimate's variance if all the samples together had one count."""
    parts = models.design.random_parts if isinstance(models.design, SparseDesign) else []
    level_variance = sum(np.einsum("gaa->g", np.linalg.inv(part.matrix(models.precision).T)) for part in parts)
    from_design = len(models.counts) * combinations.least_squares_variances(models.design.sizes)
    return np.outer(from_design, 1 + models.dispersion + level_variance)


def _with_pseudo_counts(models: GeneModels) -> GeneModels:
    """Refitted with a little added to the data, since a penalty on coefficients would depend on the coding."""
    offset = models.exposure.offset
    size = np.exp(offset - offset.max(axis=0))
    padded = replace(models, counts=models.counts + PSEUDO_COUNT * size / size.mean(axis=0))
    return replace(padded, coefficients=irls.fit(padded.design, padded.problem(), offset).coefficients)
