"""A contrast's variance from how it varies between units, whatever the samples of one unit share.

A contrast's z is Σ eᵢrᵢ, for standardised residuals r and a direction e of length one. A unit's score is the sum of its
own terms, and its information the sum of its eᵢ². Scores are independent between units, so their squares estimate the
variance of z. This is the sandwich estimator, with a correction for leverage and Satterthwaite's degrees of freedom
(Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).

A joint test takes the direction in which each gene's effect lies. That is exact where all directions have one variance,
and otherwise conservative, by the Cauchy-Schwarz inequality.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, Ints, dot
from pbframe.numerics.jit import kernel
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.robust.clipping import CLIP, ClippedRegression, winsorise
from pbframe.numerics.robust.replication import NO_RESIDUAL, UnitReplication
from pbframe.numerics.small_counts import CentredResiduals


class UnitVariance(NamedTuple):
    """For each gene, the variance of the units' scores over what the model expects of it."""

    ratio: Floats
    clipped_ratio: Floats  # once the scores are clipped
    df: Floats
    share: Floats  # of the contrast's variance that comes from the units, and not from a random term that crosses them
    squares: Floats  # the part of the residual sum of squares that the scores hold


@kernel
def unit_sums(units: Ints, count: int, left: Floats, right: Floats) -> Floats:
    """units x genes sums of products. A row whose unit is -1 counts nowhere."""
    out = np.zeros((count, left.shape[1]))
    for i in range(len(units)):
        if units[i] >= 0:
            unit = np.uint64(units[i])
            for g in range(left.shape[1]):
                out[unit, g] += left[i, g] * right[i, g]
    return out


def _units_of_rows(projector: Projector, units: Ints) -> Ints:
    """The unit of each row of a standardised response. A random effect has one if its term is nested in the units."""
    groups = list(projector.row_groups())
    out = np.full(groups[-1][0].stop, -1)
    for rows, codes in groups:
        if codes is None:
            out[rows] = units
        else:
            of_level = units[np.unique(codes, return_index=True)[1]]
            out[rows] = of_level if (of_level[codes] == units).all() else -1
    return out


def contrast_direction(nested: NestedDesigns, full: Projector, response: Floats) -> Floats:
    """e, for each gene. In a joint test, it is along what the tested columns fit of this standardised response."""
    if nested.df == 1:
        direction = full.standardised(full.inverse_times(nested.contrast))
    else:
        null = Projector(nested.null, full.weights, full.precision)
        direction = full.standardised_fit(response) - null.standardised_fit(response)
    direction /= np.sqrt(dot(direction, direction)) + 1e-300
    return direction


def unit_loading(direction: Floats, sample_units: Ints, projector: Projector) -> Floats:
    """What a variance of one between the units' own contrasts would add to the variance of z."""
    sizes = np.abs(direction[: len(sample_units)])
    by_unit = unit_sums(sample_units, int(sample_units.max()) + 1, sizes, projector.root_weights)
    return dot(by_unit, by_unit)


def _one_sample_df(information: Floats) -> Floats:
    """Satterthwaite's degrees of freedom for a weighted mean of units whose shares of the information these are."""
    odds = np.square(information) / np.maximum(1 - information, 1e-12)
    return 1 / (np.square(information).sum(axis=0) + np.square(odds.sum(axis=0)) - np.square(odds).sum(axis=0) + 1e-12)


def unit_scores(direction: Floats, replication: UnitReplication, full: Projector, residuals: Floats) -> Floats:
    """units x genes, of what the full model leaves of a standardised response."""
    units, count = _units_of_rows(full, replication.units), len(replication.information)
    return unit_sums(units, count, direction, residuals - full.standardised_fit(residuals))


def unit_variance(
    direction: Floats, replication: UnitReplication, full: Projector, residuals: CentredResiduals
) -> tuple[UnitVariance, Floats]:
    """With the units' scores, scaled so that their squares sum to `ratio`.

    From the full fit. `residuals.values` is a standardised response.
    """
    units, count = _units_of_rows(full, replication.units), len(replication.information)
    scores = unit_scores(direction, replication, full, residuals.values)
    information = unit_sums(units, count, direction, direction)
    share = information.sum(axis=0)
    # A unit's leverage on the contrast itself is its share of the information, which differs from gene to gene. What
    # the other terms take from its score is known from the design.
    left_by_others = (1 - replication.leverage) / np.maximum(1 - replication.information, 1e-12)
    one_minus_leverage = (1 - information) * np.minimum(left_by_others, 1)[:, None]
    has_residual = one_minus_leverage > NO_RESIDUAL
    corrected = scores / np.sqrt(np.where(has_residual, one_minus_leverage, np.inf))
    squares = np.square(corrected)
    # Counts that are nearly always zero vary less than their weights say, and give fewer degrees of freedom.
    variances = np.ones_like(direction)
    variances[: len(residuals.variances)] = residuals.variances
    expected = (unit_sums(units, count, direction, direction * variances) * has_residual).sum(axis=0) + 1e-300
    ratio = squares.sum(axis=0) / expected
    clipped = np.minimum(squares, CLIP**2 * ratio * information).sum(axis=0) / expected
    evenness = _one_sample_df(information / (share + 1e-300)) / _one_sample_df(replication.information)
    df = np.minimum(replication.df * evenness, replication.most_df) * np.minimum(expected / (share + 1e-300), 1)
    in_scores = (np.square(scores) / (information + 1e-300)).sum(axis=0)
    return UnitVariance(ratio, clipped, df, share, in_scores), corrected / np.sqrt(expected)


def regress_clipped_units(
    nested: NestedDesigns, sample_units: Ints, full: Projector, residuals: Floats, variances: Floats
) -> ClippedRegression:
    """The robust test with whole units clipped.

    `full` has the null fit's weights, and the residuals and their variances are that fit's.
    """
    units, count = _units_of_rows(full, sample_units), sample_units.max() + 1
    direction = contrast_direction(nested, full, residuals)
    z = dot(direction, residuals)
    information = unit_sums(units, count, direction, direction)
    root_information = np.sqrt(information)
    # Each unit's own z under the null model: what the contrast fits of it, and what the full model leaves.
    effect = root_information * z
    left = unit_sums(units, count, direction, residuals - full.standardised_fit(residuals))
    own_z = effect + left / (root_information + 1e-150)
    mean_square = dot(information * own_z, own_z) / (information.sum(axis=0) + 1e-300)
    winsorise(clipped := own_z.copy(), effect, information, CLIP * np.sqrt(mean_square))
    z += dot(root_information, clipped - own_z)
    small_counts = 1 - dot(np.square(direction[: len(variances)]), 1 - variances)
    return ClippedRegression.uncorrected(
        np.square(z) * nested.local_variance_share / np.maximum(small_counts, 1e-12), z
    )._replace(unit_loading=unit_loading(direction, sample_units, full))
