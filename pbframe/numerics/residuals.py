"""Residuals and goodness of fit for a block of fitted genes."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaln, chdtrc, ndtri

from pbframe.numerics.arrays import Floats, dense_floats, dot
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.likelihood import chances_of_zero, count_constant, saturated_log_likelihood, unit_deviances
from pbframe.threads import concurrent_property

EXACT_FIT = 1e-6  # a sample whose leverage is this close to one has no residual
SMALLEST_DISPERSION = 1e-9  # at which the NB's distribution function is still accurate


class Residuals:
    """Each samples x genes. With a random intercept they are conditional on the units' fitted effects."""

    def __init__(self, models: GeneModels) -> None:
        self.models, self.observed, self._log_mean = models, dense_floats(models.counts), models.log_mean()
        self.fitted, self._weights = models.moments(self._log_mean)

    @concurrent_property
    def pearson(self) -> Floats:
        return (self.observed - self.fitted) * np.sqrt(self._weights) / self.fitted

    @concurrent_property
    def unit_deviances(self) -> Floats:
        return unit_deviances(self.observed, self._log_mean, self.models.count_dispersion)

    @concurrent_property
    def deviance(self) -> Floats:
        return np.copysign(np.sqrt(self.unit_deviances), self.observed - self.fitted)

    @concurrent_property
    def leverage(self) -> Floats:
        return np.minimum(Projector(self.models.design, self._weights, self.models.precision).leverages(), 1)

    @concurrent_property
    def cooks_distance(self) -> Floats:
        """Zero for a sample that fits exactly."""
        one_minus_leverage = 1 - self.leverage
        one_minus_leverage[one_minus_leverage <= EXACT_FIT] = np.inf
        distance = np.square(
            np.divide(self.pearson, one_minus_leverage, out=one_minus_leverage), out=one_minus_leverage
        )
        distance *= self.leverage
        distance /= np.maximum(self.leverage.sum(axis=0), 1)
        return distance

    @property
    def chance_of_zero(self) -> Floats:
        return chances_of_zero(self.fitted, self.models.count_dispersion)

    def quantile(self, uniform: Floats) -> Floats:
        """Dunn and Smyth (1996), taken from the nearer tail so that it stays finite."""
        alpha, count = np.maximum(self.models.count_dispersion.by_count(), SMALLEST_DISPERSION), np.rint(self.observed)
        size, odds, high = 1 / alpha, alpha * self.fitted, count > self.fitted

        # P(Y > count) for a high count and P(Y < count) for a low one, plus a share of the count's own probability.
        shapes = np.where(high, count + 1, size), np.where(high, size, np.maximum(count, 1))
        beyond = (high | (count > 0)) * betainc(*shapes, np.where(high, odds, 1) / (1 + odds))
        log_own = (
            count * np.log(odds) - (count + size) * np.log1p(odds) - betaln(count + 1, size) - np.log(count + size)
        )
        chance = beyond + np.where(high, 1 - uniform, uniform) * np.exp(log_own)
        return np.where(high, -1, 1) * ndtri(np.clip(chance, 1e-300, 1 - 1e-16))


class GeneDiagnostics(NamedTuple):
    """How well each gene's model fits, as `fit.genes` shows it."""

    log_likelihood: Floats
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
    saturated = saturated_log_likelihood(found.observed, models.count_dispersion) + count_constant(found.observed)
    return GeneDiagnostics(
        saturated - 0.5 * found.unit_deviances.sum(axis=0),
        chi_square / df,
        chdtrc(df, chi_square),
        np.count_nonzero(found.observed == 0, axis=0),
        found.chance_of_zero.sum(axis=0),
        found.cooks_distance.max(axis=0),
        found.cooks_distance.argmax(axis=0),
    )
