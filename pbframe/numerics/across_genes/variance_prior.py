"""The default test's empirical Bayes for variances, under a prior whose shape is learnt from the genes.

A gene's variance is counting noise, which is known, plus a biological part. Across real genes that part has a much
longer tail than one scaled F allows: a few genes are on in some donors and off in others. So it is the trend times a
factor whose distribution is a mixture, with shares that are fitted in each tier of abundance.
"""

import numpy as np

from pbframe.numerics.across_genes.mixture import mixture_shares
from pbframe.numerics.across_genes.moderation import LEAST_DF, Moderated, moderate
from pbframe.numerics.across_genes.trend import GENES_FOR_A_TREND, Smoother
from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import kernel

FACTORS: Floats = np.geomspace(1 / 8, 64, 10)  # of the mixture's components
COMPONENT_DF = 16.0  # gives each a width of about half the way to its neighbours
MOST_COMPONENT_DF = 300.0
LEAST_PRIOR_DF = 3.0  # the least at which a prior has a mean
TOP_TIER = 800  # genes
PRIOR_GENES = 5.0  # the weight, in each tier, of a log-normal distribution of factors with a deviation of one
ROUNDS = 20


def moderate_mixture(variance: Floats, df: Floats, counting_noise: Floats, smooth: Smoother) -> Moderated:
    """`counting_noise` is the variance of a gene with no biological part, where the working model's is one."""
    usable = df > LEAST_DF
    if np.count_nonzero(usable) < GENES_FOR_A_TREND:
        return moderate(variance, df, smooth)
    trend = _trend(variance, df, counting_noise, smooth)
    biological = np.clip(np.maximum(1 - counting_noise / trend, (1 - counting_noise) / 4), 0.01, 1)
    component_df = np.minimum(COMPONENT_DF / biological, MOST_COMPONENT_DF)
    tier, _ = smooth.tiers(TOP_TIER)
    ratio, mean_log, log_mean = variance / trend, np.empty(len(df)), np.empty(len(df))

    for number in range(tier.max() + 1):
        genes = np.flatnonzero(tier == number)
        mean_log[genes], log_mean[genes] = _posterior(ratio[genes], df[genes], biological[genes], component_df[genes])

    # The posterior is a mixture too. It is replaced by one scaled inverse chi-square with the same mean log, and the
    # same mean, which the long tail governs. The test is then a t test.
    between_components = 2 * (log_mean - mean_log)
    total_df = 2 / (2 / (component_df + df) + np.maximum(between_components, 0))
    total_df = np.maximum(total_df, df + LEAST_PRIOR_DF)
    scale = trend * np.exp(mean_log + 1 / (component_df + df) - 1 / total_df)
    return Moderated(variance, trend, scale, df, total_df - df)


def _trend(variance: Floats, df: Floats, counting_noise: Floats, smooth: Smoother) -> Floats:
    """The mean variance at each abundance, with each gene's cut at a multiple of the trend."""
    weights, most = df / (df + 10), 1 + 3 * np.sqrt(2 / np.maximum(df, LEAST_DF) + 0.5)
    trend = np.ones(len(variance))
    for _ in range(3):
        trend *= np.maximum(smooth(np.minimum(variance / trend, most), weights), 0.05)
    return np.maximum(trend, counting_noise / 2)


def _posterior(ratio: Floats, df: Floats, biological: Floats, component_df: Floats) -> tuple[Floats, Floats]:
    """For one tier's genes, from each one's `ratio` to the trend: its posterior mean log, and its log mean."""
    likelihoods, posteriors, log_posteriors = np.empty((3, len(FACTORS), len(ratio)))
    largest = np.full(len(ratio), -np.inf)
    _fill_components(ratio, df, biological, component_df, FACTORS, likelihoods, posteriors, log_posteriors, largest)
    start = np.exp(-0.5 * np.square(np.log(FACTORS) + 0.3))
    likelihoods *= mixture_shares(likelihoods, start / start.sum(), PRIOR_GENES, ROUNDS)[:, None]
    total = likelihoods.sum(axis=0)
    return dot(likelihoods, log_posteriors) / total, np.log(dot(likelihoods, posteriors) / total)


@kernel
def _fill_components(
    ratio: Floats,
    df: Floats,
    biological: Floats,
    component_df: Floats,
    factors: Floats,
    likelihoods: Floats,
    posteriors: Floats,
    log_posteriors: Floats,
    largest: Floats,
) -> None:
    """Fills three arrays of components x genes. A gene's likelihoods are relative to its `largest`, kept as a log."""
    for k in range(len(factors)):
        factor = factors[k]
        for g in range(len(ratio)):
            prior, total_df = 1 - biological[g] + biological[g] * factor, component_df[g] + df[g]
            posteriors[k, g] = (component_df[g] * prior + df[g] * ratio[g]) / total_df
            log_posteriors[k, g] = log(posteriors[k, g])
            likelihoods[k, g] = (component_df[g] * log(prior) - total_df * log_posteriors[k, g]) / 2
        for g in range(len(ratio)):
            largest[g] = likelihoods[k, g] if likelihoods[k, g] > largest[g] else largest[g]
    for k in range(len(factors)):
        for g in range(len(ratio)):
            likelihoods[k, g] = exp(likelihoods[k, g] - largest[g])
