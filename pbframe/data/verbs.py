"""Apply the user's polars expressions, with failures and misspelt levels explained."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.files import first_line
from pbframe.io.frames import tidy
from pbframe.io.tables.numbers import stray_word

_COMPARISON = re.compile(r"\) [=!]=v? \(|[._]is_in\(")


@contextmanager
def explained(verb: str, frame: pl.DataFrame, table: str, expressions: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError, OverflowError) as error:
        missing = re.search(r'"(.*?)"', str(error)) if isinstance(error, pl.exceptions.ColumnNotFoundError) else None
        if missing:
            raise unknown("column", missing[1], frame.columns, table) from error
        for name in _columns_used(expressions):
            if name in frame.columns and (word := stray_word(frame[name])) is not None:
                raise PbframeError(
                    f"{verb} failed on {table}: column {name!r} is text, because {word!r} is no number. "
                    f"Correct that value, or leave it empty if it is missing. The failure: {first_line(error)}"
                ) from error
        types = listing((f"{name} ({dtype.base_type()})" for name, dtype in frame.schema.items()), 20)
        raise PbframeError(
            f"{verb} failed on {table}: {first_line(error).rstrip('.')}. Its columns: {types}."
        ) from error


def _columns_used(expressions: Iterable[Any]) -> list[str]:
    return [name for item in expressions if isinstance(item, pl.Expr) for name in item.meta.root_names()]


def flatten(arguments: Iterable[Any]) -> list[Any]:
    """polars takes expressions one by one, or in lists and generators."""
    return [one for item in arguments for one in (item if isinstance(item, list | tuple | Iterator) else [item])]


def keep_mask(
    frame: pl.DataFrame, predicates: Iterable[Any], equals: Mapping[str, Any], table: str, *, strict: bool = True
) -> tuple[pl.Series, list[str]]:
    """Which rows pass (null where a value is missing), and notices. Keeping none is an error."""
    tests = flatten(predicates)
    with explained("filter", frame, table, tests):
        tests += [pl.col(name) == value for name, value in equals.items()]
        for test in tests:
            if not isinstance(test, pl.Expr | pl.Series) and not (isinstance(test, str) and test in frame.columns):
                raise PbframeError(f'A filter is a polars expression, such as pl.col("age") > 30, not {test!r}.')
        notices = check_levels(frame, tests, table, strict=strict)
        results = [frame.with_columns(passes=test)["passes"] for test in tests]
        if not results or any(result.dtype != pl.Boolean for result in results):
            raise PbframeError(f"A filter on {table} must be true or false in each row. Compare the column to a value.")
        mask = pl.select(pl.all_horizontal(results)).to_series()
    if not mask.any():
        check_levels(frame, tests, table, strict=True, any_absence=True)
        raise PbframeError(f"No row of {table} passes the filter {listing(tests)}. Loosen it.")
    if mask.has_nulls():
        notices.append(f"A filter left out {mask.null_count():,} rows of {table} that lack the value which it tests.")
    return mask.fill_null(False), notices


def add_columns(
    frame: pl.DataFrame, expressions: Iterable[Any], named: Mapping[str, Any], table: str
) -> tuple[pl.DataFrame, list[str]]:
    expressions = flatten(expressions)
    with explained("with_columns", frame, table, [*expressions, *named.values()]):
        notices = check_levels(frame, [*expressions, *named.values()], table)
        return pl.DataFrame([tidy(column) for column in frame.with_columns(*expressions, **named)]), notices


def check_levels(
    frame: pl.DataFrame, expressions: Iterable[Any], table: str, *, strict: bool = True, any_absence: bool = False
) -> list[str]:
    """Refuse a comparison with a level that is nearly one of the column's, and announce other absent levels."""
    notices = []
    for name, wanted in (pair for item in expressions if isinstance(item, pl.Expr) for pair in _comparisons(item)):
        dtype = frame.schema.get(name)
        if dtype == pl.Boolean:  # no Boolean equals text, so doublet != "True" would keep every row
            raise PbframeError(f"{name} is true or false, not text. Compare it without quotes.")
        if dtype != pl.String and not isinstance(dtype, pl.Enum):
            continue
        levels = dtype.categories if isinstance(dtype, pl.Enum) else frame[name].drop_nulls().unique()
        absent = wanted.filter(~wanted.is_in(levels.implode())).to_list()
        for level in absent[:5] if strict else ():
            if any_absence or _is_misspelt(level, levels):
                raise unknown("value", level, levels.sort().head(100_000), f"column {name!r} of {table}")
        if absent:
            notices.append(f"Column {name!r} of {table} never holds {listing(map(repr, absent))}.")
    return notices


def _is_misspelt(level: str, levels: pl.Series) -> bool:
    """donor13 beside donor12 is another donor, not a slip."""
    if len(levels) > 10_000:
        return False
    alike = [other.casefold() for other in levels if re.sub(r"\d", "", other) != re.sub(r"\d", "", level)]
    return bool(get_close_matches(level.casefold(), alike, n=1, cutoff=0.75))


def _comparisons(expression: pl.Expr) -> Iterator[tuple[str, pl.Series]]:
    """Each column that is tested for equality with constant text, and that text."""
    pending = [expression]
    while pending:
        node = pending.pop()
        inputs = node.meta.pop()
        pending += inputs
        columns = [item for item in inputs if item.meta.is_column()]
        constants = [item for item in inputs if item.meta.is_literal(allow_aliasing=True)]
        if len(inputs) == 2 and len(columns) == len(constants) == 1 and _COMPARISON.search(str(node)):
            values = pl.select(constants[0]).to_series()
            values = values.explode() if values.dtype == pl.List else values
            if values.dtype == pl.String:
                yield columns[0].meta.output_name(), values.drop_nulls()
