"""Group the rows of a table by their keys, and find the columns that are constant within each group."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, unknown
from pbframe.io.frames import as_text, free_name
from pbframe.io.missing import are_missing

Keys = str | Sequence[str] | None

EXAMPLES = 3


def key_names(keys: Keys, argument: str) -> tuple[str, ...]:
    names = () if keys is None else (keys,) if isinstance(keys, str) else keys
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise PbframeError(f"{argument} takes a column's name or a list of names, not {keys!r}.")
    return tuple(names)


def labels(keys: pl.DataFrame) -> list[str]:
    return [" / ".join("(missing)" if value is None else str(value) for value in row) for row in keys.iter_rows()]


def key_columns(frame: pl.DataFrame, sample: Sequence[str], by: Sequence[str], table: str) -> pl.DataFrame:
    """The keys of each row, with the usual spellings of a missing value made null."""
    names = [*sample, *by]
    if not sample:
        raise PbframeError('sample names no column. Name the one that tells the samples apart: sample="donor".')
    columns = []
    for name in names:
        if name not in frame.columns:
            raise unknown("column", name, frame.columns, table)
        if names.count(name) > 1:
            raise PbframeError(f"{name!r} is given twice in sample and by. Give each column once.")
        column = frame[name]
        missing = are_missing(as_text(column)) if not column.dtype.is_numeric() else None
        columns.append(
            column if missing is None or not missing.any() else column.clone().scatter(missing.arg_true(), None)
        )
    return pl.DataFrame(columns)


def group(keys: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The distinct rows in sorted order, and the number among them of each row."""
    distinct = keys.unique().sort(pl.all(), nulls_last=True)
    number = free_name("number", keys.columns)
    numbered = distinct.with_row_index(number)
    found = keys.join(numbered, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
    return distinct, found[number].to_numpy().astype(np.int32)


def renumber(codes: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Number the kept groups from zero. The others, and what was -1 before, are -1."""
    return np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1).astype(np.int32)[codes]


def first_rows(codes: np.ndarray, groups: int) -> np.ndarray:
    first = np.full(groups, len(codes))
    members = np.flatnonzero(codes >= 0)
    np.minimum.at(first, codes[members], members)
    return first


def carry(
    columns: Iterable[pl.Series], codes: np.ndarray, keys: pl.DataFrame
) -> tuple[list[pl.Series], dict[str, list[str]]]:
    """The columns that are constant in every group, and for each other one some groups in which it varies."""
    first, members = first_rows(codes, keys.height), np.flatnonzero(codes >= 0)
    ours, leaders = pl.Series(members), pl.Series(first[codes[members]])
    constant, varying = [], {}
    for column in columns:
        if column.dtype == pl.Object:
            continue
        differs = column.gather(ours).ne_missing(column.gather(leaders)).to_numpy()
        if differs.any():
            varying[column.name] = labels(keys[np.flatnonzero(np.bincount(codes[members[differs]]))[:EXAMPLES]])
        else:
            constant.append(column.gather(first))
    return constant, varying
