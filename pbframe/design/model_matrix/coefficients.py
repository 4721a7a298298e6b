"""The coefficients of the model matrix's columns, in terms of what is fitted: level means and dense columns."""

from functools import lru_cache
from typing import Any

import numpy as np

from pbframe.design.language.formula import term_name
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import ModelMatrix, side_by_side
from pbframe.errors import PbframeError
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations

MOST_DENSELY_CODED = 5_000  # levels of the absorbed factor, under a coding that must be inverted as a dense matrix


def weighted_columns(matrix: ModelMatrix, weights: Floats) -> Combinations:
    """Rows of weights on the model matrix's columns, as weights on absorbed levels and dense columns."""
    absorbed = _is_absorbed(matrix)
    by_level = weights[:, absorbed]
    by_level = by_level @ _from_level_means(matrix) if by_level.any() else by_level
    return Combinations.from_matrices(np.arange(by_level.shape[1]), by_level, weights[:, ~absorbed])


def single_columns(matrix: ModelMatrix, columns: Ints) -> Combinations:
    """One combination for each of these columns."""
    absorbed = _is_absorbed(matrix)
    dense = (columns[:, None] == np.flatnonzero(~absorbed)).astype(float)
    ours = absorbed[columns]
    if not ours.any():
        return Combinations.from_matrices(np.arange(0), np.empty((len(columns), 0)), dense)
    rows = _from_level_means(matrix)[np.cumsum(absorbed)[columns[ours]] - 1]
    starts = rows.indptr[np.append(0, np.cumsum(ours))].astype(np.int64)
    return Combinations(starts, rows.indices.astype(np.int64), rows.data, dense)


def size_fault(matrix: ModelMatrix) -> str:
    """Why the absorbed factor's coefficients cannot be formed, if so."""
    levels = sum(block.width for block in matrix.absorbed_blocks)
    if levels <= MOST_DENSELY_CODED or _indicators(matrix, levels) is not None:
        return ""
    return (
        f"{term_name(matrix.absorbed_blocks[-1].term)} has {levels:,} groups, and under its coding coefficients are "
        f"formed for at most {MOST_DENSELY_CODED:,}. Use the default coding, or compare its levels with versus."
    )


def _is_absorbed(matrix: ModelMatrix) -> np.ndarray:
    flags = [block in matrix.absorbed_blocks for block in matrix.blocks]
    return np.repeat(flags, [block.width for block in matrix.blocks])


@lru_cache(maxsize=1)  # every stratum asks
def _from_level_means(matrix: ModelMatrix) -> Any:
    """Sparse, absorbed columns x levels: the inverse of the levels' rows of the model matrix."""
    from scipy import sparse

    if fault := size_fault(matrix):
        raise PbframeError(fault)
    levels = sum(block.width for block in matrix.absorbed_blocks)
    if (marks := _indicators(matrix, levels)) is None:
        inverse = np.linalg.inv(side_by_side(matrix.absorbed_blocks, matrix.factor_codes(np.arange(levels)), levels))
        return sparse.csr_array(np.where(np.abs(inverse) < 1e-12, 0, inverse))
    # Pair each column with its level that has the fewest other columns. The matrix is then the identity plus N, whose
    # powers vanish, and its inverse is I - N + N² - ...
    rows, columns = marks
    order = np.lexsort((np.bincount(rows)[rows], columns))
    own = rows[order[np.searchsorted(columns[order], np.arange(levels))]]
    coding = sparse.csr_array((np.ones(len(rows)), marks), (levels, levels))
    identity = sparse.eye_array(levels, format="csr")
    step = term = identity - coding[own]
    inverse = identity
    for _ in matrix.absorbed_blocks:
        inverse, term = inverse + term, term @ step
    return (inverse @ identity[own]).sorted_indices()


def _indicators(matrix: ModelMatrix, levels: int) -> tuple[Ints, Ints] | None:
    """The level and the column of each 1 among the absorbed columns, or None if they hold other numbers."""
    codes, rows, columns, start = matrix.factor_codes(np.arange(levels)), [], [], 0
    for block in matrix.absorbed_blocks:
        column, marked = np.zeros(levels, np.int64), np.ones(levels, bool)
        for coder, reduced in reversed(block.parts):
            assert isinstance(coder, Categorical)
            if (places := coder.column_of(reduced)) is None:
                return None
            column, marked = column * coder.width(reduced) + places[codes[coder]], marked & (places[codes[coder]] >= 0)
        rows.append(np.flatnonzero(marked))
        columns.append(start + column[marked])
        start += block.width
    return np.concatenate(rows), np.concatenate(columns)
