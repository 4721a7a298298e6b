"""Estimate the NB dispersion α of a block of genes.

The search runs over log(α + c), where c is the gene's Poisson share of the squared coefficient of variation.
On that scale the likelihood is nearly that of a variance, and α = 0 is an ordinary bound.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.layout import Design
from pbframe.numerics.likelihood import log_likelihood, means_and_weights
from pbframe.numerics.linear import Information, factorise
from pbframe.numerics.search import Objective, maximise

LARGEST = 1e4
TOLERANCE = 3e-3  # on the last step; the error left is about its square
ALIVE = 1e-6  # a floor for weights in determinants, which means on their way to zero must not move


class Estimate(NamedTuple):
    dispersion: Floats
    poisson_share: Floats  # c
    variance: Floats  # α + c, continued below c where α stops at zero
    df: Floats  # of a chi-square likelihood with the same curvature
    converged: Flags


def poisson_share(counts: Floats) -> Floats:
    return 1 / np.maximum(counts.mean(axis=0), 1e-8)


def dense_log_determinant(information: Information) -> Floats:
    return -2 * np.log(np.einsum("jjg->jg", information.cholesky)).sum(axis=0)


def by_moments(design: Design, counts: Floats, offset: Floats) -> Floats:
    poisson = Problem.fixed(design, counts, np.zeros(counts.shape[1]))
    return _moments(design, counts, irls.fit(design, poisson, offset))


def _moments(design: Design, counts: Floats, solution: Solution) -> Floats:
    means = np.exp(solution.log_mean)
    inflation = len(counts) / max(len(counts) - design.columns, 1)
    excess = np.square(counts - means).sum(axis=0) * inflation - means.sum(axis=0)
    return np.maximum(excess / (np.square(means).sum(axis=0) + 1e-100), 0)


class Profile:
    """The likelihood as a function of α, with the coefficients refitted from where they last were."""

    def __init__(self, design: Design, counts: Floats, offset: Floats, cox_reid: bool) -> None:
        self.design, self.cox_reid = design, cox_reid
        self.problem = Problem.fixed(design, counts, np.full(counts.shape[1], 0.1))
        self.solution = irls.fit(design, self.problem, offset)
        self._genes = np.arange(counts.shape[1])
        self.start = np.minimum(_moments(design, counts, self.solution), 10)

    def keep(self, genes: Ints) -> None:
        if len(genes) < len(self._genes):
            places = self._genes.searchsorted(genes)
            self.problem, self.solution, self._genes = self.problem.of(places), self.solution.of(places), genes

    def __call__(self, dispersion: Floats) -> Floats:
        problem = self.problem._replace(dispersion=dispersion)
        log_mean = irls.refine(self.design, problem, self.solution).log_mean
        value = log_likelihood(problem.counts, log_mean, dispersion)
        if self.cox_reid:
            weights = means_and_weights(log_mean, dispersion)[1]
            information = factorise(self.design, np.maximum(weights, ALIVE, out=weights), problem.level_precision)
            value += 0.5 * (np.log(information.level_variance).sum(axis=0) - dense_log_determinant(information))
        return value


def excess_over(share: Floats, log_variance: Floats) -> Floats:
    """α from log(α + c), exactly zero at the bound."""
    return share * np.expm1(log_variance - np.log(share))


def by_likelihood(design: Design, counts: Floats, offset: Floats, cox_reid: bool) -> Estimate:
    profile, share = Profile(design, counts, offset, cox_reid), poisson_share(counts)

    def objective_for(genes: Ints) -> Objective:
        profile.keep(genes)
        return lambda point: profile(excess_over(share[genes], point[0]))

    bounds = np.log([profile.start + share]), np.log([share]), np.log([share + LARGEST])
    best = maximise(objective_for, *bounds, TOLERANCE)
    slope = best.slope[0]
    df = np.clip(2 * (best.curvature[0, 0] - slope), 1e-3, max(len(counts) - design.columns, 1))
    variance = unbounded(np.exp(best.point[0]), slope, df)
    return Estimate(excess_over(share, best.point[0]), share, variance, df, best.converged)


def unbounded(variance: Floats, slope: Floats, df: Floats | float) -> Floats:
    """Where a chi-square likelihood peaks, from its slope in the log variance at a bound."""
    return variance * np.maximum(1 + 2 * slope / df, 0.01)


def common(design: Design, counts: Floats, offset: Floats, largest: float) -> float:
    """The one α with the highest Cox-Reid likelihood over all these genes."""
    profile, share = Profile(design, counts, offset, cox_reid=True), np.median(poisson_share(counts), keepdims=True)

    def objective(point: Floats) -> Floats:
        return profile(np.repeat(excess_over(share, point[0]), counts.shape[1])).mean(keepdims=True)

    bounds = np.log([profile.start.mean() + share]), np.log([share]), np.log([share + largest])
    return float(excess_over(share, maximise(lambda _: objective, *bounds, 0.1).point[0])[0])
