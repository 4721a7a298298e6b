"""The negative binomial's deviance, likelihood and weights, accurate from α = 0 and for counts up to 1e15.

A count y has mean μ and variance μ + αμ².
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from pbframe.numerics.arrays import Floats
from pbframe.numerics.elementary import exp, log_near_one, stirling_remainder
from pbframe.numerics.jit import inlined, kernel

POISSON_DISPERSION = 1e-40  # stands in for α = 0 where 1/α is needed; the difference is far below rounding


class Dispersion(NamedTuple):
    """The α of a count is that of its gene times the factor of its sample."""

    by_gene: Floats
    by_sample: Floats  # one over the sample's prior weight

    def by_count(self) -> Floats:
        """samples x genes."""
        return np.outer(self.by_sample, self.by_gene)


class Moments(NamedTuple):
    """Each samples x genes."""

    means: Floats
    weights: Floats  # the working weights μ / (1 + αμ): the expected information on a log mean


@inlined
def unit_deviance(count: float, mean: float, dispersion: float) -> float:
    """2 [y log(y/μ) - (y + 1/α) log((1 + αy) / (1 + αμ))], regrouped so that its two terms do not cancel.

    That is 2 [y log(r₁) - log(r₂)/α], with r₁ = y(1 + αμ) / (μ(1 + αy)) and r₂ = (1 + αy) / (1 + αμ).
    """
    alpha = dispersion + POISSON_DISPERSION
    at_count, at_mean = 1.0 + alpha * count, 1.0 + alpha * mean
    reciprocal = 1.0 / (mean * at_count * at_mean)  # one division serves both ratios
    over_denominator_1, over_denominator_2 = reciprocal * at_mean, reciprocal * mean * at_count
    residual = count - mean
    log_ratio_1 = log_near_one(count * at_mean * over_denominator_1 + 1e-300, residual * over_denominator_1)
    log_ratio_2 = log_near_one(at_count * over_denominator_2, alpha * residual * over_denominator_2)
    half = count * log_ratio_1 - log_ratio_2 / alpha
    return 2.0 * half if half > 0.0 else 0.0


@kernel
def unit_deviances(counts: Floats, log_mean: Floats, dispersion: Dispersion) -> Floats:
    by_gene, by_sample = dispersion
    out = np.empty_like(counts)
    for i in range(len(counts)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            out[i, g] = unit_deviance(counts[i, g], exp(log_mean[i, g]), by_gene[g] * factor)
    return out


@kernel
def saturated_log_likelihood(counts: Floats, dispersion: Dispersion) -> Floats:
    """Each gene's log-likelihood at mean = count, less the part that does not depend on α."""
    by_gene, by_sample = dispersion
    genes = len(by_gene)
    out, size, at_size = np.zeros(genes), np.empty(genes), np.empty(genes)  # the NB's size is 1/α
    for i in range(len(counts)):
        factor = by_sample[i]
        if i == 0 or factor != by_sample[i - 1]:
            for g in range(genes):
                size[g] = 1.0 / (by_gene[g] * factor + POISSON_DISPERSION)
                at_size[g] = stirling_remainder(size[g])
        for g in range(genes):
            excess = counts[i, g] * (by_gene[g] * factor)
            out[g] += stirling_remainder(counts[i, g] + size[g]) - at_size[g] - 0.5 * log_near_one(1 + excess, excess)
    return out


@kernel
def moments(log_mean: Floats, dispersion: Dispersion) -> Moments:
    by_gene, by_sample = dispersion
    means, weights = np.empty_like(log_mean), np.empty_like(log_mean)
    for i in range(len(log_mean)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            mean = exp(log_mean[i, g])
            means[i, g] = mean
            weights[i, g] = mean / (1.0 + by_gene[g] * factor * mean)
    return Moments(means, weights)


def log_likelihood(counts: Floats, log_mean: Floats, dispersion: Dispersion) -> Floats:
    """Less `count_constant`, which no parameter changes."""
    return saturated_log_likelihood(counts, dispersion) - 0.5 * unit_deviances(counts, log_mean, dispersion).sum(axis=0)


def count_constant(counts: Floats) -> Floats:
    return (xlogy(counts, counts) - counts - gammaln(counts + 1)).sum(axis=0)
