"""Shrink one contrast's estimates by a prior learnt across genes: zero-centred normals mixed (Stephens 2017)."""

import numpy as np

from pbframe.numerics.across_genes.mixture import mixture_shares
from pbframe.numerics.across_genes.moderation import GENES_FOR_A_PRIOR
from pbframe.numerics.arrays import Floats
from pbframe.numerics.elementary import exp
from pbframe.numerics.jit import kernel

MIXTURE_COMPONENTS = 10
ROUNDS = 30


def shrink(estimate: Floats, error: Floats) -> Floats:
    if len(estimate) < GENES_FOR_A_PRIOR:
        return estimate
    variance = np.square(error) + 1e-30
    narrowest = np.sqrt(np.partition(variance, len(variance) // 10)[len(variance) // 10]) / 2
    widest = max(np.sqrt(max((np.square(estimate) - variance).max(), 0)), 8 * narrowest)
    prior_variances = np.square(np.append(0, np.geomspace(narrowest, widest, MIXTURE_COMPONENTS - 1)))
    likelihoods, kept_shares = np.empty((2, MIXTURE_COMPONENTS, len(estimate)))
    _fill_components(estimate, variance, prior_variances, likelihoods, kept_shares)
    half_null = np.append(0.5, np.full(MIXTURE_COMPONENTS - 1, 0.5 / (MIXTURE_COMPONENTS - 1)))
    shares = mixture_shares(likelihoods, half_null, 0.0, ROUNDS)
    return estimate * np.minimum(shares @ kept_shares / (shares @ likelihoods), 1)


@kernel
def _fill_components(
    estimate: Floats, variance: Floats, prior_variances: Floats, likelihoods: Floats, kept: Floats
) -> None:
    """`kept` is the likelihood times the share of the estimate that the component's posterior mean keeps."""
    for k in range(len(prior_variances)):
        prior = prior_variances[k]
        for g in range(len(estimate)):
            precision = 1.0 / (variance[g] + prior)
            likelihoods[k, g] = np.sqrt(precision) * exp(-0.5 * estimate[g] * estimate[g] * precision)
            kept[k, g] = likelihoods[k, g] * prior * precision
