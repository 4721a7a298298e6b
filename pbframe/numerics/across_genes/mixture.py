"""The shares of a mixture with known components."""

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.jit import summing_kernel


def mixture_shares(likelihoods: Floats, start: Floats, prior_genes: float, rounds: int) -> Floats:
    """The components' shares by EM, with every third step doubled. `start` counts as so many further genes.

    A fixed number of rounds keeps the result a smooth function of the data.
    """
    shares = start.copy()
    _update_shares(likelihoods, start, prior_genes, rounds, np.zeros(likelihoods.shape[1]), shares)
    return shares


@summing_kernel
def _update_shares(
    likelihoods: Floats, start: Floats, prior_genes: float, rounds: int, density: Floats, shares: Floats
) -> None:
    components, genes = likelihoods.shape
    for turn in range(rounds):
        for k in range(components):
            share = shares[k]
            for g in range(genes):
                density[g] = share * likelihoods[k, g] + (density[g] if k else 0.0)
        for g in range(genes):
            density[g] = 1.0 / ((genes + prior_genes) * density[g])
        for k in range(components):
            gain = prior_genes * start[k] / ((genes + prior_genes) * shares[k])
            for g in range(genes):
                gain += likelihoods[k, g] * density[g]
            shares[k] = max(shares[k] * (gain * gain if turn % 3 == 1 else gain), 1e-12)
