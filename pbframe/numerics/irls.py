"""The one NB solver: damped Newton steps for a block of genes at given dispersions."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, for_genes
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design
from pbframe.numerics.likelihood import Dispersion
from pbframe.numerics.linear import Coefficients, factorise, log_means, predict, regress, solve

MAX_STEPS = 200
TOLERANCE = 1e-8  # on the deviance that the last step gained; the error left is about its square
EMPTY_LEVEL_START = (
    -40.0
)  # the log mean at which a level with no counts starts, to spare its walk towards minus infinity


class Problem(NamedTuple):
    """What is fixed while coefficients are fitted."""

    counts: Floats  # samples x genes
    dispersion: Dispersion
    level_precision: Floats  # genes: zero unless the factor is a random intercept
    added_score: Floats  # dense columns x genes: the gradient of any further term of the objective

    def of(self, genes: np.ndarray) -> "Problem":
        return Problem(
            counts=for_genes(self.counts, genes),
            dispersion=self.dispersion._replace(by_gene=self.dispersion.by_gene[genes]),
            level_precision=self.level_precision[genes],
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


def fit(design: Design, problem: Problem, offset: Floats, starting_means: Floats | None = None) -> Solution:
    """Start from a weighted regression of the log counts, or of the logs of other means.

    `offset` is samples x genes, or samples x 1.
    """
    counts = problem.counts
    weights, response = _log_linear(counts if starting_means is None else starting_means, problem.dispersion, offset)
    coefficients = regress(design, factorise(design, weights, problem.level_precision), response)
    _lower_empty_levels(design, problem, coefficients.levels)
    start = Solution(log_means(design, coefficients, offset), coefficients, np.zeros(counts.shape[1], dtype=np.bool_))
    return refine(design, problem, start)


def refine(design: Design, problem: Problem, solution: Solution, steps: int = MAX_STEPS) -> Solution:
    """Move a solution, in place, to the optimum of this problem."""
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
def _lower_empty_levels(design: Design, problem: Problem, by_level: Floats) -> None:
    counts, precision = problem.counts, problem.level_precision
    totals = np.zeros(by_level.shape)
    for i in range(len(counts)):
        level = design.codes[i]
        if level >= 0:
            for g in range(len(precision)):
                totals[level, g] += counts[i, g]
    for level in range(design.levels):
        for g in range(len(precision)):
            by_level[level, g] += EMPTY_LEVEL_START if totals[level, g] + precision[g] == 0.0 else 0.0


@kernel
def _newton(design: Design, problem: Problem, solution: Solution, most: int) -> int:
    """Step until under an eighth of the genes are left, which the caller then packs into a smaller block.

    Returns the number of steps taken.
    """
    counts, precision, added_score = problem.counts, problem.level_precision, problem.added_score
    by_gene, by_sample = problem.dispersion
    log_mean, (by_level, by_column), converged = solution
    samples, genes = counts.shape
    weights, scores = np.empty_like(counts), np.empty_like(counts)
    step = Coefficients(np.empty_like(by_level), np.empty_like(by_column))
    level_step, column_step = step
    no_offset = np.zeros(samples)
    log_size = np.empty(genes)  # log(1/α): about the log mean at which a count's curvature peaks
    deviance_gain, total_weight = np.empty(genes), np.empty(genes)
    largest_move, step_length = np.empty(genes), np.empty(genes)
    for g in range(genes):
        converged[g] = False
        log_size[g] = -log(by_gene[g] + 1e-100)
    for taken in range(most):
        # The first derivative of each count's log-likelihood in its log mean, and minus the second.
        for i in range(samples):
            factor = by_sample[i]
            for g in range(genes):
                mean, alpha = exp(log_mean[i, g]), by_gene[g] * factor
                poisson_fraction = 1.0 / (1.0 + alpha * mean)  # of the count's variance
                scores[i, g] = (counts[i, g] - mean) * poisson_fraction
                weights[i, g] = mean * (1.0 + alpha * counts[i, g]) * poisson_fraction * poisson_fraction
        # `solve` adds the counts' score to what `step` holds: the gradient of the other terms.
        for level in range(design.levels):
            for g in range(genes):
                level_step[level, g] = -precision[g] * by_level[level, g]
        for j in range(len(added_score)):
            for g in range(genes):
                column_step[j, g] = added_score[j, g]
        solve(design, factorise(design, weights, precision), scores, step)
        change = predict(design, step, no_offset)

        for g in range(genes):
            deviance_gain[g], total_weight[g], largest_move[g] = 0.0, 0.0, 0.0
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
        _advance(by_level, level_step, step_length)
        _advance(by_column, column_step, step_length)
        if left * 8 < genes:
            return taken + 1
    return most


@kernel
def _advance(values: Floats, step: Floats, length: Floats) -> None:
    for i in range(len(values)):
        for g in range(len(length)):
            values[i, g] += length[g] * step[i, g]
