"""Tell the shapes of counts tables apart."""

from dataclasses import dataclass, replace

import polars as pl

from pbframe.errors import PbframeError, unknown
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import looks_numeric
from pbframe.io.tables.wide import GENE_HEADER

CELL_COLUMNS = ("cell", "barcode", "cell_id", "cell_barcode", "cell_index")
_GENE_COLUMNS = ("gene", "gene_id", "feature", "bioproduct")
_COUNT_COLUMNS = ("count", "counts", "RSEC_Adjusted_Molecules")  # the last of each are BD Rhapsody's


@dataclass(frozen=True)
class LongColumns:
    """The positions of a long table's genes and counts."""

    gene: int
    count: int


def find_column(table: Table, given: str | None, *usual: str) -> int | None:
    if given is not None and given not in table.names:
        raise unknown("column", given, table.names, table.label)
    return table.find(*usual) if given is None else table.names.index(given)


def long_columns(table: Table, gene: str | None, count: str | None, *, required: bool = False) -> LongColumns | None:
    """Where the genes and counts of a long table are, or None for a table of another shape."""
    genes, counts = find_column(table, gene, *_GENE_COLUMNS), find_column(table, count, *_COUNT_COLUMNS)
    if genes is not None and counts is not None and genes != counts and len(table.names) > 2:
        return LongColumns(genes, counts)
    if required or count is not None:
        raise PbframeError(
            f"A long table has a column of cells or samples, one of genes and one of counts, and {table.label} has "
            f"{', '.join(table.names[:12])}. Name the last two with gene= and count=."
        )
    return None


def lacks_header(table: Table) -> bool:
    """Whether what was taken for the header looks like a gene and its counts."""
    if not table.notation or len(table.names) < 2:
        return False
    first = table.names[0]
    return looks_numeric(table.names[-1]) and not (
        GENE_HEADER.fullmatch(first) or first.casefold() in ("", "id", "name")
    )


def headed(table: Table, sample: str) -> Table:
    """A file of htseq-count: genes, perhaps an attribute, and one sample's counts, under no header."""
    if len(table.names) > 3 or (len(table.names) == 3 and looks_numeric(table.names[1])):
        raise PbframeError(
            f"{table.label} seems to have no header: it starts with {', '.join(table.names[:4])}. Add a line that "
            "starts with gene and names each sample."
        )
    columns = [pl.concat([pl.Series(c.name, [name]), c]) for name, c in zip(table.names, table.columns, strict=True)]
    return replace(
        table, names=["gene", "attribute", sample] if len(columns) == 3 else ["gene", sample], columns=columns
    )
