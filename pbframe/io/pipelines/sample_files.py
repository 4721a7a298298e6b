"""Counts that come as a file for each sample, or for each of a few samples."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.counts import require_room
from pbframe.io.features import summary_rows
from pbframe.io.files import is_path
from pbframe.io.gene_names import NOT_SHARED, share_genes
from pbframe.io.pipelines.star import is_star, one_strand
from pbframe.io.pipelines.transcripts import from_quantifiers, quantifier_of
from pbframe.io.tables.grid import Table
from pbframe.io.tables.joins import require_distinct
from pbframe.io.tables.libraries import Libraries, SampleRequest, described
from pbframe.io.tables.opening import TableOptions, open_table
from pbframe.io.tables.shapes import find_column, headed, lacks_header
from pbframe.io.tables.wide import CountMatrix, genes_in_rows, without_row_numbers
from pbframe.tasks import ordered_map

_LABEL = "the counts files"


def is_one_sample(table: Table) -> bool:
    return is_star(table) or quantifier_of(table) is not None


def from_files(
    sources: Mapping[str, Any], request: SampleRequest, options: TableOptions, transcripts: Any
) -> Libraries:
    """Genes in rows. A file with one column of counts gives its own name to that sample."""
    opened = ordered_map(lambda name: (name, without_row_numbers(open_table(sources[name], name, options))), sources)
    first = next(opened)
    tables = chain([first], opened)
    paths = {name: str(source) if is_path(source) else name for name, source in sources.items()}
    if transcripts is not None or (quantifier_of(first[1]) and request.count is None):
        estimated = from_quantifiers(tables, transcripts, replace(options, sheet=None))
        return described(estimated, _LABEL, request, list(paths.values()))
    parts, notices = _read_each(tables, request)
    columns = {name: part.units.to_series().to_list() for name, part in parts.items()}
    names = [sample for name, own in columns.items() for sample in (own if len(own) > 1 else [name])]
    others = [sample for name, own in columns.items() for sample in (own if len(own) > 1 else [paths[name]])]
    if len(set(names)) < len(names) and request.count is None:
        raise PbframeError(
            f"The files have the same columns of numbers: {listing(columns[first[0]])}. If each file is one sample, "
            "name its counts with count=. Otherwise give each sample its own name."
        )
    units = pl.DataFrame({"sample": names})
    require_distinct(units, ["sample"], "The list of counts")
    shared = share_genes({name: part.genes for name, part in parts.items()})
    require_room(len(names), shared.genes.height)
    blocks = [
        part.counts[:, np.argsort(places)[-shared.genes.height :]]
        for part, places in zip(parts.values(), shared.places, strict=True)
    ]
    notices += [*shared.trail.notices, *(notice for part in parts.values() for notice in part.notices)]
    counted = CountMatrix(units, shared.genes, np.ascontiguousarray(np.concatenate(blocks)), tuple(notices))
    libraries = described(counted, _LABEL, request, others, [sample for own in columns.values() for sample in own])
    return replace(libraries, trail=libraries.trail.dropping(shared.trail.dropped.drop("reason"), NOT_SHARED))


def _read_each(tables: Iterable[tuple[str, Table]], request: SampleRequest) -> tuple[dict[str, CountMatrix], list[str]]:
    parts: dict[str, CountMatrix] = {}
    strands: dict[str, list[str]] = {}
    endings = {}  # of the files that a counter wrote: their length, and whether they end in its summaries
    for name, table in tables:
        is_as_written = is_star(table) or lacks_header(table)
        if is_star(table):
            table, strand = one_strand(table, name, request.count)
            strands.setdefault(strand, []).append(name)
        else:
            table = headed(table, name) if is_as_written else table
            if request.count:
                table = table.pick([find_column(table, column) or 0 for column in (request.gene, request.count)])
        if is_as_written:
            endings[name] = table.height, bool(summary_rows(table.text(0).tail(1))[0].any())
        parts[name] = genes_in_rows(table, request.gene, (), request.fractional)
    longest, is_closed = max(endings.values(), default=(0, False))
    for name, (length, closed) in endings.items():
        if length < longest and (strands or (is_closed and not closed)):
            raise PbframeError(
                f"The file of {name} ends after {length:,} rows, and another has {longest:,}. Check that it is whole, "
                "and that all samples were counted with one annotation."
            )
    return parts, [f"Took STAR's {strand} counts for {listing(names)}." for strand, names in strands.items()]
