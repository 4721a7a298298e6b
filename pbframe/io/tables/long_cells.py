"""Cell-level counts in a long table: a row for each cell and gene that was counted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.blocks import Source
from pbframe.io.entries import Entries, Stretch, entry_query
from pbframe.io.frames import as_text, free_name, tidy
from pbframe.io.gene_names import gene_table

_PROBED_ROWS = 10_000
_MEASURE = re.compile(r"(?i)reads|molecules|umi|count|depth|spliced")


@dataclass(frozen=True)
class Piece:
    """One file or frame, and the same rows cut into parts that can be read on their own."""

    table: pl.LazyFrame
    parts: Sequence[tuple[pl.LazyFrame, int | None]]


@dataclass(frozen=True)
class LongTable:
    """A long table of cell-level counts, and the names of its three essential columns."""

    label: str
    pieces: Sequence[Piece]
    cell: str
    gene: str
    count: str
    partitions: Sequence[str] = ()  # columns with one value in each piece
    paths: tuple[Path, ...] = ()

    @property
    def rows(self) -> pl.LazyFrame:
        return pl.concat([piece.table for piece in self.pieces], how="diagonal_relaxed")


def from_long(table: LongTable) -> Source:
    """Lists the cells and the genes, which reads every column but the counts."""
    schema = table.rows.collect_schema()
    if not schema[table.count].is_numeric():
        raise PbframeError(f"Column {table.count!r} of {table.label} holds {schema[table.count]}. Cast it to numbers.")
    others = [name for name in schema if name not in (table.cell, table.gene, table.count)]
    annotation, measured = _not_about_cells(table, others)
    described = [table.cell, *(name for name in others if name not in (*annotation, *measured))]
    found = [_distinct_runs(piece.table, described) for piece in table.pieces]
    cells, identity = _cells(table, pl.concat(found, how="diagonal_relaxed"))
    genes = _genes(table, annotation)
    stretches = []
    row = free_name("row", identity)
    numbered = cells.select(identity).with_row_index(row)
    for piece, own in zip(table.pieces, found, strict=True):
        own = own.select(pl.col(name).cast(cells.schema[name]) for name in identity).unique()
        own = own.join(numbered, on=identity, nulls_equal=True)
        types = piece.table.collect_schema()
        cell, lookup = _cell_positions(own[table.cell], types[table.cell], own[row].to_numpy())
        gene = _gene_positions(table.gene, types[table.gene], genes["gene"])
        count = pl.col(table.count) if not types[table.count].is_decimal() else pl.col(table.count).cast(pl.Float64)
        stretches += [Stretch(entry_query(part, cell, gene, count), rows, lookup) for part, rows in piece.parts]
    cells = pl.DataFrame([tidy(column) for column in cells])
    notices = (f"Ignored the columns {listing(measured)}, which describe neither cells nor genes.",) if measured else ()
    matrix = Entries(stretches, genes.height)
    return Source(table.label, cells, table.cell, genes, matrix, table.paths, notices, open_ended=True)


def _distinct_runs(rows: pl.LazyFrame, names: Sequence[str]) -> pl.DataFrame:
    """A cell's rows usually lie together, and skipping repeats is far cheaper than hashing them."""
    names = [name for name in names if name in rows.collect_schema()]
    starts = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in names)
    return rows.select(names).filter(starts | pl.col(names[0]).is_null()).unique().collect()


def _not_about_cells(table: LongTable, others: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of the columns that vary within cells: the gene annotation, and further measurements such as log counts."""
    if not others:
        return [], []
    head = table.rows.select(table.cell, *others).head(_PROBED_ROWS).collect()
    cells = head[table.cell].n_unique()
    # Testing a column takes a pass over the table, which the first rows can usually spare.
    unsettled = [
        name
        for name in others
        if cells == head.height or name in table.partitions or head.n_unique([table.cell, name]) > cells
    ]
    varying = _varying_within(table.rows, table.cell, unsettled)
    by_gene = _varying_within(table.rows, table.gene, varying)
    numbers = [name for name in by_gene if head[name].dtype.is_numeric()]
    # Whole numbers may instead tell apart samples that share barcodes. Pairs of cell and gene would then repeat.
    doubtful = [name for name in numbers if head[name].dtype.is_integer() and not _MEASURE.search(name)]
    if doubtful and not _is_large_and_distinct(table):
        numbers = [name for name in numbers if name not in doubtful]
    return [name for name in varying if name not in by_gene], numbers


def _is_large_and_distinct(table: LongTable) -> bool:
    rows, pairs = table.rows.select(pl.len(), pl.struct(table.cell, table.gene).n_unique()).collect().row(0)
    return bool(rows == pairs > _PROBED_ROWS // 10)


def _varying_within(rows: pl.LazyFrame, key: str, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    differs = (pl.col(name).hash().min() != pl.col(name).hash().max() for name in names)
    found = rows.group_by(key).agg(*differs).collect()
    return [name for name in names if found[name].any()]


def _cells(table: LongTable, found: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The cell table, and the columns that identify a cell: barcodes may repeat from one partition to the next."""
    if not found.height or found[table.cell].has_nulls():
        raise PbframeError(f"{table.label} has no rows, or has rows with no {table.cell}. Give each count its cell.")
    identity = [table.cell, *(name for name in table.partitions if name in found.columns and name != table.cell)]
    cells = found.unique().sort(identity)
    repeated = cells.filter(cells[identity].is_duplicated())
    if repeated.height:
        name = repeated[table.cell][0]
        example = repeated.filter(repeated[table.cell] == name)
        raise PbframeError(
            f"In {table.label}, {listing(column.name for column in example if column.n_unique() > 1)} varies within "
            f"the {table.cell} {name!r}. If barcodes repeat across samples, add the sample to each barcode. "
            "If it is a gene id, name it with gene=. Otherwise leave that column out."
        )
    return cells, identity


def _genes(table: LongTable, annotation: Sequence[str]) -> pl.DataFrame:
    """An Enum declares its genes. Otherwise they are those that occur, in sorted order."""
    declared = table.rows.collect_schema()[table.gene]
    if isinstance(declared, pl.Enum) and not annotation:
        return pl.DataFrame({"gene": declared.categories})
    found = table.rows.select(table.gene, *annotation).unique().collect()
    if found[table.gene].has_nulls():
        raise PbframeError(f"{table.label} has rows with no {table.gene}. Give each count its gene.")
    described = pl.DataFrame([tidy(found[name]) for name in annotation])
    return gene_table(as_text(found[table.gene]), described).sort("gene")


def _cell_positions(cells: pl.Series, stored: pl.DataType, rows: np.ndarray) -> tuple[pl.Expr, np.ndarray]:
    """An expression for a small number that stands for each cell, and the row of the cell table for each number."""
    column = pl.col(cells.name)
    if not stored.is_integer():
        return column.cast(pl.String).cast(
            pl.Enum(cells.cast(stored).cast(pl.String)), strict=False
        ).to_physical(), rows
    ids = cells.cast(stored).to_numpy()
    if ids.min() < 0 or ids.max() > 16 * len(ids) + 2**20:
        return column.replace_strict(cells.cast(stored), pl.Series(np.arange(len(ids))), default=None), rows
    lookup = np.full(int(ids.max()) + 1, -1, np.int32)
    lookup[ids] = rows
    return column, lookup


def _gene_positions(name: str, stored: pl.DataType, genes: pl.Series) -> pl.Expr:
    column = pl.col(name)
    if isinstance(stored, pl.Enum) and stored.categories.equals(genes):
        return column.to_physical()
    if stored.is_numeric():
        return column.replace_strict(genes.cast(stored, strict=False), pl.Series(np.arange(len(genes))), default=None)
    return column.cast(pl.String).cast(pl.Enum(genes), strict=False).to_physical()
