"""Read the stored counts of single cells, some columns at a time. The files have been summed, and so checked."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pbframe.data.aggregation import FEWEST_VALUES, Aggregation
from pbframe.io.blocks import Block, Window
from pbframe.io.changes import unchanged
from pbframe.io.files import reading
from pbframe.tasks import ordered_map

MOST_ENTRIES = 2**25  # in memory at once, at 8 bytes each
ENTRIES_IN_A_BLOCK, CELL_GENES_IN_A_BLOCK = 2**21, 2**23
FEWEST_BLOCKS = 4


class _Entries(Window):
    """Keeps what a window would add: each value with its cell's number, and its gene among the source's."""

    def __init__(self, block: Block) -> None:
        self.profiles, self.genes = block.profiles, block.genes
        self.parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        block.add_to(self)

    def slots(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def add_compressed(self, slots: np.ndarray, ends: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        stored = slice(ends[0], ends[-1])
        self._keep(np.repeat(slots, np.diff(ends)), genes[stored], values[stored])

    def add_entries(self, slots: np.ndarray, cells: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        self._keep(slots[cells], genes, values)

    def add_dense(self, slots: np.ndarray, values: np.ndarray) -> None:
        cells, genes = np.nonzero(values)
        self._keep(slots[cells], genes, values[cells, genes])

    def _keep(self, cells: np.ndarray, genes: np.ndarray, values: np.ndarray) -> None:
        taken = slice(None) if cells.min(initial=0) >= 0 else cells >= 0
        self.parts.append((cells[taken], genes[taken].astype(np.int32) + self.genes.start, values[taken]))


@dataclass(frozen=True)
class _Reading:
    """Blocks of one source."""

    label: str
    places: np.ndarray  # of the source's genes among all, or -1
    blocks: list[Block]

    def parts(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        with reading(self.label):
            for block in self.blocks:
                yield from ((cells, self.places[genes], values) for cells, genes, values in _Entries(block).parts)


def _library_sizes(cells: int, task: _Reading) -> np.ndarray:
    return sum((np.bincount(own, values * (genes >= 0), cells) for own, genes, values in task.parts()), np.zeros(cells))


def _columns(cells: int, columns: np.ndarray, task: _Reading) -> Any:
    """`columns` has each gene's column or -1, and a last -1 for the genes that have no place."""
    from scipy import sparse

    parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
    for own, genes, values in task.parts():
        taken = np.flatnonzero((found := columns[genes]) >= 0)
        parts.append((own[taken], found[taken], values[taken].astype(np.float32)))
    rows, found, values = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((values, (rows, found)), (cells, columns.max() + 1))


@dataclass(frozen=True)
class CellReader:
    """Some cells of the sources. `plan.codes` numbers them from zero."""

    plan: Aggregation

    def of_cells(self, cells: np.ndarray) -> "CellReader":
        numbers = np.full(self.plan.profiles + 1, -1, np.int32)
        numbers[cells] = np.arange(len(cells))
        return CellReader(replace(self.plan, codes=[numbers[codes] for codes in self.plan.codes], profiles=len(cells)))

    def library_sizes(self, executor: Executor | None) -> np.ndarray:
        return sum(self._map(partial(_library_sizes, self.plan.profiles), executor), np.zeros(self.plan.profiles))

    def gene_blocks(self, genes: np.ndarray, entries: np.ndarray, executor: Executor | None) -> Iterator[Any]:
        """CSC arrays of the cells x these genes in turn. `entries` is how many cells have a count of each."""
        from scipy import sparse

        cells = self.plan.profiles
        for group in _runs(entries, MOST_ENTRIES, len(genes)):
            columns = np.full(self.plan.genes.height + 1, -1, np.int32)
            columns[genes[group]] = np.arange(len(genes[group]))
            parts = list(self._map(partial(_columns, cells, columns), executor))
            most = max(1, min(CELL_GENES_IN_A_BLOCK // cells, -(-len(genes) // FEWEST_BLOCKS)))
            for block in _runs(entries[group], ENTRIES_IN_A_BLOCK, most):
                pieces = [part[:, block].tocoo() for part in parts]
                values, rows, found = (
                    np.concatenate([getattr(one, name) for one in pieces]) for name in ("data", "row", "col")
                )
                yield sparse.csc_array((values, (rows, found)), pieces[0].shape)
            del parts

    def _map(self, work: Any, executor: Executor | None) -> Iterator[Any]:
        with unchanged({path: stamp for source in self.plan.sources for path, stamp in source.stamps.items()}):
            yield from ordered_map(work, self._readings(), executor, "Reading cells")

    def _readings(self) -> Iterator[_Reading]:
        for source, codes, places in zip(self.plan.sources, self.plan.codes, self.plan.places, strict=True):
            blocks: list[Block] = []
            with reading(source.label):
                for block in source.matrix.blocks(codes) if (codes >= 0).any() else ():
                    blocks += [block] * bool(len(block.profiles) and block.size)
                    if sum(one.size for one in blocks) >= FEWEST_VALUES:
                        yield _Reading(source.label, places, blocks)
                        blocks = []
            if blocks:
                yield _Reading(source.label, places, blocks)


def _runs(sizes: np.ndarray, most_size: int, most_length: int) -> Iterator[slice]:
    """Adjacent places, as many at a time as both limits allow, and at least one."""
    ends, start = np.cumsum(sizes, dtype=np.int64), 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + most_size, "right"))
        yield slice(start, start := min(max(stop, start + 1), start + most_length))
