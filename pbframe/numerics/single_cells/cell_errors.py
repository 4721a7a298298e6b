"""The error of a contrast in the cell-level model, from how it varies between units."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.single_cells.cell_design import CellDesign
from pbframe.numerics.single_cells.cell_fit import RIDGE, CellFits

VALUES_AT_ONCE = 2**21
MOST_LEVERAGE = 0.95


class ContrastErrors(NamedTuple):
    """Genes run along the first axis."""

    estimate: Floats  # of a joint test, along the direction in which the gene's effect lies
    by_unit: Floats  # x units: each one's part in the error, corrected for its leverage
    df: Floats  # of the sum of their squares
    counting: Floats  # the variance if units did not differ
    per_unit_variance: Floats  # what a variance of one between the units' means adds to it
    per_piece_variance: Floats  # the same for a variance of one in their slopes, and between their pieces
    towards_null: Floats  # the model's variance a third of the way to the null hypothesis, over that at the estimate


def contrast_errors(design: CellDesign, fits: CellFits, weights: Floats) -> ContrastErrors:
    """`weights` is combinations x columns. Several make a joint test."""
    step = max(1, VALUES_AT_ONCE // design.loadings.size)
    blocks = (
        CellFits._make(values[start : start + step] for values in fits) for start in range(0, len(fits.converged), step)
    )
    return ContrastErrors(
        *map(np.concatenate, zip(*(_errors(design, block, weights) for block in blocks), strict=True))
    )


class _Information(NamedTuple):
    """Of the coefficients, with the units' effects integrated out."""

    total: Floats  # genes x columns x columns
    by_piece: Floats  # genes x pieces x dimensions x columns, before that
    with_unit: Floats  # genes x units x columns
    of_unit: Floats  # genes x units x 1, with its prior

    @classmethod
    def of(cls, design: CellDesign, information: Floats, unit_variance: Floats) -> "_Information":
        columns, by_piece = design.loadings.shape[2], information @ design.loadings
        with_unit = design.by_unit(by_piece[:, :, 0])
        of_unit = design.by_unit(information[:, :, 0, :1]) + 1 / unit_variance[:, None, None]
        total = design.loadings.reshape(-1, columns).T @ by_piece.reshape(len(by_piece), -1, columns)
        return cls(total - with_unit.mT @ (with_unit / of_unit) + RIDGE * np.eye(columns), by_piece, with_unit, of_unit)


def _errors(design: CellDesign, fits: CellFits, weights: Floats) -> ContrastErrors:
    found = _Information.of(design, fits.information, fits.unit_variance)
    inverse, contrast = np.linalg.inv(found.total), np.broadcast_to(weights[0], fits.coefficients.shape)[:, :, None]
    if len(weights) > 1:
        contrast = weights.T @ np.linalg.solve(weights @ inverse @ weights.T, weights @ fits.coefficients[:, :, None])
        contrast = contrast + 1e-12 * weights[0, :, None]
        contrast /= np.linalg.norm(contrast, axis=1, keepdims=True)
    direction = inverse @ contrast
    estimate, variance = ((contrast.mT @ other)[:, 0, 0] for other in (fits.coefficients[:, :, None], direction))
    local = np.tensordot(direction[:, :, 0], design.loadings, (1, 2))  # genes x pieces x dimensions
    along_unit = found.with_unit @ direction
    # Each unit's information times the direction, and from it the variance of its part before and after fitting.
    pulls = design.by_unit((local[:, :, None] @ found.by_piece)[:, :, 0]) - found.with_unit * along_unit / found.of_unit
    before = np.maximum((pulls @ direction)[:, :, 0], 1e-300)
    leverage = np.clip(((pulls @ inverse) * pulls).sum(axis=2) / before, 0, 1)
    correction = 1 / (1 - np.minimum(leverage, MOST_LEVERAGE))
    by_unit = design.by_unit((local * fits.scores).sum(axis=2)) * np.sqrt(correction)
    # Satterthwaite's degrees of freedom, from the covariance of the parts, which is a diagonal less a product.
    product = inverse @ (pulls.mT @ (pulls * correction[:, :, None]))
    scaled = before * correction
    squares = (np.square(scaled) * (1 - 2 * leverage)).sum(axis=1) + (product * product.mT).sum(axis=(1, 2))
    df = np.square((scaled * (1 - leverage)).sum(axis=1)) / np.maximum(squares, 1e-300)
    per_unit_variance = np.square(along_unit / found.of_unit).sum(axis=(1, 2)) / np.square(fits.unit_variance)
    counting = np.maximum(variance - fits.unit_variance * per_unit_variance, 1e-6 * variance)
    # How each piece's scores move along the direction, once its unit's effect has followed.
    local[:, :, 0] -= (along_unit / found.of_unit)[:, design.units, 0]
    moved = (fits.information @ local[:, :, :, None])[:, :, :, 0]
    of_means = np.square(design.by_unit(moved[:, :, 0])) / np.bincount(design.units)
    per_piece_variance = np.maximum(np.square(moved).sum(axis=(1, 2)) - of_means.sum(axis=1), 0)
    # A likelihood ratio is nearly Wald's statistic with the information a third of the way to the null hypothesis.
    log_mean_moved = moved[:, :, 0] / (fits.information[:, :, 0, 0] + 1e-300)
    shift = np.clip(-log_mean_moved * (estimate / variance * fits.counting_share / 3)[:, None], -5, 5)
    nearer = _Information.of(design, fits.information * np.exp(shift)[:, :, None, None], fits.unit_variance).total
    towards_null = (contrast.mT @ np.linalg.solve(nearer, contrast))[:, 0, 0] / variance
    return ContrastErrors(
        estimate,
        by_unit,
        np.clip(df, 0.01, before.shape[1]),
        counting,
        per_unit_variance,
        per_piece_variance,
        towards_null,
    )
