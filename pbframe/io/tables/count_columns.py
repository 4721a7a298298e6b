"""The columns of a table that hold counts, as one checked array."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.counts import LARGEST_COUNT, are_counts, not_a_count, require_room
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import as_words, plain_numbers
from pbframe.tasks import ordered_map

_PARSED_AT_ONCE, _COPIED_AT_ONCE = 2**18, 2**20


def stack_counts(table: Table, fractional: bool, place: Callable[[int, int], str]) -> np.ndarray:
    """One row for each column of the table. `place(column, row)` says in the user's terms where a value is."""
    shape = len(table.columns), table.height
    require_room(*shape)
    values = _parse_in_parts(table, place) if table.notation else _copy(table)
    # Seen as unsigned, a negative number is huge, so one pass checks both ends.
    if values.size and (values.dtype != np.int64 or values.view(np.uint64).max() > LARGEST_COUNT):
        valid = are_counts(values, fractional)
        if not valid.all():
            at = divmod(int(valid.argmin()), shape[1])
            raise not_a_count(float(values[at]), f"{place(*at)} in {table.label}")
    return values.astype(np.float64 if fractional else np.int64, copy=False)


def _copy(table: Table) -> np.ndarray:
    dtypes = [column.dtype for column in table.columns]
    kinds = set(dtypes)
    for dtype in kinds:
        if not (dtype.is_numeric() or dtype == pl.Null):
            name = table.names[dtypes.index(dtype)]
            raise PbframeError(f"Column {name!r} of {table.label} holds {dtype}. Cast counts to numbers.")
    native = all(dtype.is_float() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)) for dtype in kinds)
    whole = native and all(dtype.is_integer() for dtype in kinds) and not any(map(pl.Series.has_nulls, table.columns))
    values = np.empty((len(dtypes), table.height), np.int64 if whole else np.float64)
    step = 1 + _COPIED_AT_ONCE // max(table.height, 1)

    def copy(first: int) -> None:
        for row, column in zip(values[first:], table.columns[first : first + step], strict=False):
            row[:] = (column if native else column.cast(pl.Float64)).to_numpy()

    deque(ordered_map(copy, range(0, len(dtypes), step)), 0)
    return values


def _parse_in_parts(table: Table, place: Callable[[int, int], str]) -> np.ndarray:
    width = len(table.columns)
    step = 1 + _PARSED_AT_ONCE // max(table.height, 1)

    def parse(first: int) -> np.ndarray:
        part = table.pick(list(range(first, min(first + step, width))))
        numbers = _parse(part, lambda column, row: place(first + column, row))
        return numbers.to_numpy().reshape(len(part.columns), table.height)

    return np.concatenate(list(ordered_map(parse, range(0, width, step))))


def _parse(table: Table, place: Callable[[int, int], str]) -> pl.Series:
    assert table.notation
    text = pl.concat([column.alias("") for column in table.columns])
    values = text.cast(pl.Int64, strict=False)
    if not values.has_nulls():
        return values
    rest = values.is_null().arg_true()
    words = as_words(text.gather(rest))
    # Among counts, 1.000 is as likely a thousand as one.
    plain = plain_numbers(words, replace(table.notation, point_is_usual=False), table.label)
    numbers = plain.cast(pl.Float64, strict=False)
    strange = (numbers.is_null() & words.is_not_null()).arg_true()
    if len(strange):
        where = place(*divmod(rest[strange[0]], table.height))
        raise PbframeError(f"Not counts: {where} in {table.label} holds {words[strange[0]]!r}. Correct or remove it.")
    return values.cast(pl.Float64).scatter(rest, numbers)
