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
    likelihoods = _likelihoods(estimate, variance, prior_variances)
    half_null = np.append(0.5, np.full(MIXTURE_COMPONENTS - 1, 0.5 / (MIXTURE_COMPONENTS - 1)))
    weighted = likelihoods * mixture_shares(likelihoods, half_null, 0.0, ROUNDS)[:, None]
    # Under each component, the posterior mean keeps the share prior / (prior + error variance) of the estimate.
    kept = np.einsum("kg,kg->g", weighted, prior_variances[:, None] / (prior_variances[:, None] + variance))
    return estimate * np.minimum(kept / weighted.sum(axis=0), 1)


@kernel
def _likelihoods(estimate: Floats, variance: Floats, prior_variances: Floats) -> Floats:
    out = np.empty((len(prior_variances), len(estimate)))
    for k in range(len(prior_variances)):
        for g in range(len(estimate)):
            precision = 1.0 / (variance[g] + prior_variances[k])
            out[k, g] = np.sqrt(precision) * exp(-0.5 * estimate[g] * estimate[g] * precision)
    return out
