"""The one NB solver: damped Newton steps for a block of genes at given dispersions."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design
from pbframe.numerics.linear import Coefficients, factorise, predict, regress, solve

MAX_STEPS = 200
TOLERANCE = 1e-8  # on the deviance that the last step gained; the error left is about its square
VANISHED = -40.0  # where a level with no counts starts, in place of walking towards minus infinity


class Problem(NamedTuple):
    """What is fixed while coefficients are fitted."""

    counts: Floats  # samples x genes
    dispersion: Floats  # genes
    level_precision: Floats  # genes: zero unless the factor is a random intercept
    tilt: Floats  # dense columns x genes: added to the score

    @classmethod
    def fixed(cls, design: Design, counts: Floats, dispersion: Floats) -> "Problem":
        genes = counts.shape[1]
        return cls(counts, dispersion, np.zeros(genes), np.zeros((design.dense.shape[1], genes)))

    def of(self, genes: np.ndarray) -> "Problem":
        return Problem(*(part.take(genes, axis=-1) for part in self))


class Solution(NamedTuple):
    log_mean: Floats  # samples x genes, offset included
    coefficients: Coefficients
    converged: Flags

    def of(self, genes: np.ndarray) -> "Solution":
        """A copy for some genes."""
        return Solution(self.log_mean.take(genes, axis=1), self.coefficients.of(genes), self.converged[genes])

    def put(self, genes: np.ndarray, part: "Solution") -> None:
        self.log_mean[:, genes] = part.log_mean
        self.coefficients.levels[:, genes] = part.coefficients.levels
        self.coefficients.dense[:, genes] = part.coefficients.dense
        self.converged[genes] = part.converged


def fit(design: Design, problem: Problem, offset: Floats, guess: Floats | None = None) -> Solution:
    """Fit from a log-linear start. `offset` is samples x genes, or samples x 1. `guess` is a guess at the means."""
    counts = problem.counts
    weights, response = _log_linear(counts if guess is None else guess, problem.dispersion, offset)
    coefficients = regress(design, factorise(design, weights, problem.level_precision), response)
    _sink_empty_levels(design, problem, coefficients.levels)
    if offset.shape[1] == 1:
        log_mean = predict(design, coefficients, offset[:, 0])
    else:
        log_mean = predict(design, coefficients, np.zeros(len(counts)))
        log_mean += offset
    return refine(design, problem, Solution(log_mean, coefficients, np.zeros(counts.shape[1], dtype=np.bool_)))


def refine(design: Design, problem: Problem, solution: Solution, steps: int = MAX_STEPS) -> Solution:
    """Move a solution, in place, to the optimum of this problem."""
    steps -= _newton(design, problem, solution, steps)
    slow = np.flatnonzero(~solution.converged)
    if len(slow) and steps > 0:
        solution.put(slow, refine(design, problem.of(slow), solution.of(slow), steps))
    return solution


@kernel
def _log_linear(guess: Floats, dispersion: Floats, offset: Floats) -> tuple[Floats, Floats]:
    samples, genes = guess.shape
    weights, response = np.empty_like(guess), np.empty_like(guess)
    for i in range(samples):
        for g in range(genes):
            mean = guess[i, g] + 0.1
            weights[i, g] = mean / (1.0 + dispersion[g] * mean)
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
def _sink_empty_levels(design: Design, problem: Problem, by_level: Floats) -> None:
    counts, precision = problem.counts, problem.level_precision
    totals = np.zeros(by_level.shape)
    for i in range(len(counts)):
        level = design.codes[i]
        if level >= 0:
            for g in range(len(precision)):
                totals[level, g] += counts[i, g]
    for level in range(design.levels):
        for g in range(len(precision)):
            by_level[level, g] += VANISHED if totals[level, g] + precision[g] == 0.0 else 0.0


@kernel
def _newton(design: Design, problem: Problem, solution: Solution, most: int) -> int:
    """Step until few genes are left, which the caller then packs into a smaller block. Returns the steps taken."""
    counts, dispersion, precision, tilt = problem
    log_mean, (by_level, by_column), converged = solution
    samples, genes = counts.shape
    weights, scores = np.empty_like(counts), np.empty_like(counts)
    step = Coefficients(np.empty_like(by_level), np.empty_like(by_column))
    level_step, column_step = step
    no_offset = np.zeros(samples)
    knee, gain, total, reach, length = (
        np.empty(genes),
        np.empty(genes),
        np.empty(genes),
        np.empty(genes),
        np.empty(genes),
    )
    for g in range(genes):
        converged[g] = False
        knee[g] = -log(dispersion[g] + 1e-100)
    for taken in range(most):
        for i in range(samples):
            for g in range(genes):
                mean = exp(log_mean[i, g])
                damping = 1.0 / (1.0 + dispersion[g] * mean)
                scores[i, g] = (counts[i, g] - mean) * damping
                weights[i, g] = mean * (1.0 + dispersion[g] * counts[i, g]) * damping * damping
        for level in range(design.levels):
            for g in range(genes):
                level_step[level, g] = -precision[g] * by_level[level, g]
        for j in range(len(tilt)):
            for g in range(genes):
                column_step[j, g] = tilt[j, g]
        solve(design, factorise(design, weights, precision), scores, step)
        change = predict(design, step, no_offset)

        for g in range(genes):
            gain[g], total[g], reach[g] = 0.0, 0.0, 0.0
        for i in range(samples):
            for g in range(genes):
                move = change[i, g]
                gain[g] += weights[i, g] * move * move
                total[g] += weights[i, g]
                # Below the knee, a falling mean only loses curvature, so it cannot overshoot.
                risk = abs(move) if log_mean[i, g] > knee[g] else move
                reach[g] = risk if risk > reach[g] else reach[g]
        left = 0
        for g in range(genes):
            # The third derivative never exceeds the second, so this length gains likelihood without a line search.
            damped = min(1.0, max(1.0, log(1.0 + reach[g])) / (reach[g] + 1e-100))
            length[g] = 0.0 if converged[g] else damped
            converged[g] |= gain[g] < TOLERANCE + 1e-14 * total[g]
            left += not converged[g]
        _advance(log_mean, change, length)
        _advance(by_level, level_step, length)
        _advance(by_column, column_step, length)
        if left * 8 <= genes - 1:
            return taken + 1
    return most


@kernel
def _advance(values: Floats, step: Floats, length: Floats) -> None:
    for i in range(len(values)):
        for g in range(len(length)):
            values[i, g] += length[g] * step[i, g]
