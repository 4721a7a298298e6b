"""Residuals and goodness of fit for a block of fitted genes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc, ndtri

from pbframe.numerics.arrays import Floats, dense_floats, dot
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.likelihood import POISSON_DISPERSION, unit_deviances

EXACT_FIT = 1e-6  # a sample whose leverage is this close to one has no residual
SMALLEST_DISPERSION = 1e-9  # at which the NB's distribution function is still accurate


class Residuals:
    """Each samples x genes. With a random intercept they are conditional on the units' fitted effects."""

    def __init__(self, models: GeneModels) -> None:
        self.models, self.observed, self._log_mean = models, dense_floats(models.counts), models.log_mean()
        self.fitted, self._weights = models.moments(self._log_mean)

    @cached_property
    def pearson(self) -> Floats:
        return (self.observed - self.fitted) * np.sqrt(self._weights) / self.fitted

    @cached_property
    def deviance(self) -> Floats:
        deviances = unit_deviances(self.observed, self._log_mean, self.models.count_dispersion)
        return np.copysign(np.sqrt(deviances), self.observed - self.fitted)

    @cached_property
    def leverage(self) -> Floats:
        return np.minimum(Projector(self.models.design, self._weights, self.models.precision).leverages(), 1)

    @cached_property
    def one_minus_leverage(self) -> Floats:
        """Infinite for a sample that fits exactly, so that its residual counts as zero."""
        return np.where(self.leverage < 1 - EXACT_FIT, 1 - self.leverage, np.inf)

    @cached_property
    def cooks_distance(self) -> Floats:
        return (
            np.square(self.pearson / self.one_minus_leverage) * self.leverage / np.maximum(self.leverage.sum(axis=0), 1)
        )

    @property
    def chance_of_zero(self) -> Floats:
        alpha = self.models.count_dispersion.by_count() + POISSON_DISPERSION
        return np.exp(-np.log1p(alpha * self.fitted) / alpha)

    def quantile(self, uniform: Floats) -> Floats:
        """Dunn and Smyth (1996), taken from the nearer tail so that it stays finite."""
        alpha, count = np.maximum(self.models.count_dispersion.by_count(), SMALLEST_DISPERSION), np.rint(self.observed)
        size, odds, high = 1 / alpha, alpha * self.fitted, count > self.fitted

        def tail(above: Floats) -> Floats:
            """P(Y >= above) for a high count, and P(Y < above) for a low one."""
            shapes = np.where(high, above, size), np.where(high, size, np.maximum(above, 1))
            return (above > 0) * betainc(*shapes, np.where(high, odds, 1) / (1 + odds))

        chance = (1 - uniform) * tail(count) + uniform * tail(count + 1)
        return np.where(high, -1, 1) * ndtri(np.clip(chance, 1e-300, 1 - 1e-16))


class GeneDiagnostics(NamedTuple):
    """How well each gene's model fits, as `fit.genes` shows it."""

    goodness_of_fit: Floats  # Pearson's chi-square over its degrees of freedom
    goodness_of_fit_p: Floats
    zeros_observed: Floats
    zeros_expected: Floats
    max_cooks_distance: Floats
    most_influential_sample: np.ndarray


def gene_diagnostics(models: GeneModels) -> GeneDiagnostics:
    found = Residuals(models)
    chi_square, df = (
        dot(found.pearson, found.pearson),
        np.maximum(len(models.counts) - found.leverage.sum(axis=0), 1e-3),
    )
    return GeneDiagnostics(
        chi_square / df,
        chdtrc(df, chi_square),
        np.count_nonzero(found.observed == 0, axis=0),
        found.chance_of_zero.sum(axis=0),
        found.cooks_distance.max(axis=0),
        found.cooks_distance.argmax(axis=0),
    )
