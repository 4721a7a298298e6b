"""The NB model with a random intercept, by Laplace's approximation.

The units are the solver's eliminated factor, with a penalty on their levels, so the cost is linear in units.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, Ints, dot
from pbframe.numerics.dispersion import (
    LARGEST_DISPERSION,
    SMALLEST_WEIGHT,
    DispersionLikelihood,
    continued_past_bound,
    dense_log_determinant,
    excess_over,
    poisson_cv2,
)
from pbframe.numerics.gene_models import GeneModels, GlmFit, deviances_of
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.likelihood import count_constant, log_likelihood, moments
from pbframe.numerics.linear import Information, factorise, penalty, variances, zero_coefficients
from pbframe.numerics.search import Objective, maximise

NO_VARIANCE = 1e-10  # stands in for zero where its reciprocal is needed
LARGEST_UNIT_VARIANCE = 50.0
TOLERANCE = 2e-3
MARGINAL_ROUNDS = 4


class VarianceComponents(NamedTuple):
    """Each gene's own estimates."""

    dispersion: Floats
    unit_variance: Floats
    poisson_cv2: Floats  # c
    within: Floats  # α + c, continued past the bounds at zero
    between: Floats  # the variance of a typical unit's mean, likewise
    converged: Flags


def precision_of(unit_variance: Floats) -> Floats:
    return 1 / (unit_variance + NO_VARIANCE)


def typical_size(design: Design) -> float:
    """The harmonic mean of the units' numbers of samples."""
    return float(1 / np.mean(1 / design.sizes))


def _curvature(design: Design, problem: Problem, log_mean: Floats) -> tuple[Information, Floats]:
    """The observed information, and how each sample's share of it moves with its log mean."""
    means, weights = moments(log_mean, problem.dispersion)
    alpha = problem.dispersion.by_count()
    extra_poisson = alpha * means
    weights *= (1 + alpha * problem.counts) / (1 + extra_poisson)
    information = factorise(design, np.maximum(weights, SMALLEST_WEIGHT), problem.level_precision)
    return information, weights * (1 - extra_poisson) / (1 + extra_poisson)


def marginal_optimum(design: Design, problem: Problem, solution: Solution) -> Solution:
    """Maximise over the fixed effects with the determinant of Laplace's approximation included."""
    for _ in range(MARGINAL_ROUNDS):
        information, weight_slopes = _curvature(design, problem, solution.log_mean)
        determinant_slopes = -0.5 * weight_slopes * information.level_variance[design.codes]
        for j, column in enumerate(design.dense.T):
            problem.added_score[j] = dot(determinant_slopes, column[:, None] - information.level_means[design.codes, j])
        irls.refine(design, problem, solution)
    return solution


def marginal_fit_block(models: GeneModels) -> GlmFit:
    problem = models.problem()
    solution = marginal_optimum(models.design, problem, irls.fit(models.design, problem, models.exposure.offset))
    return GlmFit(solution.coefficients, solution.converged, deviances_of(problem, solution).total)


def laplace(design: Design, problem: Problem, solution: Solution, restricted: bool) -> Floats:
    """The log-likelihood with the units' effects integrated out, and the fixed effects too if `restricted`."""
    information, _ = _curvature(design, problem, solution.log_mean)
    value = log_likelihood(problem.counts, solution.log_mean, problem.dispersion)
    value -= 0.5 * penalty(solution.coefficients, problem.level_precision)
    value += 0.5 * np.log(information.level_variance * problem.level_precision).sum(axis=0)
    return value - 0.5 * dense_log_determinant(information) if restricted else value


def log_likelihood_block(models: GeneModels) -> Floats:
    problem = models.problem()
    return laplace(models.design, problem, models.solution(), restricted=False) + count_constant(problem.counts)


def estimate_variances(models: GeneModels, restricted: bool, within_df: int, between_df: int) -> VarianceComponents:
    design, size = models.design, typical_size(models.design)
    without_units = replace(models, design=Design(np.full(len(models.counts), -1), design.dense, 0))
    state = DispersionLikelihood(without_units, restricted)
    no_unit_effects = state.solution.coefficients._replace(levels=zero_coefficients(design, models.size).levels)
    state.solution = state.solution._replace(coefficients=no_unit_effects)
    poisson, start = poisson_cv2(state.problem.counts), state.start / 2
    # Each variance is searched as the log of itself plus the noise that hides it.
    noise = np.array([poisson, (start + poisson) / size])

    def objective_for(genes: Ints) -> Objective:
        state.keep(genes)

        def objective(point: Floats) -> Floats:
            dispersion, unit_variance = excess_over(noise[:, genes], point)
            problem = state.problem.with_dispersion(dispersion.copy())._replace(
                level_precision=precision_of(unit_variance)
            )
            solution = irls.refine(design, problem, state.solution)
            if not restricted:
                solution = marginal_optimum(design, problem, solution)
            return laplace(design, problem, solution, restricted)

        return objective

    ceiling = np.array([[LARGEST_DISPERSION], [LARGEST_UNIT_VARIANCE]])
    best = maximise(objective_for, np.log(noise + start), np.log(noise), np.log(noise + ceiling), TOLERANCE)
    dispersion, unit_variance = excess_over(noise, best.point)
    within = dispersion + poisson
    between = unit_variance + within / size
    unit_slope = best.slope[1] / np.exp(best.point[1])
    return VarianceComponents(
        dispersion,
        unit_variance,
        poisson,
        within=continued_past_bound(within, best.slope[0] - unit_slope * within / size, within_df),
        between=continued_past_bound(between, unit_slope * between, between_df),
        converged=best.converged,
    )


def unit_sensitivity_block(combinations: Combinations, models: GeneModels) -> Floats:
    """The derivative of the log of each combination's variance in the variance between units."""
    weights = models.moments(models.log_mean()).weights
    unit_variance = 1 / models.level_precision
    step = 1e-3 * (unit_variance + 1 / weights.sum(axis=0))
    before, after = (
        variances(combinations, factorise(models.design, weights, 1 / (unit_variance + more))) for more in (0, step)
    )
    return (after / before - 1) / step
