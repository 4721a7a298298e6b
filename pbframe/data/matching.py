"""Match the names in a counts table to the rows of a sample table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PureWindowsPath

import polars as pl

from pbframe.data.joins import ROW_NUMBER, Lookup, require_distinct
from pbframe.data.profiles import Account
from pbframe.errors import PbframeError, counted, listing

# featureCounts names its columns by path, and a list of files has only file names. Both slashes part a Windows path.
_SPELLINGS: list[Callable[[str], str]] = [
    str,
    lambda name: PureWindowsPath(name).name,
    lambda name: PureWindowsPath(name).stem,
    lambda name: PureWindowsPath(name).name.split(".")[0],
]


@dataclass(frozen=True)
class Match:
    column: str  # of the sample table
    rows: list[int | None]  # for each name, its row in the sample table
    rivals: Sequence[str] = ()  # columns that hold as many of the names, in other rows

    @property
    def found(self) -> int:
        return sum(row is not None for row in self.rows)


def best_match(samples: Lookup, *namings: Sequence[str]) -> Match:
    """The first column if it holds most of the names, else whichever holds more. Each naming lists the same samples."""
    columns = [name for name, dtype in samples.frame.schema.items() if not dtype.is_nested() and dtype != pl.Object]
    best = Match(samples.frame.columns[0], [None] * len(namings[0]))
    most = min(len(namings[0]), samples.frame.height)
    for spelling, naming in product(_SPELLINGS, namings):
        names = [spelling(name) for name in naming]
        if spelling is not str and len(set(names)) < len(names):
            continue
        matches = []
        for column in columns:
            row_of = {name: row for row, name in enumerate(samples.names(column).to_list())}
            matches.append(Match(column, [row_of.get(name) for name in names]))
            if 2 * matches[0].found > most and ROW_NUMBER not in columns:
                break
        if matches and max(match.found for match in matches) > best.found:
            best = max(matches, key=lambda match: match.found)
            rivals = [match.column for match in matches if match.found == best.found and match.rows != best.rows]
            best = replace(best, rivals=rivals)
        if best.found >= max(most - 1, 1):  # one of the names may be that of the gene column
            break
    return best


def account_for(match: Match, names: Sequence[str], samples: Lookup, label: str) -> Account:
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
    account = Account(notices=samples.notices)
    if match.column != samples.frame.columns[0]:
        account = account.noting([f"The counts were matched to column {match.column!r} of {samples.label}."])
    for lost, lack, table in (
        (undescribed, f"no row in {samples.label}", label),
        (uncounted, "no counts", samples.label),
    ):
        if lost:
            account = account.noting(
                [f"Left out {counted(len(lost), 'sample')} of {table} with {lack}: {listing(lost)}."]
            )
            account = account.dropping(pl.DataFrame({match.column: lost}, schema={match.column: pl.String}), lack)
    return account
