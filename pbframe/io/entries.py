"""Counts that stream past as rows of cell, gene and count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from pbframe.io.blocks import BLOCK_VALUES, Block, Window, touched
from pbframe.io.forks import require_own_process


@dataclass(frozen=True)
class Stretch:
    """Some rows of a table, as a query for the position of each one's cell, that of its gene, and its count."""

    query: pl.LazyFrame
    rows: int | None  # how many it must give, where that is known
    cells: np.ndarray | None = None  # the row of the cell table at each position, or -1; None if they are the same


@dataclass(frozen=True)
class Entries:
    """A matrix whose counts come from queries."""

    stretches: Sequence[Stretch]
    genes: int

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        lookups: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # stretches of one file share their cells
        for stretch in self.stretches:
            if id(stretch.cells) not in lookups:
                ours = codes if stretch.cells is None else np.append(codes, np.int32(-1))[stretch.cells]
                lookups = {id(stretch.cells): (ours, touched(ours))}
            ours, profiles = lookups[id(stretch.cells)]
            add = partial(_add_entries, ours, stretch.query, stretch.rows)
            yield Block(profiles, range(self.genes), stretch.rows or BLOCK_VALUES, add)


def entry_query(table: pl.LazyFrame, cell: pl.Expr, gene: pl.Expr, count: pl.Expr) -> pl.LazyFrame:
    """A missing position is out of range, and numpy sees a missing count as NaN, so the kernel refuses both."""
    return table.select(
        cell=cell.cast(pl.Int32, strict=False).fill_null(-1),
        gene=gene.cast(pl.Int32, strict=False).fill_null(-1),
        count=count,
    )


def _add_entries(codes: np.ndarray, query: pl.LazyFrame, rows: int | None, window: Window) -> None:
    require_own_process()
    slots, seen = window.slots(codes), 0
    for batch in query.collect_batches(chunk_size=BLOCK_VALUES // 4):
        window.add_entries(slots, *(column.to_numpy() for column in batch))
        seen += batch.height
    if rows is not None and seen != rows:
        raise ValueError(f"it has {seen:,} entries, where it declares {rows:,}")
