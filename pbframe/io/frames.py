"""Bring pandas frames, and the column types of every source, to one polars form."""

import sys
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError

# Arithmetic in these wraps without a word: an Int8 age of 100, squared, is 16.
_NARROW_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)


def is_pandas(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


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
    if dtype == pl.UInt64:
        return column.cast(pl.Int128 if (column >= 2**63).any() else pl.Int64)
    if dtype.is_decimal():
        return column.cast(pl.Float64)
    if dtype.is_float() and dtype != pl.Float64:  # by its digits, so that 0.1 still equals 0.1
        column = column.cast(pl.String).cast(pl.Float64)
    return column.fill_nan(None) if dtype.is_float() else column


def free_name(name: str, taken: Any) -> str:
    """The name itself, or else the first variant of it that is not taken."""
    while name in taken:
        name += "_original"
    return name


def as_text(column: pl.Series) -> pl.Series:
    """Names in one spelling, so that 7, 7.0 and "7" match."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise PbframeError(f"Column {column.name!r} holds {column.dtype} values, which cannot be names. Use text.")
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text
