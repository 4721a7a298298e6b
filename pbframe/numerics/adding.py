"""Add blocks of counts to sums by group code.

Each kernel checks every index and every value that it adds, and returns the position of a fault, or DONE.
A slot is the row of the sums that a cell goes to, and a negative one skips the cell.

Scattered adds wait on memory, so they go to 16-bit tallies, which fit the cache. What a tally cannot hold goes to the
float64 sums, which hold whole numbers exactly below 2**53.
"""

from typing import Any, NamedTuple

import numpy as np

from pbframe.numerics.jit import device, inlined, kernel

DONE = -1
OUT_OF_RANGE = -2

_LARGEST = 2.0**53
_LARGEST_TALLY = 2**16 - 1


class Totals(NamedTuple):
    """Each total is its tally plus its sum. To count the cells that show a gene, tallies get 16 further bits."""

    tallies: np.ndarray
    sums: np.ndarray
    sums_used: np.ndarray  # one flag
    detected: np.ndarray  # what those further bits could not hold; empty where cells are not counted


@inlined
def _is_count(value: float, fractional: bool) -> bool:
    return (value >= 0.0) & (value < _LARGEST) & (fractional | (value == np.floor(value)))


@inlined
def _for_tally(value: float) -> np.int32:
    """The value if it is a small whole number, and otherwise one that no tally can take."""
    whole = np.int32(np.float64(value) if (value >= 0) & (value <= _LARGEST_TALLY) else 0.0)
    return whole if whole == value else np.int32(_LARGEST_TALLY + 1)


@inlined
def _tallied(tallies: np.ndarray, slot: Any, gene: Any, whole: np.int32) -> bool:
    """Add the number, unless the tally would overflow."""
    tally = tallies[slot, gene]
    if (tally & _LARGEST_TALLY) + whole > _LARGEST_TALLY:
        return False
    tallies[slot, gene] = tally + whole + (np.int64(whole > 0) << 16)  # a 16-bit tally drops the last term
    return True


@device
def _spill(totals: Totals, slot: Any, gene: Any, value: float) -> None:
    tally = totals.tallies[slot, gene]
    totals.sums[slot, gene] += np.float64(value) + (tally & _LARGEST_TALLY)
    if totals.detected.size:
        totals.detected[slot, gene] += (tally >> 16) + (value > 0)
    totals.tallies[slot, gene], totals.sums_used[0] = 0, True


def add_compressed(
    totals: Totals, slots: np.ndarray, ends: np.ndarray, genes: np.ndarray, values: np.ndarray, fractional: bool
) -> int:
    """Cell i has the stored values from `ends[i]` to `ends[i + 1]`."""
    lengths = np.diff(ends, prepend=0, append=len(values))
    if len(ends) != len(slots) + 1 or len(genes) != len(values) or lengths.min() < 0:
        return OUT_OF_RANGE
    order = np.argsort(slots, kind="stable")  # so that a row of tallies is fetched once for all of its cells
    return _add_cells(totals, slots, ends, genes, values, fractional, order, np.empty(lengths.max(), np.int32))


@kernel
def _add_cells(
    totals: Totals,
    slots: np.ndarray,
    ends: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    fractional: bool,
    order: np.ndarray,
    wholes: np.ndarray,
) -> int:
    """`wholes` is a buffer for one cell."""
    tallies, width = totals.tallies, np.uint64(totals.sums.shape[1])
    for cell in order:
        if slots[cell] >= len(tallies):
            return OUT_OF_RANGE
        if slots[cell] < 0:
            continue
        slot, start, stop = np.uint64(slots[cell]), np.uint64(ends[cell]), np.uint64(ends[cell + 1])
        for entry in range(start, stop):  # apart from the adding, so that it vectorises
            wholes[np.uint64(entry - start)] = _for_tally(values[entry])
        for entry in range(start, stop):
            gene = np.uint64(np.uint32(genes[entry]))
            if gene >= width:
                return OUT_OF_RANGE
            if not _tallied(tallies, slot, gene, wholes[np.uint64(entry - start)]):
                if not _is_count(values[entry], fractional):
                    return np.int64(entry)  # type: ignore[return-value]
                _spill(totals, slot, gene, values[entry])
    return DONE


@kernel
def add_entries(
    totals: Totals, slots: np.ndarray, cells: np.ndarray, genes: np.ndarray, values: np.ndarray, fractional: bool
) -> int:
    """Each value comes with its cell and its gene."""
    tallies, sums = totals.tallies, totals.sums
    if not len(cells) == len(genes) == len(values):
        return OUT_OF_RANGE
    height, width = np.uint64(len(slots)), np.uint64(sums.shape[1])
    for entry in range(len(values)):
        cell, gene, value = np.uint64(np.uint32(cells[entry])), np.uint64(np.uint32(genes[entry])), values[entry]
        if cell >= height or gene >= width or slots[cell] >= len(sums):
            return OUT_OF_RANGE
        if slots[cell] < 0:
            continue
        slot = np.uint64(slots[cell])
        if not _tallied(tallies, slot, gene, _for_tally(value)):
            if not _is_count(value, fractional):
                return entry
            _spill(totals, slot, gene, value)
    return DONE


@kernel
def add_dense(totals: Totals, slots: np.ndarray, values: np.ndarray, fractional: bool) -> int:
    """`values` is (cells, genes). A fault's position counts along its rows."""
    sums, width = totals.sums, totals.sums.shape[1]
    totals.sums_used[0] = True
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
        if totals.detected.size:
            seen = totals.detected[slots[cell]]
            for gene in range(width):
                seen[gene] += added[gene] > 0
        if not valid:
            for gene in range(width):
                if not _is_count(np.float64(added[gene]), fractional):
                    return cell * width + gene
    return DONE
