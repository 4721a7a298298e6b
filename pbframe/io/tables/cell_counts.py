"""Cell-level counts in a table, long or with a column for each gene. Parquet and lazy frames stay lazy."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.blocks import BLOCK_VALUES, Block, Source, Window, touched
from pbframe.io.files import existing, is_path
from pbframe.io.forks import require_own_process
from pbframe.io.frames import as_text, free_name
from pbframe.io.matrices.sparse_dense import Dense
from pbframe.io.matrices.stores import MemoryArray
from pbframe.io.signatures import format_of
from pbframe.io.tables.count_columns import stack_counts
from pbframe.io.tables.grid import Table
from pbframe.io.tables.long_cells import LongTable, Piece, from_long
from pbframe.io.tables.opening import (
    PANDAS_INDEX,
    TableOptions,
    as_metadata,
    index_first,
    is_parquet,
    open_table,
    parquet_files,
    partition,
    read_feather,
    scan_parquet_file,
)
from pbframe.io.tables.orientation import NamedShares, genes_are_rows
from pbframe.io.tables.shapes import CELL_COLUMNS, LongColumns, find_column, long_columns
from pbframe.io.tables.wide import (
    genes_in_columns,
    genes_in_rows,
    split_gene_columns,
    unnamed_rows,
    without_row_numbers,
)

_PART_VALUES = 4 * BLOCK_VALUES
_PARQUET_PART_VALUES = 20 * BLOCK_VALUES  # streamed, so its size costs no memory


@dataclass(frozen=True)
class CellRequest:
    """The arguments of `scan_cells` that say how to understand a table of counts."""

    options: TableOptions
    cell: str | None
    gene: str | None
    count: str | None
    metadata: Collection[str]  # numeric columns that are not genes
    fractional: bool
    described: pl.DataFrame | None = None  # the cell metadata, whose names show which way a wide table lies


def from_table(source: Any, label: str, request: CellRequest) -> Source:
    paths = (existing(source),) if is_path(source) else ()
    if paths and is_parquet(paths[0]):
        files = parquet_files(paths[0])
        partitions = list(partition(paths[0], files[0]))
        return _lazy([_parquet_piece(paths[0], file) for file in files], paths[0].name, request, partitions, paths)
    if paths and format_of(paths[0]) == "feather":
        source, label = read_feather(paths[0]), paths[0].name
    if isinstance(source, pl.LazyFrame):
        return _lazy([Piece(source, [(source, None)])], label, request, [], paths)
    if not isinstance(source, pl.DataFrame):
        table = without_row_numbers(open_table(source, label, request.options))
        columns = long_columns(table, request.gene, request.count)
        if columns is None:
            return _wide_in_memory(table, request, paths)
        source, label = _typed_long(table, columns, request), table.label
    slices = source.iter_slices(1 + _PART_VALUES // max(source.width, 1))
    return _lazy([Piece(source.lazy(), [(part.lazy(), part.height) for part in slices])], label, request, [], paths)


def _parquet_piece(root: Path, file: Path) -> Piece:
    """Cut between row groups, so that none is decoded twice."""
    from pyarrow.parquet import read_metadata

    scan, layout = scan_parquet_file(root, file), read_metadata(file)
    parts: list[tuple[pl.LazyFrame, int | None]] = []
    start = stop = 0
    for number in range(layout.num_row_groups):
        stop += layout.row_group(number).num_rows
        if (stop - start) * layout.num_columns >= _PARQUET_PART_VALUES or number == layout.num_row_groups - 1:
            parts.append((scan.slice(start, stop - start), stop - start))
            start = stop
    return Piece(scan, parts)


def _cell_column(table: Table, columns: LongColumns, request: CellRequest) -> int:
    position = find_column(table, request.cell, *CELL_COLUMNS)
    if position is None or position in (columns.gene, columns.count):
        raise PbframeError(
            f"Say which of the columns {listing(table.names)} of {table.label} names the cells, with cell=. "
            "For counts that are already summed by sample, use read_pseudobulk."
        )
    return position


def _typed_long(table: Table, columns: LongColumns, request: CellRequest) -> pl.DataFrame:
    cell = table.names[_cell_column(table, columns, request)]
    counts = stack_counts(table.pick([columns.count]), request.fractional, lambda _, row: f"row {row + 1}")[0]
    rest = table.pick([at for at in range(len(table.names)) if at not in (columns.gene, columns.count)])
    genes = table.text(columns.gene).alias(table.names[columns.gene])
    return as_metadata(rest, [cell]).hstack([genes, pl.Series(table.names[columns.count], counts)])


def _lazy(
    pieces: Sequence[Piece], label: str, request: CellRequest, partitions: list[str], paths: tuple[Path, ...]
) -> Source:
    empty = pieces[0].table.collect_schema().to_frame()
    header = Table.of(label, empty)
    if not header.names:
        raise PbframeError(f"{label} has no columns. Check the table.")
    columns = long_columns(header, request.gene, request.count)
    if columns is None:
        return _wide_lazy(pieces, header, request, paths)
    names = (header.names[at] for at in (_cell_column(header, columns, request), columns.gene, columns.count))
    pieces = [replace(piece, table=piece.table.drop(PANDAS_INDEX, strict=False)) for piece in pieces]
    cell, gene, count = names
    return from_long(LongTable(label, pieces, cell, gene, count, partitions, paths))


def _metadata_names(header: Table, request: CellRequest) -> set[str]:
    cell = find_column(header, request.cell, *CELL_COLUMNS)
    return {*request.metadata, PANDAS_INDEX, *([] if cell is None else [header.names[cell]])}


def _barcode(cells: pl.DataFrame, request: CellRequest) -> str:
    header = Table.of("the cell table", cells)
    position = find_column(header, request.cell, *CELL_COLUMNS)
    return cells.columns[position or 0]


def _genes_are_rows(header: Table, first_column: Callable[[], pl.Series], request: CellRequest) -> bool:
    """Where nothing shows which way the table lies, cells are its rows, as in AnnData."""

    def shares_named() -> NamedShares:
        described = request.described if request.described is not None else pl.DataFrame()
        texts = [column for column in described if column.dtype == pl.String]
        if not texts:
            return NamedShares(header=0, first_column=0)
        sides = pl.Series(header.names[1:], dtype=pl.String), first_column()
        return NamedShares(
            *(max(int(side.is_in(text.implode()).sum()) for text in texts) / max(len(side), 1) for side in sides)
        )

    return bool(genes_are_rows(header.names[0], request.gene, [request.cell] if request.cell else [], shares_named))


def _wide_in_memory(table: Table, request: CellRequest, paths: tuple[Path, ...]) -> Source:
    if _genes_are_rows(table, partial(table.text, 0), request):
        counted = genes_in_rows(table, request.gene, (), request.fractional)
        cells = counted.units.rename({"sample": "cell"})
    else:
        counted = genes_in_columns(table, "cell", _metadata_names(table, request), request.fractional)
        cells = counted.units
    matrix = Dense(MemoryArray(counted.counts))
    return Source(table.label, cells, _barcode(cells, request), counted.genes, matrix, paths, counted.notices)


def _wide_lazy(pieces: Sequence[Piece], header: Table, request: CellRequest, paths: tuple[Path, ...]) -> Source:
    rows = pl.concat([piece.table for piece in pieces], how="diagonal_relaxed")
    if _genes_are_rows(header, lambda: as_text(rows.select(pl.first()).collect().to_series()), request):
        return _wide_in_memory(open_table(rows, header.label, request.options), request, paths)
    if any(set(piece.table.collect_schema()) != set(header.names) for piece in pieces):
        raise PbframeError(
            f"The files of {header.label} have different columns. Give them as a list, to match by name."
        )
    others, genes, notices = split_gene_columns(header, _metadata_names(header, request))
    if not others:
        raise unnamed_rows(header.label, "cell")
    described = rows.select(pl.nth(others)).collect()
    table = index_first(Table.of(header.label, described))
    cells = as_metadata(table, row_names="cell")
    if not cells.height:
        raise PbframeError(f"{header.label} has no rows. Check the table.")
    names, barcode = header.pick(genes).names, _barcode(cells, request)
    columns, row = pl.selectors.by_name(names), free_name("row", header.names)
    parts = [
        (part.select(columns).with_row_index(row), size)
        for piece in pieces
        for part, size in piece.parts
        if size is not None
    ]
    if not parts:  # the user's own query, which need not give its rows in the same order twice
        if barcode not in described.columns or described[barcode].drop_nulls().n_unique() < described.height:
            return from_table(rows.collect(), header.label, request)
        position = pl.col(barcode).replace_strict(described[barcode], pl.int_range(cells.height, eager=True))
        parts = [(rows.select(position.alias(row), columns), cells.height)]
    return Source(header.label, cells, barcode, pl.DataFrame({"gene": names}), _Rows(parts, len(names)), paths, notices)


@dataclass(frozen=True)
class _Rows:
    """Queries for successive groups of cells: each cell's position in its group, then a column for each gene."""

    parts: Sequence[tuple[pl.LazyFrame, int]]
    genes: int

    def blocks(self, codes: np.ndarray) -> Iterator[Block]:
        start = 0
        for query, rows in self.parts:
            ours, start = codes[start : start + rows], start + rows
            yield Block(touched(ours), range(self.genes), rows * self.genes, partial(_add_rows, ours, query))


def _add_rows(codes: np.ndarray, query: pl.LazyFrame, window: Window) -> None:
    require_own_process()
    slots, seen = window.slots(codes), 0
    for batch in query.collect_batches(chunk_size=1 + _PART_VALUES // len(window.genes)):
        window.add_dense(slots[batch.to_series().to_numpy()], batch[:, 1:].to_numpy(order="c"))
        seen += batch.height
    if seen != len(codes):
        raise ValueError("its number of rows changed after its cells were listed")
