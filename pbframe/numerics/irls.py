"""The one NB solver: damped Newton steps for a block of genes at given dispersions."""

import math
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, block_buffer, for_genes
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import kernel
from pbframe.numerics.least_squares import (
    AnyDesign,
    Projector,
    fitted,
    fixed_level_totals,
    log_means,
    system_of,
    zero_coefficients,
)
from pbframe.numerics.likelihood import Dispersion
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.sparse.system import SparseDesign

MAX_STEPS = 200
# A gene has converged once a step gains less deviance than the first, or moves no log mean by the second. The error
# that is left is about the square of that step.
LEAST_GAIN, LEAST_MOVE = 1e-8, 2e-5
EMPTY_LEVEL_START = (
    -40.0
)  # the log mean at which a level with no counts starts, to spare its walk towards minus infinity


class Problem(NamedTuple):
    """What is fixed while coefficients are fitted."""

    counts: Floats  # samples x genes
    dispersion: Dispersion
    precision: Floats  # of the random terms, as `sparse.system` lays it out; no rows where there are none
    added_score: Floats  # columns x genes: the gradient of any further term of a mixed model's objective; or no rows

    def of(self, genes: np.ndarray) -> "Problem":
        return Problem(
            counts=for_genes(self.counts, genes),
            dispersion=self.dispersion._replace(by_gene=self.dispersion.by_gene[genes]),
            precision=for_genes(self.precision, genes),
            added_score=for_genes(self.added_score, genes),
        )

    def with_dispersion(self, by_gene: Floats) -> "Problem":
        return self._replace(dispersion=self.dispersion._replace(by_gene=by_gene))


class Solution(NamedTuple):
    """The fitted models of a block of genes."""

    log_mean: Floats  # samples x genes, offset included
    coefficients: Coefficients
    converged: Flags

    def put(self, genes: np.ndarray, part: "Solution") -> None:
        self.log_mean[:, genes] = part.log_mean
        self.coefficients.levels[:, genes] = part.coefficients.levels
        self.coefficients.dense[:, genes] = part.coefficients.dense
        self.converged[genes] = part.converged


def fit(design: AnyDesign, problem: Problem, offset: Floats, starting_means: Floats | None = None) -> Solution:
    """Start from a weighted regression of the log counts, or of the logs of other means.

    `offset` is samples x genes, or samples x 1.
    """
    counts = problem.counts
    weights, response = block_buffer(counts.shape), block_buffer(counts.shape)
    _log_linear(counts if starting_means is None else starting_means, problem.dispersion, offset, weights, response)
    coefficients = Projector(design, weights, problem.precision).solved(response)
    del weights, response
    totals = fixed_level_totals(design, counts)
    coefficients.levels[: len(totals)] += EMPTY_LEVEL_START * (totals == 0)
    start = Solution(log_means(design, coefficients, offset), coefficients, np.zeros(counts.shape[1], dtype=np.bool_))
    return refine(design, problem, start)


def refine(design: AnyDesign, problem: Problem, solution: Solution, steps: int = MAX_STEPS) -> Solution:
    """Move a solution, in place, to the optimum of this problem."""
    steps -= _newton(design, problem, solution, steps)
    slow = np.flatnonzero(~solution.converged)
    if len(slow) and steps > 0:
        solution.put(slow, refine(design, problem.of(slow), for_genes(solution, slow), steps))
    return solution


@kernel
def _log_linear(means: Floats, dispersion: Dispersion, offset: Floats, weights: Floats, response: Floats) -> None:
    """Fill in the working weights at these means, and the weights times the log means less the offset."""
    by_gene, by_sample = dispersion
    is_shared = offset.shape[1] == 1
    for i in range(len(means)):
        factor, shared = by_sample[i], offset[i, 0]
        for g in range(len(by_gene)):
            mean = means[i, g] + 0.1  # so that a zero has a log
            weights[i, g] = mean / (1.0 + by_gene[g] * factor * mean)
            response[i, g] = weights[i, g] * (log(mean) - (shared if is_shared else offset[i, g]))


def _newton(design: AnyDesign, problem: Problem, solution: Solution, most: int) -> int:
    """Step until few genes are left, which the caller then packs into a smaller block. Returns the steps taken."""
    weights, scores = block_buffer(problem.counts.shape), block_buffer(problem.counts.shape)
    genes = weights.shape[1]
    log_dispersion = Dispersion(*(np.log(np.maximum(part, 1e-100)) for part in problem.dispersion))
    solution.converged[:] = False
    for taken in range(most):
        derivatives(problem, solution.log_mean, scores, weights)
        # `solve` adds the counts' score to what `step` holds: the gradient of the other terms.
        step = zero_coefficients(design, genes)
        if isinstance(design, SparseDesign):
            step.levels[:] = design.times_blocks(-problem.precision, solution.coefficients.levels)
        if len(problem.added_score):
            step.levels[:] += problem.added_score[: design.levels]
            step.dense[:] += problem.added_score[design.levels :]
        system_of(design, weights, problem.precision).solve(scores, step)
        change = fitted(design, step, out=scores)
        if _take_step(log_dispersion, solution, weights, step, change, np.zeros((3, genes))) * 8 < genes:
            return taken + 1
    return most


@kernel
def derivatives(problem: Problem, log_mean: Floats, scores: Floats, weights: Floats) -> None:
    """Fill in the first derivative of each count's log-likelihood in its log mean, and minus the second."""
    counts, (by_gene, by_sample) = problem.counts, problem.dispersion
    for i in range(len(counts)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            mean, alpha = exp(log_mean[i, g]), by_gene[g] * factor
            poisson_fraction = 1.0 / (1.0 + alpha * mean)  # of the count's variance
            scores[i, g] = (counts[i, g] - mean) * poisson_fraction
            weights[i, g] = mean * (1.0 + alpha * counts[i, g]) * poisson_fraction * poisson_fraction


@kernel
def _take_step(
    log_dispersion: Dispersion, solution: Solution, weights: Floats, step: Coefficients, change: Floats, zeros: Floats
) -> int:
    """`change` is what the whole step does to the log means, and `zeros` a buffer. Returns the genes that are left."""
    by_gene, by_sample = log_dispersion
    log_mean, coefficients, converged = solution
    gain, largest, length = zeros[0], zeros[1], zeros[2]  # `length` first holds the largest move that could overshoot
    for i in range(len(change)):
        log_factor = by_sample[i]
        for g in range(len(gain)):
            move = change[i, g]
            gain[g] += weights[i, g] * (move * move - 1e-14)  # beyond rounding
            largest[g] = abs(move) if abs(move) > largest[g] else largest[g]
            # A count's curvature peaks near a mean of 1/α. Below that, a falling mean cannot overshoot.
            counted = abs(move) if log_mean[i, g] + log_factor + by_gene[g] > 0 else move
            length[g] = counted if counted > length[g] else length[g]
    left = 0
    for g in range(len(gain)):
        # The third derivative never exceeds the second, so a move of δ cut to log(1 + δ) needs no line search.
        allowed_move = log(1.0 + length[g]) if length[g] > math.e - 1 else 1.0
        length[g] = 0.0 if converged[g] else 1.0 if length[g] <= 1.0 else allowed_move / length[g]
        converged[g] |= (gain[g] < LEAST_GAIN) | (largest[g] < LEAST_MOVE)
        left += not converged[g]
    for values, whole_step in (
        (log_mean, change),
        (coefficients.levels, step.levels),
        (coefficients.dense, step.dense),
    ):
        for i in range(len(values)):
            for g in range(len(length)):
                values[i, g] += length[g] * whole_step[i, g]
    return left
