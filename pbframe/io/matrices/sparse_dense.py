"""Cut sparse and dense matrices into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from pbframe.io.blocks import BLOCK_VALUES, Block, Window, touched
from pbframe.io.matrices.stores import Array, Part

_SAMPLED_VALUES = 100_000


@dataclass(frozen=True)
class Dense:
    """A matrix of cells by genes that stores its zeros."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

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
    window.add_compressed(window.slots(codes), ends, genes(), values())


def _add_genes(codes: np.ndarray, first: int, ends: np.ndarray, cells: Part, values: Part, window: Window) -> None:
    columns = np.arange(len(ends) - 1, dtype=np.int32) + (first - window.genes.start)
    window.add_entries(window.slots(codes), cells(), np.repeat(columns, np.diff(ends)), values())
