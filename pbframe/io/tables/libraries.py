"""Bring sample-level counts of every shape to one form: a row of counts beside each row of metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.audit import AuditTrail
from pbframe.io.frames import as_text
from pbframe.io.gene_names import distinct_names
from pbframe.io.tables.grid import Table
from pbframe.io.tables.joins import Lookup, join, require_distinct
from pbframe.io.tables.long_sums import pivot_counts
from pbframe.io.tables.matching import Match, audit_match, best_match, without_lanes
from pbframe.io.tables.orientation import NamedShares, genes_are_rows
from pbframe.io.tables.shapes import LongColumns, find_column, headed, lacks_header, long_columns
from pbframe.io.tables.wide import (
    CountMatrix,
    genes_in_columns,
    genes_in_rows,
    holds_numbers,
    without_row_numbers,
)

LAYOUTS = ("genes_in_rows", "samples_in_rows", "long")
_SAMPLE_COLUMNS = ("sample", "sample_id", "sample_name", "samples")
_MOST_PLAUSIBLE_SAMPLES = 1000


@dataclass(frozen=True)
class SampleRequest:
    """The arguments of `read_pseudobulk` that say how to understand the counts."""

    samples: Lookup | None
    sample: tuple[str, ...]
    by: tuple[str, ...]
    fractional: bool
    layout: str | None
    gene: str | None
    count: str | None
    metadata: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.layout is not None and self.layout not in LAYOUTS:
            raise unknown("layout", self.layout, LAYOUTS)


@dataclass(frozen=True)
class Libraries:
    """Counts as they were given, before those that share their keys are summed."""

    table: pl.DataFrame
    names: tuple[str, ...]  # the columns that identify a sample unless the user names others
    genes: pl.DataFrame
    counts: np.ndarray  # a row for each row of `table`
    trail: AuditTrail
    varying: Mapping[str, list[str]] = field(default_factory=dict)
    gene_offsets: np.ndarray | None = None  # shaped like the counts


def from_table(table: Table, request: SampleRequest) -> Libraries:
    if len(table.names) < 2 or not table.height:
        raise PbframeError(
            f"{table.label} holds no counts: it has {table.height:,} rows under the header {listing(table.names)}. "
            "It needs names and counts, separated by tabs, commas or semicolons."
        )
    table = without_row_numbers(table)
    if request.layout in (None, "long"):
        columns = long_columns(table, request.gene, request.count, required=request.layout == "long")
        if columns:
            return _from_long(table, columns, request)
    naming = table.find(*_SAMPLE_COLUMNS)
    if naming and not holds_numbers(table, naming):
        table = table.pick([naming, *(at for at in range(len(table.names)) if at != naming)])
    match = best_match(request.samples, table.names) if request.samples else None
    if not _genes_are_rows(table, request, match):
        return _from_samples_in_rows(table, request)
    if lacks_header(table) and request.layout is None and not (match and match.found >= len(table.names) - 1):
        table, match = headed(table, table.label.split(".")[0]), None
    row_of = {name: row for name, row in zip(table.names, match.rows, strict=True) if row is not None} if match else {}
    if match and request.samples and match.found == len(row_of):
        table = _in_order_of(table, row_of, request.samples.frame[match.column])
    return described(genes_in_rows(table, request.gene, row_of, request.fractional), table.label, request)


def _in_order_of(table: Table, row_of: Mapping[str, int], names: pl.Series) -> Table:
    """Put the columns in the order that the profiles usually take, which saves a second copy of the counts."""
    rank = names.arg_sort().arg_sort().to_list()
    place = [rank[row_of[name]] if name in row_of else -1 for name in table.names]
    return table.pick(sorted(range(len(place)), key=place.__getitem__))


def _genes_are_rows(table: Table, request: SampleRequest, across: Match | None) -> bool:
    if request.layout:
        return request.layout == "genes_in_rows"

    def shares_named() -> NamedShares:
        if not (request.samples and across):
            return NamedShares(header=0, first_column=0)
        down = best_match(request.samples, table.text(0).fill_null("").to_list())
        return NamedShares(header=across.found / (len(table.names) - 1), first_column=down.found / table.height)

    first, is_tall = table.names[0], table.height >= len(table.names) - 1
    answer = genes_are_rows(first, request.gene, request.sample, shares_named)
    if answer is not None:
        return answer
    # Nothing names the rows. Genes far outnumber samples, so the table's shape may still tell.
    if first.casefold() in _SAMPLE_COLUMNS or first in request.sample:
        if table.height <= _MOST_PLAUSIBLE_SAMPLES or table.height < len(table.names):
            return False
    elif across and not across.found:
        return True  # matching the header then lists the names of both sides
    elif is_tall and not across:
        return True
    raise PbframeError(
        f"{table.label} does not show whether its rows are genes or samples. "
        'Say which, with layout="genes_in_rows" or layout="samples_in_rows".'
    )


def _from_samples_in_rows(table: Table, request: SampleRequest) -> Libraries:
    for name in request.metadata:
        find_column(table, name)
    known = request.samples.frame.columns if request.samples else []
    metadata = {table.names[0], *request.metadata, *request.sample, *request.by, *known}
    counted = genes_in_columns(table, "sample", metadata, request.fractional)
    if not request.sample:
        require_distinct(counted.units[:, :1], counted.units.columns[:1], table.label)
    return described(counted, table.label, request)


def described(counted: CountMatrix, label: str, request: SampleRequest, *other_namings: Sequence[str]) -> Libraries:
    """Put each sample's row of the sample table beside its counts."""
    genes, notices = distinct_names(counted.genes, label)
    counts, offsets, units, samples = counted.counts, counted.gene_offsets, counted.units, request.samples
    notices = [*counted.notices, *notices]
    if samples is None:
        return Libraries(units, (units.columns[0],), genes, counts, AuditTrail().noting(notices), {}, offsets)
    names = [*as_text(units.to_series()).fill_null(""), *counted.unread]
    match = best_match(samples, names, *other_namings)
    samples, varying = without_lanes(samples, match.column)
    match = best_match(samples, names, *other_namings) if varying else match
    trail = audit_match(match, names, samples, label).noting(notices)
    found = np.array([row is not None for row in match.rows[: units.height]])
    rows = [row for row in match.rows[: units.height] if row is not None]
    table, written = samples.frame[rows], samples.names(match.column).gather(rows)
    if not as_text(table[match.column]).equals(written):
        table = table.with_columns(written)
    if not found.all():
        counts, offsets, units = counts[found], None if offsets is None else offsets[found], units.filter(found)
    if units.width > 1:
        own = units[:, 1:].drop(match.column, strict=False).hstack([table[match.column]])
        table = join(table, Lookup(own.unique(), label), {match.column: match.column}, "sample").frame
    first = table.to_series()
    names_samples = first.name == match.column or (first.dtype == pl.String and first.n_unique() == len(first))
    return Libraries(table, (first.name if names_samples else match.column,), genes, counts, trail, varying, offsets)


def _from_long(table: Table, columns: LongColumns, request: SampleRequest) -> Libraries:
    others = table.pick([at for at, name in enumerate(table.names) if name and at not in (columns.gene, columns.count)])
    known = request.samples.frame.columns if request.samples else []
    names = _sample_columns(others, known, request.sample)
    keys = list(dict.fromkeys([*names, *(name for name in (*request.sample, *request.by) if name in others.names)]))
    counted, varying = pivot_counts(table, columns.gene, columns.count, keys, request.fractional)
    units, trail = counted.units, AuditTrail(notices=counted.notices)
    if request.samples:
        pairs = {name: name for name in keys if name in known}
        if not pairs:
            pairs = {names[0]: best_match(request.samples, as_text(units[names[0]]).fill_null("").to_list()).column}
        sheet, by_lane = without_lanes(request.samples, *pairs.values())
        joined, varying = join(units, sheet, pairs, "sample"), varying | by_lane
        aliases = [units[ours].alias(theirs) for ours, theirs in pairs.items() if theirs not in units.columns]
        units, trail = joined.frame.hstack(aliases), trail.noting(joined.notices)
    return Libraries(units, tuple(names), counted.genes, counted.counts, trail, varying)


def _sample_columns(others: Table, known: list[str], sample: tuple[str, ...]) -> list[str]:
    """Of a long table's columns besides the genes and counts, those that name the samples."""
    usual = others.find(*known[:1], *_SAMPLE_COLUMNS)
    if usual is not None:
        return [others.names[usual]]
    for candidates in (sample, known):
        if names := [name for name in candidates if name in others.names]:
            return names
    if len(others.names) == 1:
        return others.names
    if sample:
        raise unknown("column", sample[0], others.names, others.label)
    raise PbframeError(
        f"Say which of the columns {listing(others.names)} of {others.label} names the samples: sample=."
    )
