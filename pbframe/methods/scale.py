"""The scale: what multiplies a gene's model variance, as σ² does in a linear model."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.moderation import Moderated
from pbframe.numerics.arrays import Floats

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
        """`poisson_scale` is the scale of a gene that has only counting noise. No gene can vary less."""
        return cls(np.maximum(moderated.posterior, poisson_scale), np.maximum(moderated.total_df, LEAST_DF))


def prior_share(own_df: float, total_df: Floats) -> Floats:
    """Of a moderated variance."""
    return np.maximum(1 - own_df / total_df, 0)
