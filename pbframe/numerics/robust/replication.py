"""How far a design's units replicate a contrast, for samples of equal weight. `unit_scores` explains the terms."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, Ints, orthonormal
from pbframe.numerics.layout import Design, level_sums

NO_RESIDUAL = 1e-6  # a unit whose leverage is this close to one has no residual


class UnitReplication(NamedTuple):
    """The first array has a value for each sample, and the others for each unit."""

    units: Ints
    information: Floats  # its share of the contrast's
    leverage: Floats  # the share of its score's variance that fitting the model removes
    df: float
    most_df: float  # were all units to inform the contrast equally

    @classmethod
    def of(cls, design: Design, sample_weights: Floats, units: Ints) -> "UnitReplication":
        """`design` has orthogonal columns. `sample_weights` has a column for each row of the contrast.

        A joint test is averaged over its directions.
        """
        directions = orthonormal(sample_weights)
        by_sample = np.square(directions).sum(axis=1) / directions.shape[1]
        count, informing = units.max() + 1, np.flatnonzero(by_sample > 1e-4 / len(units))
        information = np.bincount(units, by_sample, count).astype(float)
        part, own_units, directions = design.of(informing), units[informing], directions[informing]
        present, codes = np.unique(part.codes, return_inverse=True)
        root_share, places = np.sqrt(np.append(1 / design.sizes, 0)[part.codes]), own_units * len(present) + codes
        # The covariance of the units' scores: the hat matrix takes this from diag(information).
        fitted_away = np.zeros((count, count))
        for direction in directions.T:
            on_levels = np.bincount(places, direction * root_share, count * len(present)).reshape(count, -1)
            on_columns = np.hstack([on_levels, level_sums(own_units, count, part.dense * direction[:, None])])
            fitted_away += on_columns @ on_columns.T / directions.shape[1]
        information_kept = np.bincount(own_units, by_sample[informing], count)
        covariance = np.diag(information_kept) - fitted_away
        leverage = np.minimum(np.diag(fitted_away) / (information_kept + 1e-300), 1)
        has_residual = (leverage < 1 - NO_RESIDUAL) & (information_kept > 0)
        correction = has_residual / np.maximum(1 - leverage, NO_RESIDUAL)
        df = np.square(information_kept[has_residual].sum()) / (
            correction @ np.square(covariance) @ correction + 1e-300
        )
        return cls(units, information, leverage, float(df), max(float((1 - leverage)[has_residual].sum()), float(df)))
