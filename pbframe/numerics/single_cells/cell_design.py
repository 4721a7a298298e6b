"""A design of many cells in a form whose cost does not follow its number of columns.

A piece is a run of cells that share their unit and the level of every factor. Within it, the design has only a few
dimensions: a constant, and the numbers that vary from cell to cell.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, Ints


class CellDesign(NamedTuple):
    """Cells are in the order of their pieces, and pieces in that of their units."""

    starts: Ints  # piece s has the cells starts[s]:starts[s + 1]
    units: Ints  # of each piece
    local: Floats  # dimensions x cells: ones, then columns that are orthogonal within each piece, of mean square one
    loadings: Floats  # pieces x dimensions x columns: a piece's rows of the design are local.T @ loadings
    constant: Floats  # the coefficients that raise every cell's log mean by one
    offset: Floats  # of each cell

    @classmethod
    def of(cls, columns: Floats, pieces: Ints, units: Ints, offset: Floats) -> "CellDesign":
        """All are by cell, in order. `columns` are orthogonal, with a mean square of one."""
        starts, parts = np.searchsorted(pieces, np.arange(pieces[-1] + 2)), []
        for start, stop in pairwise(starts):
            mean, root = columns[start:stop].mean(axis=0), np.sqrt(stop - start)
            varying = np.flatnonzero(np.ptp(columns[start:stop], axis=0) > 1e-10)
            left, singular, right = np.linalg.svd(columns[start:stop, varying] - mean[varying], full_matrices=False)
            kept = singular > 1e-8 * root
            loadings = np.zeros((kept.sum(), len(mean)))
            loadings[:, varying] = singular[kept, None] * right[kept] / root
            parts.append((root * left[:, kept].T, np.vstack([mean, loadings])))
        dimensions = max(len(loadings) for _, loadings in parts)
        local, stacked = np.zeros((dimensions, len(columns))), np.zeros((len(parts), dimensions, columns.shape[1]))
        local[0] = 1
        for piece, (own, loadings) in enumerate(parts):
            local[1 : len(loadings), starts[piece] : starts[piece + 1]] = own
            stacked[piece, : len(loadings)] = loadings
        return cls(starts, units[starts[:-1]], local, stacked, columns.mean(axis=0), np.ascontiguousarray(offset))

    def by_unit(self, values: Floats) -> Floats:
        """Sums over each unit's pieces, which run along the second axis."""
        if len(self.units) == self.units[-1] + 1:
            return values
        return np.add.reduceat(values, np.searchsorted(self.units, np.arange(self.units[-1] + 1)), axis=1)
