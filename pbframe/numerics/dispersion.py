"""Estimate the NB dispersion α of a block of genes.

A count's squared coefficient of variation, CV², is α + 1/μ. The search runs over log(α + c), where c = 1 / mean count
is the Poisson part of it. On that scale the likelihood is nearly that of a variance, and α = 0 is an ordinary bound.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, Ints, dense_floats, for_genes, join_blocks
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.irls import Solution
from pbframe.numerics.least_squares import AnyDesign, Projector
from pbframe.numerics.likelihood import Dispersion, dispersion_derivatives, log_likelihood, moments
from pbframe.numerics.search import Objective, Optimum, climb, maximise
from pbframe.tasks import ordered_map

LARGEST_DISPERSION = 1e4
TOLERANCE = 3e-3  # on the last step; the error left is about its square
TOLERANCE_AT_FITTED_MEANS = 0.1
NEAREST_TO_BOUND = 0.01  # in log CV²: nearer to α = 0, the derivatives' terms cancel
# In a group of zeros the fitted means fall with every step of the solver. Their weights are held at this floor, so that
# a determinant does not depend on how many steps were taken.
SMALLEST_WEIGHT = 1e-6


class DispersionFit(NamedTuple):
    """Each gene's own estimate, and what moderation needs to know of it."""

    dispersion: Floats
    poisson_cv2: Floats  # c
    cv2: Floats  # α + c, continued below c where α stops at zero
    df: Floats  # of a chi-square likelihood with the same curvature
    converged: Flags


def poisson_cv2(counts: Floats) -> Floats:
    return 1 / np.maximum(counts.mean(axis=0), 1e-8)


def by_moments(models: GeneModels) -> Floats:
    poisson = replace(models, dispersion=np.zeros(models.size)).problem()
    return _moment_estimate(models.design, poisson.counts, irls.fit(models.design, poisson, models.exposure.offset))


def _moment_estimate(design: AnyDesign, counts: Floats, solution: Solution) -> Floats:
    means = np.exp(solution.log_mean)
    df_correction = len(counts) / max(len(counts) - design.columns, 1)
    beyond_poisson = np.square(counts - means).sum(axis=0) * df_correction - means.sum(axis=0)
    return np.maximum(beyond_poisson / (np.square(means).sum(axis=0) + 1e-100), 0)


class DispersionLikelihood:
    """The likelihood as a function of α, with the coefficients refitted from where they last were.

    Cox and Reid's adjustment, less ½ log det XᵀWX, allows for the coefficients being estimated.
    """

    def __init__(self, models: GeneModels, cox_reid: bool) -> None:
        self.design, self.cox_reid = models.design, cox_reid
        self.problem = replace(models, dispersion=np.full(models.size, 0.1)).problem()
        self.solution = irls.fit(self.design, self.problem, models.exposure.offset)
        self._genes = np.arange(models.size)
        self.start = np.minimum(_moment_estimate(self.design, self.problem.counts, self.solution), 10)

    def keep(self, genes: Ints) -> None:
        """Go on with these genes only, the others having converged."""
        if len(genes) < len(self._genes):
            places = self._genes.searchsorted(genes)
            self.problem, self.solution, self._genes = self.problem.of(places), for_genes(self.solution, places), genes

    def __call__(self, dispersion: Floats) -> Floats:
        problem = self.problem.with_dispersion(dispersion)
        log_mean = irls.refine(self.design, problem, self.solution).log_mean
        value = log_likelihood(problem.counts, log_mean, problem.dispersion)
        if self.cox_reid:
            weights = moments(log_mean, problem.dispersion).weights
            np.maximum(weights, SMALLEST_WEIGHT, out=weights)
            value -= 0.5 * Projector(self.design, weights).system.log_determinant()
        return value


def excess_over(base: Floats, log_total: Floats) -> Floats:
    """α from log(α + base), exactly zero at the bound."""
    return base * np.expm1(log_total - np.log(base))


def by_likelihood(models: GeneModels, cox_reid: bool) -> DispersionFit:
    likelihood = DispersionLikelihood(models, cox_reid)
    poisson = poisson_cv2(likelihood.problem.counts)

    def objective_for(genes: Ints) -> Objective:
        likelihood.keep(genes)
        return lambda log_cv2: likelihood(excess_over(poisson[genes], log_cv2[0]))

    best = maximise(
        objective_for,
        start=np.log([likelihood.start + poisson]),
        low=np.log([poisson]),
        high=np.log([poisson + LARGEST_DISPERSION]),
        tolerance=TOLERANCE,
    )
    return _dispersion_fit(models, poisson, best)


def at_fitted_means(models: GeneModels) -> DispersionFit:
    """Cox-Reid's estimate with the means and leverages held as they are, from the models' own α as a start.

    Means hardly depend on α, so this is close to `by_likelihood`, and needs no fit.
    """
    counts, factors = dense_floats(models.counts), models.count_dispersion.by_sample
    means, weights = models.moments(models.log_mean())
    arrays, poisson = (counts, means, Projector(models.design, weights).leverages()), poisson_cv2(counts)

    def derivatives(genes: Ints, log_cv2: Floats, floor: Floats) -> tuple[Floats, Floats, Floats]:
        inside = np.maximum(log_cv2, floor + NEAREST_TO_BOUND)
        own_counts, own_means, leverages = (
            arrays if len(genes) == models.size else (for_genes(one, genes) for one in arrays)
        )
        first, second = dispersion_derivatives(
            own_counts, own_means, leverages, Dispersion(excess_over(poisson[genes], inside[0]), factors)
        )
        slope = np.exp(inside) * first
        curvature = -np.exp(2 * inside) * second - slope
        return np.zeros(len(genes)), slope + curvature * (inside - log_cv2), curvature[None]

    low, high = np.log([poisson]), np.log([poisson + LARGEST_DISPERSION])
    best = climb(derivatives, np.log([models.dispersion + poisson]), low, high, TOLERANCE_AT_FITTED_MEANS)
    return _dispersion_fit(models, poisson, best)


def _dispersion_fit(models: GeneModels, poisson: Floats, best: Optimum) -> DispersionFit:
    log_cv2, slope, curvature = best.point[0], best.slope[0], best.curvature[0, 0]
    df = np.clip(2 * (curvature - slope), 1e-3, max(len(models.counts) - models.design.columns, 1))
    cv2 = continued_past_bound(np.exp(log_cv2), slope, df)
    return DispersionFit(excess_over(poisson, log_cv2), poisson, cv2, df, best.converged)


def continued_past_bound(variance: Floats, slope: Floats, df: Floats | float) -> Floats:
    """Where a chi-square likelihood peaks, from its slope in the log variance at a bound."""
    return variance * np.maximum(1 + 2 * slope / df, 0.01)


def common(models: GeneModels, largest: float) -> float:
    """The one α with the highest Cox-Reid likelihood over all these genes."""
    parts = list(ordered_map(lambda genes: DispersionLikelihood(models.of(genes), cox_reid=True), models.blocks()))
    poisson = np.median(poisson_cv2(models.counts), keepdims=True)

    def objective(log_cv2: Floats) -> Floats:
        dispersion = excess_over(poisson, log_cv2[0])
        by_gene = ordered_map(lambda likelihood: likelihood(np.repeat(dispersion, len(likelihood.start))), parts)
        return join_blocks(by_gene).mean(keepdims=True)

    best = maximise(
        lambda _: objective,
        start=np.log([join_blocks(part.start for part in parts).mean() + poisson]),
        low=np.log([poisson]),
        high=np.log([poisson + largest]),
        tolerance=0.1,
    )
    return float(excess_over(poisson, best.point[0])[0])
