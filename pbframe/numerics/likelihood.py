"""The negative binomial's deviance, likelihood and weights, accurate from α = 0 and for counts up to 1e15.

A count y has mean μ and variance μ + αμ².
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from pbframe.numerics.arrays import Floats, block_buffer
from pbframe.numerics.elementary import DIGAMMA_SHIFT, exp, log_near_one, polygamma_parts, stirling_remainder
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


def unit_deviances(counts: Floats, log_mean: Floats, dispersion: Dispersion) -> Floats:
    out = block_buffer(counts.shape)
    _fill_deviances(counts, log_mean, dispersion, out)
    return out


@kernel
def _fill_deviances(counts: Floats, log_mean: Floats, dispersion: Dispersion, out: Floats) -> None:
    by_gene, by_sample = dispersion
    for i in range(len(counts)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            out[i, g] = unit_deviance(counts[i, g], exp(log_mean[i, g]), by_gene[g] * factor)


def chances_of_zero(means: Floats, dispersion: Dispersion) -> Floats:
    out = block_buffer(means.shape)
    _fill_chances_of_zero(means, dispersion, out)
    return out


@kernel
def _fill_chances_of_zero(means: Floats, dispersion: Dispersion, out: Floats) -> None:
    by_gene, by_sample = dispersion
    for i in range(len(means)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            alpha = by_gene[g] * factor + POISSON_DISPERSION
            out[i, g] = exp(-log_near_one(1.0 + alpha * means[i, g], alpha * means[i, g]) / alpha)


def saturated_log_likelihood(counts: Floats, dispersion: Dispersion) -> Floats:
    """Each gene's log-likelihood at mean = count, less the part that does not depend on α."""
    out, size, at_size = np.zeros((3, counts.shape[1]))
    _add_saturated(counts, dispersion, size, at_size, out)
    return out


@kernel
def _add_saturated(counts: Floats, dispersion: Dispersion, size: Floats, at_size: Floats, out: Floats) -> None:
    """`size` is a buffer for the NB's size, 1/α, and `at_size` one for Stirling's remainder there."""
    by_gene, by_sample = dispersion
    for i in range(len(counts)):
        factor = by_sample[i]
        if i == 0 or factor != by_sample[i - 1]:
            for g in range(len(out)):
                size[g] = 1.0 / (by_gene[g] * factor + POISSON_DISPERSION)
                at_size[g] = stirling_remainder(size[g])
        for g in range(len(out)):
            excess = counts[i, g] * (by_gene[g] * factor)
            out[g] += stirling_remainder(counts[i, g] + size[g]) - at_size[g] - 0.5 * log_near_one(1 + excess, excess)


def moments(log_mean: Floats, dispersion: Dispersion) -> Moments:
    out = Moments(block_buffer(log_mean.shape), block_buffer(log_mean.shape))
    _fill_moments(log_mean, dispersion, *out)
    return out


@kernel
def _fill_moments(log_mean: Floats, dispersion: Dispersion, means: Floats, weights: Floats) -> None:
    by_gene, by_sample = dispersion
    for i in range(len(log_mean)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            mean = exp(log_mean[i, g])
            means[i, g] = mean
            weights[i, g] = mean / (1.0 + by_gene[g] * factor * mean)


def dispersion_derivatives(
    counts: Floats, means: Floats, leverages: Floats, dispersion: Dispersion
) -> tuple[Floats, Floats]:
    """The first and second, in each gene's α > 0, of its log-likelihood less ½ log det XᵀWX."""
    first, second = np.zeros((2, counts.shape[1]))
    _add_derivatives(counts, means, leverages, dispersion, first, second)
    return first, second


@kernel
def _add_derivatives(
    counts: Floats, means: Floats, leverages: Floats, dispersion: Dispersion, first: Floats, second: Floats
) -> None:
    by_gene, by_sample = dispersion
    for i in range(len(counts)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            count, mean, size = counts[i, g], means[i, g], 1.0 / (by_gene[g] * factor)
            over_total = 1.0 / (size + mean)
            digamma, trigamma = polygamma_parts(count + size)
            digamma_at_size, trigamma_at_size = polygamma_parts(size)
            # In the size r: ψ(y + r) - ψ(r) - log(1 + μ/r) + (μ - y)/(r + μ), with its three logs as one.
            over_both, shortfall = over_total / (size + DIGAMMA_SHIFT), (mean - count) * over_total
            ratio = (count + size + DIGAMMA_SHIFT) * size * over_both
            excess = (size * (count - mean) - DIGAMMA_SHIFT * mean) * over_both
            slope = log_near_one(ratio, excess) + digamma - digamma_at_size + shortfall
            bend = trigamma - trigamma_at_size + (mean * by_gene[g] * factor - shortfall) * over_total
            weight, half_leverage = mean * size * over_total, 0.5 * leverages[i, g]
            first[g] += factor * (half_leverage * weight - size * size * slope)
            second[g] += (
                factor * factor * (size * size * size * (2.0 * slope + size * bend) - half_leverage * weight * weight)
            )


def log_likelihood(counts: Floats, log_mean: Floats, dispersion: Dispersion) -> Floats:
    """Less `count_constant`, which no parameter changes."""
    return saturated_log_likelihood(counts, dispersion) - 0.5 * unit_deviances(counts, log_mean, dispersion).sum(axis=0)


def count_constant(counts: Floats) -> Floats:
    """Small whole counts, which are most, are looked up."""
    whole = np.minimum(counts, len(_CONSTANTS) - 1).astype(np.intp)
    values, others = _CONSTANTS.take(whole), whole != counts
    values[others] = _count_constants(counts[others])
    return values.sum(axis=0)


def _count_constants(counts: Floats) -> Floats:
    return xlogy(counts, counts) - counts - gammaln(counts + 1)


_CONSTANTS = _count_constants(np.arange(4096.0))
