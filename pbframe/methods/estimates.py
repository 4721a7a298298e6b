"""What a method gives for any combination of coefficients."""

from typing import NamedTuple

from pbframe.numerics.arrays import Floats


class Estimates(NamedTuple):
    """Linear combinations of the coefficients, as combinations x genes on the natural log scale."""

    value: Floats
    variance: Floats
    df: Floats  # of the variance; infinite where it is taken as known
