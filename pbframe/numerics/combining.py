"""Test a sum of estimates whose errors are correlated, by how the sum varies between units."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.across_genes.variance_prior import LEAST_PRIOR_DF, moderate_mixture
from pbframe.numerics.arrays import Floats

LEAST_SHARE = 0.05
MOST_PRIOR_DF = 12.0  # sparse counts seem to share one variance, but have longer tails than that would give


class SumVariance(NamedTuple):
    """Of one weighted sum of estimates, for each gene."""

    own: Floats  # the sum over units of their squared parts
    df: Floats  # of `own`
    expected: Floats  # in a typical gene, were the estimates independent
    counting: Floats  # the part of `expected` that is counting noise

    def moderated(self, effective_genes: float, knows_counting: bool = False) -> tuple[Floats, Floats]:
        """The variance and its degrees of freedom. The trend across genes learns the typical correlation.

        With `knows_counting`, the counting noise rests on many cells, and only the rest on the few units.
        """
        floor = self.counting / self.expected
        found = moderate_mixture(self.own / self.expected, self.df, floor, Smoother(-np.log(self.counting)))
        between_units = np.clip(1 - floor / np.maximum(found.posterior, floor), LEAST_SHARE, 1)
        most_df = (self.df + LEAST_PRIOR_DF) / between_units if knows_counting else self.df + MOST_PRIOR_DF
        df = np.clip(found.total_df, 0.01, most_df)
        # Correlated genes tell the prior less than their number suggests.
        from_prior = np.square(np.maximum(1 - self.df / df, 0)) / (effective_genes * max(np.median(self.df), 1))
        return np.maximum(found.posterior, floor) * self.expected, 1 / (1 / df + from_prior)


def simes(p_values: Floats) -> Floats:
    """For each column, the p-value that all its hypotheses hold. NaN is a hypothesis that was not tested."""
    ranks = np.arange(1, len(p_values) + 1)[:, None]
    return np.fmin.reduce(np.sort(p_values, axis=0) * np.isfinite(p_values).sum(axis=0) / ranks, axis=0)
