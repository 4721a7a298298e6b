"""Match the names in a counts table to the rows of a sample table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PureWindowsPath

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.keys import carry, first_rows, group
from pbframe.io.tables.altered_names import altered_rows
from pbframe.io.tables.joins import ROW_NUMBER, Lookup, require_distinct

# featureCounts names its columns by path, and a list of files has only file names. Both slashes part a Windows path.
_SPELLINGS: list[Callable[[str], str]] = [
    str,
    lambda name: PureWindowsPath(name).name,
    lambda name: PureWindowsPath(name).stem,
    lambda name: PureWindowsPath(name).name.split(".")[0],
]
_MOST_NAMES, _MOST_COLUMNS = 20, 10  # for each row of the sample table, since more are genes; and of its columns
_LANE = re.compile(r"(?i)fastq|lane|flow.?cell|file|path|bam|(^|[^a-z])(run|fq[12]?|r[12]|read.?[12]|unit)($|[^a-z])")
_CASES: list[Callable[[str], str]] = [str, str.casefold]


@dataclass(frozen=True)
class Match:
    """Which column of the sample table holds the counts' names, and in which rows."""

    column: str  # of the sample table
    rows: list[int | None]  # for each name, its row in the sample table
    rivals: Sequence[str] = ()  # columns that hold as many of the names, in other rows
    altered: bool = False  # whether the names match only once what a program did to them is undone

    @property
    def found(self) -> int:
        return sum(row is not None for row in self.rows)


def best_match(samples: Lookup, *namings: Sequence[str]) -> Match:
    """Try the names as they are, then as paths, then in any letter case. Each naming lists the same samples."""
    best = Match(samples.frame.columns[0], [None] * len(namings[0]))
    # One of the names may be that of the gene column.
    enough = max(min(len(namings[0]) - 1, samples.frame.height), 1)
    for case, spelling, naming in product(_CASES, _SPELLINGS, namings):
        names = [case(spelling(name)) for name in naming]
        if len(set(names)) == len(set(naming)):
            best = max(best, _best_column(samples, names, case), key=lambda match: match.found)
        if best.found >= enough:
            break
    if (
        best.found < min(len(namings[0]), samples.frame.height)
        and len(namings[0]) <= _MOST_NAMES * samples.frame.height
    ):
        for column, naming in product(samples.frame[:, :_MOST_COLUMNS], namings):
            if column.name == samples.frame.columns[0] or column.dtype == pl.String:
                rows = altered_rows(naming, samples.names(column.name).to_list())
                best = max(best, Match(column.name, rows, altered=True), key=lambda match: match.found)
    return best


def _best_column(samples: Lookup, names: Sequence[str], case: Callable[[str], str]) -> Match:
    """The first column if it holds most of the names, else whichever holds more."""
    matches = []
    for column, dtype in samples.frame.schema.items():
        theirs = [] if dtype.is_nested() or dtype == pl.Object else samples.names(column).to_list()
        row_of = {case(name): row for row, name in enumerate(theirs) if name is not None}
        merged = len(row_of) < len(set(theirs) - {None})
        matches.append(Match(column, [None if merged else row_of.get(name) for name in names]))
        if 2 * matches[0].found > min(len(names), len(theirs)) and ROW_NUMBER not in samples.frame.columns:
            return matches[0]
    best = max(matches, key=lambda match: match.found)
    return replace(
        best, rivals=[match.column for match in matches if match.found == best.found and match.rows != best.rows]
    )


def without_lanes(samples: Lookup, *keys: str) -> tuple[Lookup, dict[str, list[str]]]:
    """One row for each sample of a sheet that has one for each lane, and the columns that differ between lanes."""
    names = pl.DataFrame([samples.names(key) for key in keys])
    if not names.is_duplicated().any() or any(name.has_nulls() for name in names):
        return samples, {}
    distinct, codes = group(names)
    _, varying = carry(samples.frame.drop(keys), codes, distinct)
    if not any(map(_LANE.search, varying)):
        return samples, {}
    rows = np.sort(first_rows(codes, distinct.height))
    notice = f"{samples.label} has a row for each lane, so {listing(varying)} could not describe whole samples."
    table = samples.table and replace(samples.table, columns=[column.gather(rows) for column in samples.table.columns])
    return replace(
        samples, frame=samples.frame[rows].drop(varying), table=table, notices=(*samples.notices, notice)
    ), varying


def audit_match(match: Match, names: Sequence[str], samples: Lookup, label: str) -> AuditTrail:
    """Extra names on one side are left out and announced. On both sides, they are more likely misspelt."""
    theirs = samples.names(match.column)
    if theirs.n_unique() < len(theirs) and match.found:
        require_distinct(theirs.drop_nulls().to_frame(), [match.column], samples.label)
    if match.rivals and match.column.casefold() != "sample":
        raise PbframeError(
            f"The columns {listing([match.column, *match.rivals])} of {samples.label} all hold the names in {label}, "
            "in different orders. Call the right one sample, and put it first."
        )
    undescribed = [name for name, row in zip(names, match.rows, strict=True) if row is None]
    used = set(match.rows)
    uncounted = [name for row, name in enumerate(theirs.to_list()) if row not in used]
    if undescribed and uncounted:
        raise PbframeError(
            f"The samples of {label} and {samples.label} do not match. Only in the counts: "
            f"{listing(map(repr, undescribed))}. Only in column {match.column!r}: {listing(map(repr, uncounted))}. "
            "Spell the names alike, or remove those of one side."
        )
    trail = AuditTrail(notices=samples.notices)
    if match.column != samples.frame.columns[0]:
        trail = trail.noting([f"The counts were matched to column {match.column!r} of {samples.label}."])
    if match.altered:
        pairs = (f"{name!r} as {theirs[row]!r}" for name, row in zip(names, match.rows, strict=True) if row is not None)
        trail = trail.noting([f"The names in {label} differ from those in {samples.label}. Read {listing(pairs, 3)}."])
    for lost, lack, table in (
        (undescribed, f"no row in {samples.label}", label),
        (uncounted, "no counts", samples.label),
    ):
        if lost:
            trail = trail.noting([f"Left out {counted(len(lost), 'sample')} of {table} with {lack}: {listing(lost)}."])
            trail = trail.dropping(pl.DataFrame({match.column: lost}, schema={match.column: pl.String}), lack)
    return trail
