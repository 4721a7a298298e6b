"""Match the names in a counts table to the rows of a sample table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

import polars as pl

from pbframe.data.joins import Lookup, require_distinct
from pbframe.data.profiles import Account
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.grid import as_text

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

    @property
    def found(self) -> int:
        return sum(row is not None for row in self.rows)


def best_match(samples: pl.DataFrame, *namings: Sequence[str]) -> Match:
    """The column that holds most of the names, and of equals the first. Each naming lists the same samples."""
    best = Match(samples.columns[0], [None] * len(namings[0]))
    for spelling in _SPELLINGS:
        for naming in namings:
            names = [spelling(name) for name in naming]
            if spelling is not str and len(set(names)) < len(names):
                continue
            for column in samples:
                if column.dtype.is_nested() or column.dtype == pl.Object:
                    continue
                row_of = {name: row for row, name in enumerate(as_text(column).to_list())}
                match = Match(column.name, [row_of.get(name) for name in names])
                best = match if match.found > best.found else best
                if best.found >= min(len(names), samples.height):
                    return best
    return best


def account_for(match: Match, names: Sequence[str], samples: Lookup, label: str) -> Account:
    """Extra names on one side are left out and announced. On both sides, they are more likely misspelt."""
    theirs = as_text(samples.frame[match.column])
    if theirs.n_unique() < len(theirs) and match.found:
        require_distinct(theirs.drop_nulls().to_frame(), [match.column], samples.label)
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
