"""Give genes unique names, and match them by name across sources."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.io.audit import AuditTrail
from pbframe.io.frames import as_text, free_name
from pbframe.io.missing import are_missing

_SYMBOLS = re.compile(
    r"(?i)((gene|hgnc|mgi)[_. ]?)?symbols?|(external_)?(gene|feature)[_. ]?names?|gene_short_name|name"
)
NOT_SHARED = "absent from some sources"  # the reason given for a dropped gene


@dataclass(frozen=True)
class SharedGenes:
    """The genes that all sources measured, and where each source has them."""

    genes: pl.DataFrame
    places: list[np.ndarray]  # for each source, the row in `genes` of each of its genes, or -1
    trail: AuditTrail


def named_by(genes: pl.DataFrame, column: str | None, label: str) -> tuple[pl.DataFrame, list[str]]:
    """Name the genes by one of their annotation columns. The former names become annotation."""
    if column is None or (column == "gene" and "gene_original" not in genes.columns):
        return genes, []
    column = "gene_original" if column == "gene" else column
    if column not in genes.columns:
        raise unknown("gene column", column, genes.columns, label)
    names = as_text(genes[column])
    unnamed = are_missing(names)
    notices = (
        [f"{counted(int(unnamed.sum()), 'gene')} without a {column} kept the former name."] if unnamed.any() else []
    )
    former = genes["gene"]
    known = any(other.dtype == pl.String and other.equals(former) for other in genes.drop("gene"))
    annotation = genes.drop("gene") if known else genes.rename({"gene": free_name("gene_id", genes.columns)})
    return gene_table(former.zip_with(unnamed, names), annotation), notices


def distinct_names(genes: pl.DataFrame, label: str) -> tuple[pl.DataFrame, list[str]]:
    """Genes that share a name stay apart: the second TBCE becomes TBCE#2."""
    names = genes["gene"]
    unnamed = names.fill_null("") == ""
    if unnamed.any():
        raise PbframeError(f"Gene number {unnamed.arg_true()[0] + 1:,} of {label} has no name. Name or remove it.")
    if not len(names):
        raise PbframeError(f"{label} has no genes. Check the file.")
    distinct = names.n_unique()
    if distinct == len(names):
        return genes, []
    repeated = names.filter(names.is_duplicated()).unique(maintain_order=True)
    turn = pl.int_range(1, pl.len() + 1).over("gene")
    renamed = genes.with_columns(gene=pl.when(turn > 1).then(pl.format("{}#{}", "gene", turn)).otherwise("gene"))
    if 2 * distinct <= len(names) or renamed["gene"].n_unique() < len(names):
        raise PbframeError(
            f"The gene names of {label} repeat throughout: {listing(repeated)}. Name the genes by another column or, "
            "if it is a long table, name its columns with gene= and count=."
        )
    notice = f"Some genes share a name: {listing(repeated)}. They were kept apart, the second as {repeated[0]}#2."
    return renamed, [notice]


def share_genes(tables: Mapping[str, pl.DataFrame], open_ended: frozenset[str] = frozenset()) -> SharedGenes:
    """Keep the genes that every source measured. An open-ended source, a long table, has zeros for those it omits."""
    first = next(iter(tables.values()))
    trail, names = AuditTrail(), {}
    alike = all(table is first or _same_genes(table, first) for table in tables.values())
    for label, table in tables.items():
        names[label], notices = distinct_names(table, label)
        if notices and not alike:
            raise PbframeError(
                f"The sources list different genes, and those of {label} cannot be matched by name because some share "
                "one. Name the genes by a column of ids, with gene_names= for cells or gene= for a table."
            )
        trail = trail.noting(notices)
    if alike:
        return SharedGenes(next(iter(names.values())), [np.arange(first.height, dtype=np.int32)] * len(tables), trail)
    everything = pl.concat([table["gene"] for table in names.values()]).unique(maintain_order=True)
    closed = {label: table for label, table in names.items() if label not in open_ended}
    genes = next(iter(closed.values()), everything.sort().to_frame())
    for label, table in closed.items():
        absent = everything.filter(~everything.is_in(table["gene"].implode()))
        if len(absent):
            notice = f"{label} lacks {counted(len(absent), 'gene')}, left out of all samples: {listing(absent)}."
            trail = trail.noting([notice])
            genes = genes.filter(~pl.col("gene").is_in(absent.implode()))
    if not genes.height:
        examples = listing(f"{table['gene'][0]!r} in {label}" for label, table in names.items())
        raise PbframeError(f"No gene is in every source: {examples}. Name the genes alike, by ids or by symbols.")
    lost = everything.filter(~everything.is_in(genes["gene"].implode())).to_frame()
    numbers = pl.int_range(genes.height, dtype=pl.Int32, eager=True)
    places = [table["gene"].replace_strict(genes["gene"], numbers, default=-1).to_numpy() for table in names.values()]
    return SharedGenes(genes, places, trail.dropping(lost, NOT_SHARED))


def _same_genes(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """Where names repeat, only the annotation can show that the order is the same too."""
    if not one["gene"].equals(other["gene"]):
        return False
    text = [name for name, dtype in one.schema.items() if dtype == pl.String and name in other.columns]
    repeated = one["gene"].is_duplicated()
    return one[text].filter(repeated).equals(other[text].filter(repeated))


def gene_table(names: pl.Series, annotation: pl.DataFrame) -> pl.DataFrame:
    """`gene` and then the annotation, whose own `gene` column moves aside if it says something else."""
    if "gene" in annotation.columns:
        same = annotation["gene"].dtype == pl.String and annotation["gene"].equals(names)
        annotation = annotation.drop("gene") if same else annotation.rename({"gene": free_name("gene", annotation)})
    return pl.DataFrame([names.alias("gene"), *annotation])


def symbol_column(genes: pl.DataFrame) -> str | None:
    """The annotation's column of symbols, unless the genes are already named by them."""
    found = [column for column in genes if _SYMBOLS.fullmatch(column.name) and column.dtype in (pl.String, pl.Enum)]
    if not found:
        return None
    names = genes["gene"].str.replace(r"[#.-]\d+$", "")  # as they were before they were made unique
    return next((column.name for column in found if 2 * (column.cast(pl.String) != names).sum() > column.count()), None)


def gene_places(genes: pl.DataFrame, asked: Any, noun: str = "gene") -> np.ndarray:
    """The rows of these names or symbols, in the order asked. A symbol that several genes share gives them all."""
    if asked is None:
        return np.arange(genes.height)
    wanted = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    texts = pl.Series([name for name in wanted if isinstance(name, str)], dtype=pl.String).implode()
    columns = gene_labels(genes).get_columns()
    rows: dict[Any, list[int]] = {}
    for column in reversed(columns):  # a gene's own name goes before another's symbol
        found = column.to_frame("name").with_row_index().filter(pl.col("name").is_in(texts))
        rows |= dict(found.group_by("name").agg("index").iter_rows())
    for name in wanted:
        if not isinstance(name, str) or name not in rows:
            raise unknown(noun, name, pl.concat(column.alias("") for column in columns).drop_nulls())
    return np.array(list(dict.fromkeys(row for name in wanted for row in rows[name])), dtype=np.int64)


def gene_labels(genes: pl.DataFrame) -> pl.DataFrame:
    """`gene`, and any symbol."""
    return pl.DataFrame([genes[name].cast(pl.String) for name in ("gene", symbol_column(genes)) if name])
