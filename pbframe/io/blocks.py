"""What every cell-level format yields: its metadata, and picklable blocks that add their counts to a window of sums."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.changes import Stamp

BLOCK_VALUES = 2**20
INDEX_FAULT = "an index is out of range, so the matrix is damaged"


class NotACount(PbframeError):
    """Carries the value out of a task. The driver, which knows the source, words the message."""


class Window:
    """The sums of some profiles over a range of one source's genes."""

    def __init__(self, profiles: np.ndarray, genes: range, fractional: bool, detects: bool = False) -> None:
        from pbframe.numerics import adding as kernels

        self._kernels, self._fractional = kernels, fractional
        self.profiles, self.genes = profiles, genes
        shape = len(profiles), len(genes)
        tallies, detected = (
            np.zeros(shape, np.uint32 if detects else np.uint16),
            np.zeros(shape if detects else (0, 0), np.uint32),
        )
        self._totals = kernels.Totals(tallies, np.zeros(shape), np.zeros(1, bool), detected)
        self._slots = np.full(int(profiles.max(initial=0)) + 2, -1, np.int32)
        self._slots[profiles] = np.arange(len(profiles))

    def sums(self) -> np.ndarray:
        tallies, sums, sums_used, _ = self._totals
        tallies = tallies if tallies.dtype == np.uint16 else _halves(tallies)[0]
        return sums + tallies if sums_used[0] else tallies

    def detected(self) -> np.ndarray | None:
        """The number of cells in which each gene was seen, if they were counted."""
        tallies, _, sums_used, detected = self._totals
        if not detected.size:
            return None
        return detected + _halves(tallies)[1] if sums_used[0] else _halves(tallies)[1]

    def slots(self, codes: np.ndarray) -> np.ndarray:
        """The row of the window for each cell, from its profile's number."""
        return _fixed(self._slots[codes], np.int32)

    def add_compressed(self, slots: np.ndarray, ends: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        self._add(self._kernels.add_compressed, values, slots, _fixed(ends, np.int64), _indices(genes))

    def add_entries(self, slots: np.ndarray, cells: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        self._add(self._kernels.add_entries, values, slots, _indices(cells), _indices(genes))

    def add_dense(self, slots: np.ndarray, values: np.ndarray) -> None:
        self._add(self._kernels.add_dense, values, _fixed(slots, np.int32))

    def _add(self, add: Callable[..., int], values: np.ndarray, *positions: np.ndarray) -> None:
        if values.dtype.kind not in "biuf":
            raise ValueError(f"its values are of type {values.dtype}, not numbers")
        values = _fixed(values, values.dtype.type if values.dtype.type in (np.float32, np.int32) else np.float64)
        status = add(self._totals, *positions, values, self._fractional)
        if status == self._kernels.OUT_OF_RANGE:
            raise ValueError(INDEX_FAULT)
        if status != self._kernels.DONE:
            raise NotACount(float(values.flat[status]))


def _halves(tallies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high 16 bits, with no copy."""
    halves, low = tallies.view(np.uint16), int(not np.little_endian)
    return halves[:, low::2], halves[:, 1 - low :: 2]


def _fixed(array: np.ndarray, dtype: type) -> np.ndarray:
    """One type, layout and writability for each argument, since numba compiles anew for every other."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _indices(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "iu":
        raise ValueError(f"its indices are of type {array.dtype}, not integers")
    if array.itemsize > 4 and len(array) and not 0 <= array.min() <= array.max() < 2**31:
        raise ValueError(INDEX_FAULT)
    return _fixed(array.view(np.int32) if array.dtype == np.uint32 else array, np.int32)


@dataclass(frozen=True)
class Block:
    """A part of a matrix that any process can read and add."""

    profiles: np.ndarray  # sorted numbers of the profiles that it may touch
    genes: range
    size: int  # stored values
    add_to: Callable[[Window], None]


def touched(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes[codes >= 0])


class Matrix(Protocol):
    """Counts of cells by genes, wherever they are."""

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        """`codes` has each cell's profile number, or -1 to skip the cell."""


@dataclass(frozen=True)
class Source:
    """One file, folder or object of cell-level counts."""

    label: str
    cells: pl.DataFrame  # a row for each row of the matrix
    barcode: str  # the column of `cells` that names them
    genes: pl.DataFrame  # `gene` and annotation, a row for each column of the matrix
    matrix: Matrix
    paths: tuple[Path, ...] = ()
    notices: tuple[str, ...] = ()
    open_ended: bool = False  # it lists only the genes that it counted
    stamps: Mapping[Path, Stamp] = field(default_factory=dict)  # of its paths, from before they were read
    remedy: Callable[[], str] = field(default=str)  # what else to try when the values are not counts
