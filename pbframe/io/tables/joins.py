"""A left, many-to-one join that accounts for every key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.io.files import existing, is_path
from pbframe.io.frames import as_text
from pbframe.io.keys import key_names, labels
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import as_words
from pbframe.io.tables.opening import TableOptions, as_metadata, open_table, stray_text, with_row_names

JoinKeys = str | Sequence[str] | Mapping[str, str]

ROW_NUMBER = "row_number"


@dataclass(frozen=True)
class Lookup:
    """The table on the right of a join."""

    frame: pl.DataFrame
    label: str
    notices: tuple[str, ...] = ()
    paths: tuple[Path, ...] = ()
    table: Table | None = None  # as it was read

    def names(self, column: str) -> pl.Series:
        """A column as it was written, where 1.10 is not yet 1.1."""
        if self.table and self.table.notation:
            return as_words(self.table.columns[self.table.names.index(column)]).alias(column)
        return as_text(self.frame[column])

    def key_for(self, ours: pl.Series, column: str) -> pl.Series:
        """Text is compared with what was written, and a number with what it means."""
        if column not in self.frame.columns:
            raise unknown("column", column, self.frame.columns, self.label)
        return self.names(column) if ours.dtype in (pl.String, pl.Enum) else as_text(self.frame[column])


@dataclass(frozen=True)
class Joined:
    """The outcome of a join."""

    frame: pl.DataFrame
    matched: pl.Series  # for each row on the left
    notices: tuple[str, ...]


def key_pairs(on: JoinKeys) -> dict[str, str]:
    """Each key's name on the left, and its name on the right."""
    pairs = dict(on) if isinstance(on, Mapping) else {name: name for name in key_names(on, "on")}
    if not pairs:
        raise PbframeError('A join needs a key. Name the column that both tables have, such as on="donor".')
    return pairs


def read_lookup(source: Any, role: str, options: TableOptions, keys: Sequence[str], row_names: str) -> Lookup:
    """An unnamed first column, such as R's row names or a pandas index, is called `row_names`."""
    table = open_table(source, role, options)
    if not table.height:
        raise PbframeError(f"{table.label} has no rows below its header, {listing(table.names)}. Check the table.")
    if len(table.names) > 1 and not table.names[0] and _numbers_rows(table.text(0)):
        table, row_names = table.pick([*range(1, len(table.names)), 0]), ROW_NUMBER
    table = with_row_names(table, row_names)
    frame = as_metadata(table, keys)
    paths = (existing(source),) if is_path(source) else ()
    return Lookup(frame, table.label, tuple(stray_text(table, frame)), paths, table)


def _numbers_rows(names: pl.Series) -> bool:
    return any(names.equals(pl.int_range(start, start + len(names), eager=True).cast(pl.String)) for start in (0, 1))


def read_joined(source: Any, on: JoinKeys, options: TableOptions) -> tuple[Lookup, dict[str, str]]:
    """The table and keys of a `join` verb."""
    pairs = key_pairs(on)
    keys = list(pairs.values())
    return read_lookup(source, "the joined table", options, keys, keys[-1]), pairs


def join(left: pl.DataFrame, lookup: Lookup, pairs: Mapping[str, str], noun: str) -> Joined:
    """`noun` is what a row on the left is: a cell or a sample."""
    ours, theirs = matching_keys(left, lookup, pairs, noun)
    require_distinct(theirs.drop_nulls(), list(pairs.values()), lookup.label)
    rows = ours.join(theirs.with_row_index("row"), on=ours.columns, how="left", maintain_order="left")["row"]
    matched = rows.is_not_null()
    if not matched.any():
        raise PbframeError(
            f"No {noun} matches a row of {lookup.label} on {listing(pairs)}: the {noun}s have {_examples(ours)}, "
            f"and the table has {_examples(theirs)}. Spell the keys alike."
        )
    added = [column.gather(rows) for column in lookup.frame if column.name not in pairs.values()]
    for column in added:
        if column.name in left.columns:
            _require_agreement(left[column.name].filter(matched), column.filter(matched), lookup.label)
    notices = list(lookup.notices)
    if not matched.all():
        lacking = ours.filter(~matched)
        notices.append(f"{lookup.label} has no row for {counted(lacking.height, noun)}: {_examples(lacking)}.")
    unused = theirs.filter(np.bincount(rows.drop_nulls().to_numpy(), minlength=theirs.height) == 0)
    if unused.height:
        notices.append(f"No {noun} matches {counted(unused.height, 'row')} of {lookup.label}: {_examples(unused)}.")
    return Joined(left.hstack([column for column in added if column.name not in left.columns]), matched, tuple(notices))


def require_distinct(keys: pl.DataFrame, names: Sequence[str], label: str) -> None:
    repeated = keys.filter(keys.is_duplicated())
    if repeated.height:
        raise PbframeError(
            f"{label} has more than one row for {listing(names)} = {_examples(repeated)}. "
            "Keep one row for each, or add the column that tells them apart to the key."
        )


def matching_keys(
    left: pl.DataFrame, lookup: Lookup, pairs: Mapping[str, str], noun: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The keys of both sides as text, under the same names."""
    for name in pairs:
        if name not in left.columns:
            raise unknown("column", name, left.columns, f"the {noun} table")
    ours = {f"key {name}": as_text(left[name]) for name in pairs}
    theirs = {f"key {name}": lookup.key_for(left[name], column) for name, column in pairs.items()}
    return pl.DataFrame(ours), pl.DataFrame(theirs)


def _examples(keys: pl.DataFrame) -> str:
    distinct = keys.unique(maintain_order=True)
    shown = ", ".join(map(repr, labels(distinct.head(5))))
    return shown if distinct.height <= 5 else f"{shown} and {distinct.height - 5:,} more"


def _require_agreement(ours: pl.Series, theirs: pl.Series, label: str) -> None:
    differs = as_text(ours).ne_missing(as_text(theirs)).arg_true()
    if len(differs):
        raise PbframeError(
            f"Column {ours.name!r} is in both tables, and they disagree: {ours[differs[0]]!r} against "
            f"{theirs[differs[0]]!r} in {label}. Rename or remove one of the two."
        )
