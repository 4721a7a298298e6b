"""Cut sparse and dense matrices into blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pbframe.io.blocks import BLOCK_VALUES, Block, Window, touched
from pbframe.io.matrices.stores import Array, MemoryArray, Part

_SAMPLED_VALUES = 100_000
_STRIDE, _FEW_GAPS = 64, 4


@dataclass(frozen=True)
class Dense:
    """A matrix of cells by genes that stores its zeros."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.values.paths

    def sample(self) -> np.ndarray:
        return self.values.part(0, min(self.shape[0], 1 + _SAMPLED_VALUES // max(self.shape[1], 1)))()

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        cells, genes = self.shape
        rows, stored = max(1, BLOCK_VALUES // genes), self.values.chunk_rows
        if stored <= 64 * rows:  # whole chunks, so that none is inflated twice
            rows = -(-rows // stored) * stored
        else:
            rows *= 64
        for start in range(0, cells, rows):
            ours = codes[start : start + rows]
            add = partial(_add_dense, ours, self.values.part(start, start + len(ours)))
            yield Block(touched(ours), range(genes), len(ours) * genes, add)


@dataclass(frozen=True)
class Compressed:
    """CSR if `by_cell`, else CSC."""

    shape: tuple[int, ...]
    by_cell: bool
    values: Array
    indices: Array
    pointers: Array

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.values.paths, *self.indices.paths, *self.pointers.paths)

    def sample(self) -> np.ndarray:
        return self.values.part(0, min(self.values.shape[0], _SAMPLED_VALUES))()

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        pointers = self._checked_pointers()
        size = max(BLOCK_VALUES, 16 * min(self.values.chunk_rows, BLOCK_VALUES // 2))
        cuts = np.searchsorted(pointers, np.arange(0, pointers[-1], size))
        every_profile = touched(codes) if not self.by_cell else codes[:0]
        for first, last in pairwise(np.unique([*cuts, len(pointers) - 1]).tolist()):
            start, stop = int(pointers[first]), int(pointers[last])
            stored = pointers[first : last + 1] - start, self.indices.part(start, stop), self.values.part(start, stop)
            if self.by_cell:
                ours = codes[first:last]
                yield Block(touched(ours), range(self.shape[1]), stop - start, partial(_add_cells, ours, *stored))
            else:
                yield Block(every_profile, range(first, last), stop - start, partial(_add_genes, codes, first, *stored))

    def _checked_pointers(self) -> np.ndarray:
        if self.pointers.shape != (self.shape[0 if self.by_cell else 1] + 1,):
            raise ValueError("the length of indptr does not fit the shape of the matrix")
        pointers = self.pointers.part(0, self.pointers.shape[0])().astype(np.int64)
        if pointers[0] != 0 or (np.diff(pointers) < 0).any():
            raise ValueError("indptr does not rise from zero")
        if not self.values.shape == self.indices.shape == (pointers[-1],):
            raise ValueError("indptr, indices and data disagree on the number of stored values")
        return pointers


def _add_dense(codes: np.ndarray, values: Part, window: Window) -> None:
    window.add_dense(window.slots(codes), values())


def _add_cells(codes: np.ndarray, ends: np.ndarray, genes: Part, values: Part, window: Window) -> None:
    window.add_compressed(window.slots(codes), ends, *_undamaged(ends, genes(), values()))


def _add_genes(codes: np.ndarray, first: int, ends: np.ndarray, cells: Part, values: Part, window: Window) -> None:
    columns = np.arange(len(ends) - 1, dtype=np.int32) + (first - window.genes.start)
    rows, counts = _undamaged(ends, cells(), values())
    window.add_entries(window.slots(codes), rows, np.repeat(columns, np.diff(ends)), counts)


def _undamaged(ends: np.ndarray, indices: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refuse a zeroed stretch of the file. Stored zeros are allowed, but they are scattered or fill whole rows."""
    for array in (indices, values):
        probes = array[::_STRIDE] == 0
        if not (probes[1:] & probes[:-1]).any():
            continue
        runs = np.flatnonzero(np.diff(array == 0, prepend=False, append=False)).reshape(-1, 2)
        long = runs[np.diff(runs)[:, 0] >= 2 * _STRIDE]
        if array is indices:  # no row holds an index twice
            damaged = bool((np.diff(np.searchsorted(ends, long)) < np.diff(long) // 2).any())
        else:
            damaged = 0 < len(long) <= len(runs) <= _FEW_GAPS and not np.isin(long, ends).all()
        if damaged:
            raise ValueError("a long stretch of its matrix is zeroed, so it is damaged")
    return indices, values


def in_memory(matrix: Any) -> Compressed | Dense:
    """Of numpy, pandas or scipy."""
    if not hasattr(matrix, "tocsr"):
        return Dense(MemoryArray(matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix.view(np.ndarray)))
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    arrays = (MemoryArray(array) for array in (matrix.data, matrix.indices, matrix.indptr))
    return Compressed(matrix.shape, matrix.format == "csr", *arrays)


@dataclass(frozen=True)
class Deferred:
    """A matrix that a library loads: a call for each range of cells, which gives a numpy or scipy matrix."""

    shape: tuple[int, ...]
    loaders: Sequence[tuple[range, Callable[[], Any]]]
    paths: tuple[Path, ...] = ()

    def sample(self) -> np.ndarray:
        return in_memory(self.loaders[0][1]()).sample()

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        for cells, load in self.loaders:
            ours = codes[cells.start : cells.stop]
            yield Block(
                touched(ours), range(self.shape[1]), len(ours) * self.shape[1], partial(_add_loaded, ours, load)
            )


def _add_loaded(codes: np.ndarray, load: Callable[[], Any], window: Window) -> None:
    for block in in_memory(load()).blocks(codes):
        block.add_to(window)
