"""The negative binomial's deviance, likelihood and weights, accurate from α = 0 and for counts up to 1e15."""

import numpy as np
from scipy.special import gammaln, xlogy

from pbframe.numerics.arrays import Floats
from pbframe.numerics.elementary import exp, log_near_one, stirling_remainder
from pbframe.numerics.jit import inlined, kernel

POISSON = 1e-40  # stands in for α = 0 where 1/α is needed; the difference is far below rounding


@inlined
def unit_deviance(count: float, mean: float, dispersion: float) -> float:
    alpha = dispersion + POISSON
    at_count, at_mean = 1.0 + alpha * count, 1.0 + alpha * mean
    over_both = 1.0 / (mean * at_count * at_mean)
    first, second = over_both * at_mean, over_both * mean * at_count
    gap = count - mean
    own = count * log_near_one(count * at_mean * first + 1e-300, gap * first)
    half = own - log_near_one(at_count * second, alpha * gap * second) / alpha
    return 2.0 * half if half > 0.0 else 0.0


@kernel
def unit_deviances(counts: Floats, log_mean: Floats, dispersion: Floats) -> Floats:
    out = np.empty_like(counts)
    for i in range(len(counts)):
        for g in range(len(dispersion)):
            out[i, g] = unit_deviance(counts[i, g], exp(log_mean[i, g]), dispersion[g])
    return out


@kernel
def saturated_log_likelihood(counts: Floats, dispersion: Floats) -> Floats:
    """Each gene's log-likelihood at mean = count, less the part that does not depend on α."""
    genes = len(dispersion)
    out, size, baseline = np.zeros(genes), np.empty(genes), np.empty(genes)
    for g in range(genes):
        size[g] = 1.0 / (dispersion[g] + POISSON)
        baseline[g] = stirling_remainder(size[g])
    for i in range(len(counts)):
        for g in range(genes):
            spread = counts[i, g] * dispersion[g]
            out[g] += stirling_remainder(counts[i, g] + size[g]) - baseline[g] - 0.5 * log_near_one(1 + spread, spread)
    return out


@kernel
def means_and_weights(log_mean: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
    """The weights are the expected information, μ / (1 + αμ)."""
    means, weights = np.empty_like(log_mean), np.empty_like(log_mean)
    for i in range(len(log_mean)):
        for g in range(len(dispersion)):
            mean = exp(log_mean[i, g])
            means[i, g] = mean
            weights[i, g] = mean / (1.0 + dispersion[g] * mean)
    return means, weights


def log_likelihood(counts: Floats, log_mean: Floats, dispersion: Floats) -> Floats:
    """Less `count_constant`, which no parameter changes."""
    return saturated_log_likelihood(counts, dispersion) - 0.5 * unit_deviances(counts, log_mean, dispersion).sum(axis=0)


def count_constant(counts: Floats) -> Floats:
    return (xlogy(counts, counts) - counts - gammaln(counts + 1)).sum(axis=0)
