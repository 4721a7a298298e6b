"""The one NB solver: damped Newton steps for a block of genes at given dispersions."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, for_genes
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design
from pbframe.numerics.least_squares import AnyDesign, Projector, log_means
from pbframe.numerics.likelihood import Dispersion
from pbframe.numerics.linear import Coefficients, factorise, predict, solve
from pbframe.numerics.sparse.system import SparseDesign, SparseSystem

MAX_STEPS = 200
TOLERANCE = 1e-8  # on the deviance that the last step gained; the error left is about its square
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
    weights, response = _log_linear(counts if starting_means is None else starting_means, problem.dispersion, offset)
    coefficients = Projector(design, weights, problem.precision).solved(response)
    if isinstance(design, SparseDesign):
        coefficients.levels[: design.fixed_levels] += EMPTY_LEVEL_START * (
            design.transposed(counts)[: design.fixed_levels] == 0
        )
    else:
        _lower_empty_levels(design, counts, coefficients.levels)
    start = Solution(log_means(design, coefficients, offset), coefficients, np.zeros(counts.shape[1], dtype=np.bool_))
    return refine(design, problem, start)


def refine(design: AnyDesign, problem: Problem, solution: Solution, steps: int = MAX_STEPS) -> Solution:
    """Move a solution, in place, to the optimum of this problem."""
    if isinstance(design, SparseDesign):
        steps -= _sparse_newton(design, problem, solution, steps)
    else:
        steps -= _newton(design, problem, solution, steps)
    slow = np.flatnonzero(~solution.converged)
    if len(slow) and steps > 0:
        solution.put(slow, refine(design, problem.of(slow), for_genes(solution, slow), steps))
    return solution


@kernel
def _log_linear(means: Floats, dispersion: Dispersion, offset: Floats) -> tuple[Floats, Floats]:
    """The working weights at these means, and the weights times the log means less the offset."""
    by_gene, by_sample = dispersion
    samples, genes = means.shape
    weights, response = np.empty_like(means), np.empty_like(means)
    for i in range(samples):
        factor = by_sample[i]
        for g in range(genes):
            mean = means[i, g] + 0.1  # so that a zero has a log
            weights[i, g] = mean / (1.0 + by_gene[g] * factor * mean)
            response[i, g] = log(mean)
        if offset.shape[1] == 1:
            shared = offset[i, 0]
            for g in range(genes):
                response[i, g] = weights[i, g] * (response[i, g] - shared)
        else:
            for g in range(genes):
                response[i, g] = weights[i, g] * (response[i, g] - offset[i, g])
    return weights, response


@kernel
def _lower_empty_levels(design: Design, counts: Floats, by_level: Floats) -> None:
    totals = np.zeros(by_level.shape)
    for i in range(len(counts)):
        level = design.codes[i]
        if level >= 0:
            for g in range(counts.shape[1]):
                totals[level, g] += counts[i, g]
    for level in range(design.levels):
        for g in range(counts.shape[1]):
            by_level[level, g] += EMPTY_LEVEL_START if totals[level, g] == 0.0 else 0.0


@kernel
def _newton(design: Design, problem: Problem, solution: Solution, most: int) -> int:
    """Step until few genes are left, which the caller then packs into a smaller block. Returns the steps taken."""
    weights, scores = np.empty_like(problem.counts), np.empty_like(problem.counts)
    step = Coefficients(np.empty_like(solution.coefficients.levels), np.empty_like(solution.coefficients.dense))
    no_offset = np.zeros(len(weights))
    solution.converged[:] = False
    for taken in range(most):
        derivatives(problem, solution.log_mean, scores, weights)
        step.levels[:], step.dense[:] = 0.0, 0.0
        solve(design, factorise(design, weights), scores, step)
        if _take_step(problem.dispersion, solution, weights, step, predict(design, step, no_offset)):
            return taken + 1
    return most


def _sparse_newton(design: SparseDesign, problem: Problem, solution: Solution, most: int) -> int:
    """The same for a sparse design, with the penalty on its random effects."""
    weights, scores = np.empty_like(problem.counts), np.empty_like(problem.counts)
    solution.converged[:] = False
    for taken in range(most):
        derivatives(problem, solution.log_mean, scores, weights)
        # `solve` adds the counts' score to what `step` holds: the gradient of the other terms.
        from_penalty = design.times_blocks(-problem.precision, solution.coefficients.levels)
        step = Coefficients(from_penalty, np.zeros_like(solution.coefficients.dense))
        if len(problem.added_score):
            step.levels[:] += problem.added_score[: design.levels]
            step.dense[:] += problem.added_score[design.levels :]
        SparseSystem(design, weights, problem.precision).solve(scores, step)
        if _take_step(problem.dispersion, solution, weights, step, design.fitted(step)):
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
def _take_step(dispersion: Dispersion, solution: Solution, weights: Floats, step: Coefficients, change: Floats) -> bool:
    """`change` is what the whole step does to the log means. Says whether under an eighth of the genes are left."""
    by_gene, by_sample = dispersion
    log_mean, coefficients, converged = solution
    samples, genes = change.shape
    deviance_gain, total_weight = np.zeros(genes), np.zeros(genes)
    largest_move, step_length = np.zeros(genes), np.empty(genes)
    log_size = np.empty(genes)  # log(1/α): about the log mean at which a count's curvature peaks
    for g in range(genes):
        log_size[g] = -log(by_gene[g] + 1e-100)
    for i in range(samples):
        log_factor = log(by_sample[i])
        for g in range(genes):
            move = change[i, g]
            deviance_gain[g] += weights[i, g] * move * move
            total_weight[g] += weights[i, g]
            # Below the peak, a falling mean only loses curvature, so it cannot overshoot and does not count.
            counted = abs(move) if log_mean[i, g] + log_factor > log_size[g] else move
            largest_move[g] = counted if counted > largest_move[g] else largest_move[g]
    left = 0
    for g in range(genes):
        # The third derivative never exceeds the second, so a move of δ cut to log(1 + δ) needs no line search.
        allowed_move = max(1.0, log(1.0 + largest_move[g]))
        step_length[g] = 0.0 if converged[g] else min(1.0, allowed_move / (largest_move[g] + 1e-100))
        rounding = 1e-14 * total_weight[g]
        converged[g] |= deviance_gain[g] < TOLERANCE + rounding
        left += not converged[g]
    _advance(log_mean, change, step_length)
    _advance(coefficients.levels, step.levels, step_length)
    _advance(coefficients.dense, step.dense, step_length)
    return left * 8 < genes


@kernel
def _advance(values: Floats, step: Floats, length: Floats) -> None:
    for i in range(len(values)):
        for g in range(len(length)):
            values[i, g] += length[g] * step[i, g]
