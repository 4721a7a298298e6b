"""Each gene's weight in the adjustment for multiple testing, from how much its counts could show.

A weight depends on the gene's total count and on the design. Neither says anything of its p-value under the null
hypothesis, so the false discovery rate holds whatever the weights are.
"""

import numpy as np

from pbframe.design.verdicts import Verdict
from pbframe.methods.observations import Observations
from pbframe.numerics.arrays import Floats

TYPICAL_EFFECT = float(np.log(2) / 2)  # half a doubling


def information_weights(data: Observations, totals: Floats, verdict: Verdict) -> Floats:
    """The share of an estimate's variance that a typical effect makes up beside counting noise, with a mean of one."""
    assert verdict.weights is not None
    samples, squared_weights = data.sample_shares(verdict.weights)
    # Scaled as a difference between two groups, whose weights have absolute values that sum to two.
    squared_weights *= 4 / np.square(np.sqrt(squared_weights).sum())
    counting_variance = squared_weights @ (1 / data.depth_shares[samples]) / np.maximum(totals, 1e-12)
    weights = 1 / (TYPICAL_EFFECT**2 + counting_variance)
    return weights / weights.mean()
