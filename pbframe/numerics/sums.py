"""Add blocks of counts to sums by group code.

Each kernel checks every index and every value that it adds, and returns the position of the first fault, or DONE.
A slot is the row of the sums that a cell goes to, and a negative one skips the cell. Sums are float64, which holds
whole numbers exactly below 2**53.
"""

import numpy as np

from pbframe.numerics.jit import inlined, kernel

DONE = -1
OUT_OF_RANGE = -2

_LARGEST = 2.0**53


@inlined
def _is_count(value: float, fractional: bool) -> bool:
    return (value >= 0.0) & (value < _LARGEST) & (fractional | (value == np.floor(value)))


@kernel
def add_compressed(
    sums: np.ndarray, slots: np.ndarray, ends: np.ndarray, genes: np.ndarray, values: np.ndarray, fractional: bool
) -> int:
    """Cell i has the stored values from `ends[i]` to `ends[i + 1]`."""
    if len(ends) != len(slots) + 1 or len(genes) != len(values):
        return OUT_OF_RANGE
    width = np.uint64(sums.shape[1])
    for cell in range(len(slots)):
        start, stop = ends[cell], ends[cell + 1]
        if slots[cell] >= len(sums) or not 0 <= start <= stop <= len(values):
            return OUT_OF_RANGE
        if slots[cell] < 0:
            continue
        row = sums[slots[cell]]
        for entry in range(np.uint64(start), np.uint64(stop)):
            gene, value = np.uint64(np.uint32(genes[entry])), np.float64(values[entry])
            if gene >= width:
                return OUT_OF_RANGE
            if not _is_count(value, fractional):
                return np.int64(entry)  # type: ignore[return-value]
            row[gene] += value
    return DONE


@kernel
def add_entries(
    sums: np.ndarray, slots: np.ndarray, cells: np.ndarray, genes: np.ndarray, values: np.ndarray, fractional: bool
) -> int:
    """Each value comes with its cell and its gene."""
    if not len(cells) == len(genes) == len(values):
        return OUT_OF_RANGE
    for entry in range(len(values)):
        cell, gene, value = np.uint32(cells[entry]), np.uint32(genes[entry]), np.float64(values[entry])
        if cell >= len(slots) or gene >= sums.shape[1] or slots[cell] >= len(sums):
            return OUT_OF_RANGE
        if slots[cell] >= 0:
            if not _is_count(value, fractional):
                return entry
            sums[np.uint32(slots[cell]), gene] += value
    return DONE


@kernel
def add_dense(sums: np.ndarray, slots: np.ndarray, values: np.ndarray, fractional: bool) -> int:
    """`values` is (cells, genes). A fault's position counts along its rows."""
    width = sums.shape[1]
    if values.shape != (len(slots), width):
        return OUT_OF_RANGE
    for cell in range(len(slots)):
        if slots[cell] >= len(sums):
            return OUT_OF_RANGE
        if slots[cell] < 0:
            continue
        row, added, valid = sums[slots[cell]], values[cell], True
        for gene in range(width):  # no early exit, so that it vectorises
            valid &= _is_count(np.float64(added[gene]), fractional)
            row[gene] += added[gene]
        if not valid:
            for gene in range(width):
                if not _is_count(np.float64(added[gene]), fractional):
                    return cell * width + gene
    return DONE
