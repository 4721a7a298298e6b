"""Open a table of any kind: a frame, parquet, a workbook or delimited text."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.files import existing, files_below, is_path, reading, suffix
from pbframe.io.frames import free_name, from_pandas_column, is_pandas, tidy
from pbframe.io.signatures import format_of
from pbframe.io.tables import excel
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import stray_word
from pbframe.io.tables.text import read_text

PANDAS_INDEX = "__index_level_0__"  # the column in which pandas stores an unnamed index

_PARQUET = (".parquet", ".pq")
_R_FILE = "an R object. Export it from R as h5ad, as a 10x folder or as a TSV file"
_CELL_LEVEL = "a matrix, not a table. Open cells with scan_cells"
_NO_TABLES = {
    **dict.fromkeys((".rds", ".rda", ".rdata", ".qs", ".h5seurat"), _R_FILE),
    **dict.fromkeys((".h5ad", ".h5", ".zarr", ".mtx", "hdf5"), _CELL_LEVEL),
    **dict.fromkeys(("zip", "zstd", ".tar", ".tgz"), "an archive. Unpack it first"),
}


@dataclass(frozen=True)
class TableOptions:
    """What a file cannot say about itself."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    sheet_keyword: str = "sheet"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise PbframeError(f'decimal must be "." or ",", not {self.decimal!r}.')


def is_parquet(path: Path) -> bool:
    return bool(parquet_files(path)) if path.is_dir() else suffix(path) in _PARQUET or format_of(path) == "parquet"


def parquet_files(path: Path) -> list[Path]:
    """As for other readers, names that start with a dot or an underscore are no data."""
    if not path.is_dir():
        return [path]
    files = [
        file for file in files_below(path) if not any(p.startswith((".", "_")) for p in file.relative_to(path).parts)
    ]
    found = [
        file for file in files if file.suffix.lower() in _PARQUET or (not file.suffix and format_of(file) == "parquet")
    ]
    holding = {folder for file in found for folder in file.parents}
    for folder in holding:
        if folder.is_relative_to(path) and (bare := [one for one in folder.glob("*=*/") if one not in holding]):
            raise PbframeError(f"The partition {bare[0]} holds no parquet file. Restore its files, or remove it.")
    return found


def partition(folder: Path, file: Path) -> dict[str, str | None]:
    """The values that the `name=value` folders above a file give to all its rows."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def scan_parquet_file(path: Path, file: Path) -> pl.LazyFrame:
    """Partition values are text, since polars would read the id 001 as a number."""
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    stored = scan.collect_schema()
    if unsure := [name for name, dtype in stored.items() if dtype == pl.Categorical]:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(file) as opened:
            ordered = [name for name in unsure if getattr(opened.schema_arrow.field(name).type, "ordered", False)]
            scan = scan.cast(_declared_orders(opened.read(ordered)))
    values = partition(path, file).items()
    return scan.with_columns(pl.lit(value, pl.String).alias(name) for name, value in values if name not in stored)


def _declared_orders(table: Any) -> dict[Any, pl.Enum]:
    """The type of each ordered column of an Arrow table. polars drops the order that pandas stored."""
    return {
        field.name: pl.Enum(column.unify_dictionaries().chunk(0).dictionary.to_pylist())
        for field, column in zip(table.schema, table.columns, strict=True)
        if getattr(field.type, "ordered", False) and column.num_chunks and "string" in str(field.type.value_type)
    }


def read_feather(path: Path) -> pl.DataFrame:
    from pyarrow.feather import read_table

    table = read_table(path, memory_map=False)
    return pl.DataFrame(table).cast(_declared_orders(table))


def scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.concat([scan_parquet_file(path, file) for file in parquet_files(path)], how="diagonal_relaxed")


def open_table(source: Any, role: str, options: TableOptions, most_rows: int | None = None) -> Table:
    """`role` names the table in messages when it has no file name."""
    if is_path(source):
        return _open_file(existing(source), options, most_rows)
    with reading(role, "Check the frame."):
        if is_pandas(source):
            return from_pandas(source, role)
        if isinstance(source, pl.LazyFrame | pl.DataFrame):
            frame = source.collect() if isinstance(source, pl.LazyFrame) else source
            return Table.of(role, frame)
    raise PbframeError(f"Expected a path, a polars frame or a pandas frame as {role}, not {type(source).__name__}.")


def _open_file(path: Path, options: TableOptions, most_rows: int | None) -> Table:
    if is_parquet(path):
        with reading(path):
            frame = scan_parquet(path).slice(0, most_rows).collect()
        return index_first(Table.of(path.name, frame))
    content = format_of(path)
    if content == "feather":
        with reading(path):
            return index_first(Table.of(path.name, read_feather(path)))
    if suffix(path) in excel.SUFFIXES and content in ("zip", "xls"):
        return excel.read_sheet(path, options.sheet, options.decimal, options.sheet_keyword)
    if content == "xls":
        raise PbframeError(f"Cannot read {path}: it is not of the format that its name says. Correct the name.")
    if what := _NO_TABLES.get(suffix(path)) or _NO_TABLES.get(content or ""):
        raise PbframeError(f"{path} is {what}.")
    if path.is_dir():
        raise PbframeError(f"{path} is a folder without parquet files. Give a file, or a list of files.")
    return read_text(path, options.encoding, options.decimal, most_rows)


def index_first(table: Table) -> Table:
    """pandas stores an unnamed index last. It is no data where it only numbers the rows."""
    if table.names[-1:] != [PANDAS_INDEX]:
        return table
    *columns, index = table.columns
    if index.dtype.is_integer() and not all(column.dtype.is_numeric() for column in columns):
        return Table(table.label, table.names[:-1], columns)
    return Table(table.label, ["", *table.names[:-1]], [index, *columns])


def as_metadata(table: Table, keys: Collection[str] = (), row_names: str = "row_name") -> pl.DataFrame:
    """Typed columns. An unnamed first column is called `row_names`, if that is free."""
    table = with_row_names(table, row_names)
    return pl.DataFrame([tidy(table.value(at, key=name in keys)) for at, name in enumerate(table.names)])


def with_row_names(table: Table, row_names: str) -> Table:
    table.require_distinct_names()
    for name in table.names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise PbframeError(f"polars would take the column {name!r} of {table.label} for a pattern. Rename it.")
    spare = free_name("row_name", table.names) if row_names in table.names else row_names
    return replace(table, names=[name or spare for name in table.names])


def stray_text(table: Table, frame: pl.DataFrame) -> list[str]:
    """Notices of columns that one mistyped number has turned into text, and so into a factor."""
    return [
        f"Column {column.name!r} of {table.label} is text, because {word!r} is no number."
        for column in (frame.get_columns()[1:] if table.notation else ())
        if (word := stray_word(column)) is not None
    ]


def from_pandas(frame: Any, label: str) -> Table:
    """The index comes first, unless it only numbers the rows."""
    named = [(str(name), from_pandas_column(column)) for name, column in frame.items()]
    index = frame.index
    has_text = any(not column.dtype.is_numeric() for _, column in named)
    numbering = (
        index.names == [None] and index.dtype.kind in "iu" and (has_text or type(index).__name__ == "RangeIndex")
    )
    if not numbering:
        levels = [(level, name) for level, name in enumerate(index.names) if name is None or name not in frame.columns]
        named[:0] = [
            ("" if name is None else str(name), from_pandas_column(index.get_level_values(at))) for at, name in levels
        ]
    return Table(label, [name for name, _ in named], [column for _, column in named])
