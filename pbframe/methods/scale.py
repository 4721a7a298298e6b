"""The scale: what multiplies a gene's model variance, as σ² does in a linear model."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.moderation import Moderated
from pbframe.numerics.arrays import Floats

SMALLEST_SCALE = 1e-10  # counts that fit exactly must not divide by zero
LEAST_DF = 0.01  # with no information on its scale, a gene gets a p-value near one


class Scale(NamedTuple):
    """Each gene's scale, and the degrees of freedom with which it is known."""

    value: Floats
    df: Floats

    @classmethod
    def known(cls, genes: int) -> "Scale":
        return cls(np.ones(genes), np.full(genes, np.inf))

    @classmethod
    def of(cls, moderated: Moderated, poisson_scale: Floats) -> "Scale":
        """`poisson_scale` is the scale of a gene that has only counting noise.

        Without a prior, tied counts would claim a variance of zero, so that is then the least.
        """
        floor = np.where(moderated.prior_df > 0, SMALLEST_SCALE, poisson_scale)
        return cls(np.maximum(moderated.posterior, floor), np.maximum(moderated.total_df, LEAST_DF))
