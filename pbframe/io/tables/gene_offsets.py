"""A table of offsets for each gene and sample, put in the order of the counts."""

from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.gene_names import distinct_names, gene_table
from pbframe.io.tables.joins import Lookup
from pbframe.io.tables.libraries import Libraries
from pbframe.io.tables.matching import best_match
from pbframe.io.tables.numbers import plain_numbers
from pbframe.io.tables.opening import TableOptions, open_table
from pbframe.io.tables.wide import gene_column, without_row_numbers

LARGEST_OFFSET = 30.0  # the log of ten million million


def read_gene_offsets(source: Any, libraries: Libraries, gene: str | None, options: TableOptions) -> np.ndarray:
    """Libraries x genes. The table has a row for each gene and a column for each library, and may have more."""
    table = without_row_numbers(open_table(source, "the gene offsets", options))
    table.require_distinct_names()
    match = best_match(Lookup(libraries.table, "the samples"), table.names)
    place_of = {row: place for place, row in enumerate(match.rows) if row is not None}
    samples = libraries.table[match.column].cast(pl.String)
    _require_all([name for row, name in enumerate(samples) if row not in place_of], "sample", "column", table.label)
    naming = (
        table.names.index(gene)
        if gene in table.names
        else gene_column(table, {table.names[at] for at in place_of.values()})
    )
    names = distinct_names(gene_table(table.text(naming), pl.DataFrame()), table.label)[0]["gene"]
    row_of, genes = {name: row for row, name in enumerate(names)}, libraries.genes["gene"]
    _require_all([name for name in genes if name not in row_of], "gene", "row", table.label)

    rows, offsets = pl.Series([row_of[name] for name in genes]), np.empty(libraries.counts.shape)
    for row, place in place_of.items():
        written = table.columns[place].gather(rows)
        numbers = plain_numbers(written.str.strip_chars(), table.notation, table.label) if table.notation else written
        offsets[row] = numbers.cast(pl.Float64, strict=False).to_numpy()
        if len(faults := np.flatnonzero(~(np.abs(offsets[row]) <= LARGEST_OFFSET))):
            raise PbframeError(
                f"Gene {genes[int(faults[0])]!r} of sample {samples[row]!r} has {written[int(faults[0])]!r} in "
                f"{table.label}. An offset is a finite natural log: take the log of lengths or factors, and give 0 "
                "where there is nothing to correct."
            )
    return offsets


def _require_all(lacking: list[str], noun: str, line: str, label: str) -> None:
    if lacking:
        raise PbframeError(
            f"There is no {line} in {label} for {counted(len(lacking), noun)}: {listing(lacking)}. "
            f"Give a {line} for every {noun}, named as in the counts."
        )
