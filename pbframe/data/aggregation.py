"""The plan that sums cells into profiles: an ordered map of pure tasks, each over some blocks of one source."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.sums import Summable, Sums
from pbframe.io.blocks import Block, NotACount, Source, Window
from pbframe.io.changes import require_unchanged, unchanged
from pbframe.io.counts import LARGEST_COUNT, not_a_count, require_room
from pbframe.io.files import reading
from pbframe.io.keys import renumber
from pbframe.io.normalised import refuse_normalised
from pbframe.tasks import ordered_map

# A task's sums must be cleared, returned and added, so it reads several times as many values as it returns.
# None of these depends on the executor, which therefore cannot change even the rounding of estimated counts.
FEWEST_VALUES = 2**22
VALUES_PER_SUM = 6
LARGEST_WINDOW = 2**25
PROBED_CELLS = 50


@dataclass(frozen=True)
class Task:
    """Blocks of one source, to be summed into the profiles and genes that they touch."""

    source: int
    label: str
    blocks: list[Block]
    profiles: np.ndarray
    genes: range
    fractional: bool
    detects: bool


@dataclass(frozen=True)
class Subtotal:
    """What one task summed."""

    source: int
    profiles: np.ndarray
    genes: range
    sums: np.ndarray
    detected: np.ndarray | None


def run_task(task: Task) -> Subtotal:
    window = Window(task.profiles, task.genes, task.fractional, task.detects)
    try:
        with reading(task.label):
            for block in task.blocks:
                block.add_to(window)
    except NotACount as fault:
        raise NotACount(fault.args[0], task.source) from None
    sums = window.sums()
    largest = sums.max(axis=1)
    if sums.dtype == np.float64 and not task.fractional and largest.max() < 2**32:
        sums = sums.astype(np.uint32)
    hit, detected = slice(None) if largest.all() else largest > 0, window.detected()
    return Subtotal(task.source, task.profiles[hit], task.genes, sums[hit], None if detected is None else detected[hit])


def _tasks_of(
    number: int, source: Source, codes: np.ndarray, fractional: bool, detects: bool = False
) -> Iterator[Task]:
    task, values = None, 0
    with reading(source.label):
        for block in source.matrix.blocks(codes):
            if not len(block.profiles) or not block.size:
                continue
            require_room(len(block.profiles), len(block.genes))
            if task:
                window = len(task.profiles) * len(task.genes)
                profiles, genes = np.union1d(task.profiles, block.profiles), range(task.genes.start, block.genes.stop)
                too_wide = len(profiles) * len(genes) > max(window, LARGEST_WINDOW)
                if not too_wide and values < max(FEWEST_VALUES, VALUES_PER_SUM * window):
                    task = replace(task, blocks=[*task.blocks, block], profiles=profiles, genes=genes)
                    values += block.size
                    continue
                yield task
            task, values = (
                Task(number, source.label, [block], block.profiles, block.genes, fractional, detects),
                block.size,
            )
    if task:
        yield task


def _first_cells(number: int, source: Source) -> np.ndarray:
    """Their values as they are stored, since a sum hides how a cell was scaled."""
    cells = np.arange(source.cells.height, dtype=np.int32)
    values = np.zeros((min(len(cells), PROBED_CELLS), source.genes.height))
    for found in map(run_task, _tasks_of(number, source, np.where(cells < PROBED_CELLS, cells, -1), fractional=True)):
        values[found.profiles, found.genes.start : found.genes.stop] += found.sums
    return values


@dataclass
class _Once:
    """The sums, once they are known. Threads that ask at the same time wait for the first."""

    sums: Sums | None = None
    lock: Any = field(default_factory=Lock)

    def __reduce__(self) -> tuple[type, tuple[Sums | None]]:
        return _Once, (self.sums,)


@dataclass(frozen=True, eq=False)
class Aggregation:
    """Sums that are still in their files: where each cell and gene of each source goes."""

    sources: Sequence[Source]
    codes: Sequence[np.ndarray]  # for each source, each cell's profile or -1
    places: Sequence[np.ndarray]  # for each source, each gene's column in the sums or -1
    profiles: int
    genes: pl.DataFrame
    fractional: bool
    detects: bool = False  # whether to count the cells in which each gene is seen
    _once: _Once = field(default_factory=_Once, init=False)

    def keep_profiles(self, keep: np.ndarray) -> Summable:
        if self._once.sums:
            return self._once.sums.keep_profiles(keep)
        return replace(self, codes=[renumber(codes, keep) for codes in self.codes], profiles=int(keep.sum()))

    def keep_genes(self, keep: np.ndarray) -> Summable:
        if self._once.sums:
            return self._once.sums.keep_genes(keep)
        return replace(self, places=[renumber(places, keep) for places in self.places], genes=self.genes.filter(keep))

    def compute(self, executor: Executor | None) -> Sums:
        with self._once.lock:
            if self._once.sums is None:
                self._once.sums = self._add_up(executor)
            return self._once.sums

    def _add_up(self, executor: Executor | None) -> Sums:
        require_room(self.profiles, self.genes.height)
        stamps = {path: stamp for source in self.sources for path, stamp in source.stamps.items()}
        require_unchanged(stamps)
        counts = np.zeros((self.profiles, self.genes.height), np.float64 if self.fractional else np.int64)
        total = Sums(self.genes, counts, detected=np.zeros(counts.shape, np.uint32) if self.detects else None)
        with unchanged(stamps):
            try:
                for number, source in enumerate(self.sources if self.fractional else ()):
                    refuse_normalised(_first_cells(number, source), source.label, source.remedy)
                for subtotal in ordered_map(run_task, self._tasks(), executor, "Summing cells"):
                    self._add_subtotal(total, subtotal)
            except NotACount as fault:
                value, source = fault.args[0], self.sources[fault.args[1]]
                raise not_a_count(value, source.label, source.remedy()) from None
        return total

    def _tasks(self) -> Iterator[Task]:
        for number, (source, codes) in enumerate(zip(self.sources, self.codes, strict=True)):
            if (codes >= 0).any():
                yield from _tasks_of(number, source, codes, self.fractional, self.detects)

    def _add_subtotal(self, total: Sums, subtotal: Subtotal) -> None:
        places = self.places[subtotal.source][subtotal.genes.start : subtotal.genes.stop]
        taken = np.flatnonzero(places >= 0)
        ours, theirs = _as_slice(places[taken]), _as_slice(taken)
        for profile, row in zip(subtotal.profiles.tolist(), subtotal.sums, strict=True):
            if row.dtype == np.float64 and row.max() > LARGEST_COUNT:
                raise not_a_count(row.max(), f"a sum of {self.sources[subtotal.source].label}")
            total.counts[profile, ours] += row[theirs].astype(total.counts.dtype)
        if total.detected is not None and subtotal.detected is not None:
            for profile, row in zip(subtotal.profiles.tolist(), subtotal.detected, strict=True):
                total.detected[profile, ours] += row[theirs]


def _as_slice(positions: np.ndarray) -> np.ndarray | slice:
    consecutive = len(positions) and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if consecutive else positions
