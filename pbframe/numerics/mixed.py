"""The NB model with a random intercept, by Laplace's approximation.

The units are the solver's eliminated factor, with a penalty on their levels, so the cost is linear in units.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, Ints, dot
from pbframe.numerics.dispersion import (
    ALIVE,
    LARGEST,
    Profile,
    dense_log_determinant,
    excess_over,
    poisson_share,
    unbounded,
)
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.layout import Design
from pbframe.numerics.likelihood import log_likelihood, means_and_weights
from pbframe.numerics.linear import Information, factorise, penalty, zero_coefficients
from pbframe.numerics.search import Objective, maximise

NO_VARIANCE = 1e-10  # stands in for zero where its reciprocal is needed
LARGEST_UNIT_VARIANCE = 50.0
TOLERANCE = 2e-3
TILT_ROUNDS = 4


class Variances(NamedTuple):
    dispersion: Floats
    unit_variance: Floats
    poisson_share: Floats  # c
    within: Floats  # α + c, continued past the bounds at zero
    between: Floats  # the variance of a typical unit's mean, likewise
    converged: Flags


def precision_of(unit_variance: Floats) -> Floats:
    return 1 / (unit_variance + NO_VARIANCE)


def typical_size(design: Design) -> float:
    return float(1 / np.mean(1 / design.sizes))


def _curvature(design: Design, problem: Problem, log_mean: Floats) -> tuple[Information, Floats]:
    """The observed information, and how each sample's share of it moves with its log mean."""
    means, weights = means_and_weights(log_mean, problem.dispersion)
    spread = problem.dispersion * means
    weights *= (1 + problem.dispersion * problem.counts) / (1 + spread)
    return factorise(design, np.maximum(weights, ALIVE), problem.level_precision), weights * (1 - spread) / (1 + spread)


def marginal_optimum(design: Design, problem: Problem, solution: Solution) -> Solution:
    """Maximise over the fixed effects with the determinant of Laplace's approximation included."""
    for _ in range(TILT_ROUNDS):
        information, slopes = _curvature(design, problem, solution.log_mean)
        pull = -0.5 * slopes * information.level_variance[design.codes]
        for j, column in enumerate(design.dense.T):
            problem.tilt[j] = dot(pull, column[:, None] - information.level_means[design.codes, j])
        irls.refine(design, problem, solution)
    return solution


def laplace(design: Design, problem: Problem, solution: Solution, restricted: bool) -> Floats:
    """The log-likelihood with the units' effects integrated out, and the fixed effects too if `restricted`."""
    information, _ = _curvature(design, problem, solution.log_mean)
    value = log_likelihood(problem.counts, solution.log_mean, problem.dispersion)
    value -= 0.5 * penalty(solution.coefficients, problem.level_precision)
    value += 0.5 * np.log(information.level_variance * problem.level_precision).sum(axis=0)
    return value - 0.5 * dense_log_determinant(information) if restricted else value


def estimate(design: Design, counts: Floats, offset: Floats, restricted: bool, df: tuple[int, int]) -> Variances:
    """`df` holds the residual degrees of freedom within and between units."""
    size, share = typical_size(design), poisson_share(counts)
    profile = Profile(Design(np.full(len(counts), -1), design.dense, 0), counts, offset, restricted)
    levels = zero_coefficients(design, counts.shape[1]).levels
    profile.solution = profile.solution._replace(coefficients=profile.solution.coefficients._replace(levels=levels))
    half = profile.start / 2
    shifts = np.array([share, (half + share) / size])

    def objective_for(genes: Ints) -> Objective:
        profile.keep(genes)

        def objective(point: Floats) -> Floats:
            dispersion, unit_variance = excess_over(shifts[:, genes], point)
            problem = profile.problem._replace(
                dispersion=dispersion.copy(), level_precision=precision_of(unit_variance)
            )
            solution = irls.refine(design, problem, profile.solution)
            return laplace(
                design, problem, solution if restricted else marginal_optimum(design, problem, solution), restricted
            )

        return objective

    ceiling = np.array([[LARGEST], [LARGEST_UNIT_VARIANCE]])
    best = maximise(objective_for, np.log(shifts + half), np.log(shifts), np.log(shifts + ceiling), TOLERANCE)
    dispersion, unit_variance = excess_over(shifts, best.point)
    within = dispersion + share
    between = unit_variance + within / size
    unit_slope = best.slope[1] / np.exp(best.point[1])
    return Variances(
        dispersion,
        unit_variance,
        share,
        unbounded(within, best.slope[0] - unit_slope * within / size, df[0]),
        unbounded(between, unit_slope * between, df[1]),
        best.converged,
    )
