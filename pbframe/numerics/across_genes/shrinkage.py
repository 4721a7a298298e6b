"""Shrink one contrast's estimates by a prior learnt across genes: zero-centred normals mixed (Stephens 2017)."""

import numpy as np

from pbframe.numerics.across_genes.moderation import GENES_FOR_A_PRIOR
from pbframe.numerics.arrays import Floats
from pbframe.numerics.elementary import exp
from pbframe.numerics.jit import kernel, summing_kernel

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
    weighted = likelihoods * _mixture(likelihoods)[:, None]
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


@summing_kernel
def _mixture(likelihoods: Floats) -> Floats:
    """The components' shares by EM, with every third step doubled.

    A fixed number of rounds keeps the result a smooth function of the data.
    """
    components, genes = likelihoods.shape
    shares, density = np.empty(components), np.empty(genes)
    for k in range(components):
        shares[k] = 0.5 if k == 0 else 0.5 / (components - 1)
    for turn in range(ROUNDS):
        for g in range(genes):
            density[g] = 0.0
        for k in range(components):
            share = shares[k]
            for g in range(genes):
                density[g] += share * likelihoods[k, g]
        for g in range(genes):
            density[g] = 1.0 / (genes * density[g])
        for k in range(components):
            gain = 0.0
            for g in range(genes):
                gain += likelihoods[k, g] * density[g]
            shares[k] = max(shares[k] * (gain * gain if turn % 3 == 1 else gain), 1e-12)
    return shares
