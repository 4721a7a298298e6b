"""One table of the cells of all sources, and metadata joined to it by barcode."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.blocks import Source
from pbframe.io.frames import as_text, free_name
from pbframe.io.tables.joins import Joined, Lookup, join


def stack_cells(sources: Mapping[str, Source]) -> tuple[pl.DataFrame, list[str]]:
    """Every cell gets a `source` and a `barcode`."""
    tables, notices = [], []
    for name, source in sources.items():
        cells = source.cells
        if "barcode" not in cells.columns:
            cells = cells.hstack([as_text(cells[source.barcode]).alias("barcode")])
        if "source" in cells.columns:
            moved = free_name("source", cells.columns)
            notices.append(f"source names the file of each cell. The column source in the files is now {moved}.")
            cells = cells.rename({"source": moved})
        tables.append(cells.select(pl.lit(name).alias("source"), pl.all()))
    for column in dict.fromkeys(name for table in tables for name in table.columns):
        if lacking := [name for name, table in zip(sources, tables, strict=True) if column not in table.columns]:
            notices.append(f"Column {column!r} is missing for the cells of {listing(lacking)}.")
        types = {table.schema[column] for table in tables if column in table.columns and table[column].count()}
        if len(types) > 1 and not all(dtype.is_numeric() for dtype in types):
            notices.append(f"Column {column!r} has different types or levels in the sources, and was read as text.")
            tables = [t.with_columns(as_text(t[column])) if column in t.columns else t for t in tables]
        elif types:
            tables = [t.drop(column) if column in t.columns and not t[column].count() else t for t in tables]
    return pl.concat(tables, how="diagonal_relaxed"), notices


def metadata_keys(cells: pl.DataFrame, barcode: str, lookup: Lookup, several: bool) -> dict[str, str]:
    """Find the columns of a metadata table that hold the barcodes and, for several sources, their names."""
    ours = ["source", "barcode"] if several else [barcode]
    pairs = {}
    for name in ours:
        column = name if name in lookup.frame.columns else _column_holding(cells[name], lookup.frame)
        if column is not None:
            pairs[name] = column
    by_source = "source" in pairs and lookup.frame[pairs["source"]].is_unique().all()
    if ours[-1] not in pairs and not by_source:  # let the join show examples of both sides
        pairs[ours[-1]] = next((name for name in lookup.frame.columns if name not in pairs.values()), ours[-1])
    return pairs


def _column_holding(values: pl.Series, table: pl.DataFrame) -> str | None:
    """The column that has most of these values. Small numbers occur anywhere, so for them only the first counts."""
    wanted = as_text(values.unique())
    numeric = not wanted.cast(pl.Float64, strict=False).has_nulls()
    columns = table.get_columns()[:1] if numeric else [c for c in table if c.dtype in (pl.String, pl.Enum)]
    shared = {column.name: int(wanted.is_in(as_text(column).implode()).sum()) for column in columns}
    best = max(shared, key=shared.__getitem__, default=None)
    return best if best is not None and shared[best] else None


def join_cells(cells: pl.DataFrame, lookup: Lookup, pairs: Mapping[str, str], barcodes: set[str]) -> Joined:
    """`barcodes` are the columns that name a cell within its source."""
    joined = join(cells, lookup, pairs, "cell")
    if not barcodes & set(pairs):
        return joined
    keys = cells[list(pairs)].filter(joined.matched)
    shared = keys.filter(keys.is_duplicated())
    if shared.height:
        raise PbframeError(
            f"Joining {lookup.label} by {listing(pairs)} is ambiguous: {counted(shared.height, 'cell')} share one "
            f"with another cell, such as {shared.row(0)[-1]!r}. Give the table a column, such as source, that says "
            "which sample each barcode is from, and join on both."
        )
    if "source" not in cells.columns or cells["source"].n_unique() == 1:
        return joined
    rates = (
        cells.select("source", hit=joined.matched).group_by("source", maintain_order=True).agg(pl.len(), pl.sum("hit"))
    )
    told = "; ".join(f"{name} {hits:,} of {total:,} ({hits / total:.0%})" for name, total, hits in rates.iter_rows())
    return Joined(joined.frame, joined.matched, (*joined.notices, f"Cells with a row in {lookup.label}: {told}."))


def with_uncounted_cells(source: Source, name: str, lookup: Lookup, pairs: Mapping[str, str]) -> Source:
    """In a long table an absent row is a zero, so a cell that only the metadata lists is a cell of zeros."""
    column = pairs.get("barcode" if "source" in pairs else source.barcode)
    if not source.open_ended or column is None:
        return source
    barcodes = source.cells[source.barcode]
    theirs = lookup.key_for(barcodes, column)
    ours = lookup.names(pairs["source"]) == name if "source" in pairs else theirs.is_not_null()
    known = theirs.is_in(as_text(barcodes).implode())
    extra = (ours & ~known).fill_null(False)
    if not extra.any() or not (ours & known).any():
        return source
    shared = [other for other in lookup.frame if other.name in source.cells.columns and other.name != source.barcode]
    names = theirs if barcodes.dtype in (pl.String, pl.Enum) else lookup.frame[column]
    added = pl.DataFrame([names.alias(source.barcode), *shared]).filter(extra)
    unlike = [key for key, dtype in added.schema.items() if dtype != source.cells.schema[key]]
    enums = pl.selectors.by_name(unlike) & pl.selectors.enum()
    both = [table.with_columns(enums.cast(pl.String)) for table in (source.cells, added)]
    notice = (
        f"No row of {source.label} mentions {counted(added.height, 'cell')} of {lookup.label}, taken as cells of "
        f"zeros: {listing(theirs.filter(extra), 3)}. If they are no part of the data, remove them from the metadata."
    )
    return replace(source, cells=pl.concat(both, how="diagonal_relaxed"), notices=(*source.notices, notice))
