"""Tables of counts with a column for each sample, or a column for each gene."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.features import summary_rows
from pbframe.io.frames import as_text
from pbframe.io.gene_names import gene_table
from pbframe.io.tables.count_columns import stack_counts
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import as_words, mostly_numbers
from pbframe.io.tables.opening import as_metadata

GENE_HEADER = re.compile(
    r"#?\s*((ensembl|entrez|hgnc|gene|feature|transcript|symbol)s?[ _.]?)+(ids?|names?)?|(target|tracking)_id",
    re.IGNORECASE,
)
# Numeric columns that describe the genes. The first five are those of featureCounts.
_GENE_ANNOTATION = re.compile(
    r"((gene|exon|transcript|tx|cds|feature|eff|effective|mean|merged)[_. ]?)*"
    r"(chr|start|end|stop|strand|len|length|chrom|chromosome|seqnames?|width|gc|tss)"
    r"([_. ]?(position|pos|name|bp|content))?"
    r"|(gene|exon|tax).?id|entrez.*|totals?|sum|base.?mean|log2?.?(fc|fold.?change)|p.?(val|value|adj)|fdr",
    re.IGNORECASE,
)
NORMALISED = re.compile(r"(?i)(^|[^a-z])(log2?)?(tpm|[fr]pkm|cpm)s?($|[^a-z0-9])")
# Numeric columns that describe the cells or samples. Case matters: AGE and DOSE could be genes.
_ROW_ANNOTATION = re.compile(
    r"([Aa]ge|[Ss]ex|[Bb]atch|[Dd]onor|[Pp]atient|[Ss]ubject|[Ss]ample|[Cc]ell|[Cc]luster|[Cc]ondition|[Gg]roup|"
    r"[Rr]eplicate|[Dd]ose|[Tt]ime|leiden|louvain|library|n|nCount|nFeature|total|pct|percent|log1p)([_. ].*)?"
)


@dataclass(frozen=True)
class CountMatrix:
    """Counts in memory, with a row for each row of `units` and a column for each row of `genes`."""

    units: pl.DataFrame
    genes: pl.DataFrame
    counts: np.ndarray
    notices: tuple[str, ...] = ()
    gene_offsets: np.ndarray | None = None  # shaped like the counts
    unread: tuple[str, ...] = ()  # columns of numbers that the sample table does not name


def holds_numbers(table: Table, position: int) -> bool:
    column = table.columns[position]
    if not table.notation:
        return column.dtype.is_numeric()
    return "".join(value or "?" for value in column.head(8)).isdigit() or mostly_numbers(column)


def without_row_numbers(table: Table) -> Table:
    """R and pandas write row numbers, under no name, before the real names."""
    if table.names[0] in ("", "Unnamed: 0") and len(table.names) > 2 and not holds_numbers(table, 1):
        numbers = table.text(0).cast(pl.Int64, strict=False)
        if not numbers.has_nulls():
            return table.pick(list(range(1, len(table.names))))
    return table


def genes_in_rows(table: Table, gene: str | None, samples: Collection[str], fractional: bool) -> CountMatrix:
    """The samples are the columns that the sample table names, or without one, all numbers but known annotation."""
    if gene is not None and gene not in table.names:
        raise unknown("column", gene, table.names, table.label)
    naming = table.names.index(gene) if gene else gene_column(table, samples)
    others = [position for position in range(len(table.names)) if position != naming]
    numeric = [at for at in others if table.names[at] not in samples and _may_hold_counts(table, at)]
    counted = [at for at in others if table.names[at] in samples] if samples else numeric
    if not counted or not table.height:
        remedy = "Give counts, not TPM or FPKM." if any(map(NORMALISED.search, table.names)) else "Check the file."
        raise PbframeError(f"{table.label} holds no counts: its header is {listing(table.names)}. {remedy}")
    table.require_distinct_names()
    table, names, notices = _without_summaries(table, naming)
    columns = table.pick(counted)
    counts = stack_counts(columns, fractional, lambda at, row: _place(names[row], row, columns.names[at]))
    annotation = as_metadata(table.pick(sorted(set(others) - {*counted, *numeric})))
    if doubtful := [column.name for column in annotation if column.dtype.is_numeric() or not column.count()]:
        notices.append(f"The columns {listing(doubtful)} were read as gene annotation, not as counts.")
    unread = tuple(table.names[at] for at in numeric) if samples else ()
    units = pl.DataFrame({"sample": columns.names})
    return CountMatrix(units, gene_table(names, annotation), counts, tuple(notices), unread=unread)


def _may_hold_counts(table: Table, position: int) -> bool:
    name = table.names[position]
    return holds_numbers(table, position) and not (_GENE_ANNOTATION.fullmatch(name) or NORMALISED.search(name))


def _place(gene: str | None, row: int, sample: str) -> str:
    if gene:
        return f"gene {gene!r} of sample {sample!r}"
    return f"row {row + 1:,} below the header, which names no gene, under {sample!r}"


def gene_column(table: Table, samples: Collection[str]) -> int:
    first = table.names[0]
    if first not in samples and (not first or GENE_HEADER.fullmatch(first) or not holds_numbers(table, 0)):
        return 0
    named = (position for position, name in enumerate(table.names) if name not in samples)
    position = next(
        (at for at in named if GENE_HEADER.fullmatch(table.names[at]) or not holds_numbers(table, at)), None
    )
    if position is None and not (first.casefold() == "id" or (samples and first not in samples)):
        raise PbframeError(f'No column of {table.label} seems to name the genes. Add one, or name it: gene="{first}".')
    return position or 0


def _without_summaries(table: Table, naming: int) -> tuple[Table, pl.Series, list[str]]:
    names = table.text(naming)
    summary, notices = summary_rows(names)
    if not summary.any():
        return table, names, []
    genes = replace(table, columns=[column.filter(~summary) for column in table.columns])
    return genes, names.filter(~summary), notices


def split_gene_columns(table: Table, metadata: Collection[str]) -> tuple[list[int], list[int], tuple[str, ...]]:
    """The positions of the metadata and of the genes, and a notice where numeric metadata could hide among genes."""
    genes = [
        position
        for position, name in enumerate(table.names)
        if name and name not in metadata and not _ROW_ANNOTATION.fullmatch(name) and holds_numbers(table, position)
    ]
    others = sorted(set(range(len(table.names))) - set(genes))
    if not genes or any(GENE_HEADER.fullmatch(table.names[at]) for at in others):
        raise PbframeError(
            f"Cannot tell where the counts are in {table.label}, whose columns are {listing(table.names)}. Give it a "
            "numeric column for each gene or, if it is a long table, name its columns with gene= and count=."
        )
    notice = (
        f"{len(genes):,} numeric columns of {table.label} were read as genes, from {table.names[genes[0]]!r} to "
        f"{table.names[genes[-1]]!r}. List any that are not genes in metadata=. "
        f"Read as metadata: {listing(table.names[at] or 'the row names' for at in others)}."
    )
    return others, genes, (notice,) if len(others) > 1 else ()


def genes_in_columns(table: Table, unit: str, metadata: Collection[str], fractional: bool) -> CountMatrix:
    """A row for each cell or sample, called a `unit` in messages."""
    others, genes, notices = split_gene_columns(table, metadata)
    if not others:
        raise unnamed_rows(table.label, unit)
    columns = table.pick(genes)
    counts = stack_counts(columns, fractional, lambda at, row: f"gene {columns.names[at]!r} in row {row + 1}")
    units = as_metadata(table.pick(others), [unit, *metadata], unit)
    if table.notation and not as_text(units.to_series()).equals(names := as_words(table.columns[others[0]])):
        units = units.with_columns(names.alias(units.columns[0]))
    return CountMatrix(units, pl.DataFrame({"gene": columns.names}), counts.T, notices)


def unnamed_rows(label: str, unit: str) -> PbframeError:
    return PbframeError(f"No column of {label} names the {unit} of each row. Add one called {unit}.")
