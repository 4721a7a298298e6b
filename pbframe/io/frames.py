"""Bring pandas frames, and the column types of every source, to one polars form."""

import sys
from typing import Any

import numpy as np
import polars as pl

from pbframe.io.grid import Table, as_text

# Arithmetic in these wraps without a word: an Int8 age of 100, squared, is 16.
_NARROW_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)


def is_pandas(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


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


def from_pandas_column(column: Any) -> pl.Series:
    if column.dtype.name == "category":
        values = column.array
        return categorical(values.codes, from_pandas_column(values.categories), ordered=values.ordered)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return from_array(column.to_numpy())
    values = column.to_numpy(dtype=object, na_value=None).tolist()
    kinds = {type(value.item() if isinstance(value, np.generic) else value) for value in values} - {type(None)}
    if kinds == {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    if len(kinds) == 1 and (series := pl.Series(values, strict=False)).dtype != pl.Object:
        return series
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def from_array(values: np.ndarray) -> pl.Series:
    """A column from an array of numbers, bytes or text."""
    if values.dtype.kind in "OSUT":
        return pl.Series(values.tolist(), strict=False).cast(pl.String)
    return pl.Series(values.astype(np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")))


def categorical(codes: np.ndarray, categories: pl.Series, *, ordered: bool) -> pl.Series:
    """Text, or an Enum where the source declares an order. A negative code is missing."""
    if categories.dtype != pl.Boolean:
        categories = as_text(categories)
        categories = categories.cast(pl.Enum(categories)) if ordered else categories
    positions = pl.Series(codes.astype(np.int64))
    return categories.gather(positions.set(positions < 0, None))


def tidy(column: pl.Series) -> pl.Series:
    """Text is String unless its levels have a declared order, and missing is null."""
    dtype = column.dtype
    if dtype in (pl.Categorical, pl.Null):
        return column.cast(pl.String)
    if dtype in _NARROW_INTEGERS:
        return column.cast(pl.Int64)
    if dtype.is_decimal():
        return column.cast(pl.Float64)
    return column.fill_nan(None) if dtype.is_float() else column


def free_name(name: str, taken: Any) -> str:
    """The name itself, or else the first variant of it that is not taken."""
    while name in taken:
        name += "_original"
    return name
