"""Gene sets, from a GMT file, a dict or a long table."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.files import existing, is_path, suffix
from pbframe.io.plain_text import read_all
from pbframe.io.tables.opening import TableOptions, open_table
from pbframe.io.tables.wide import without_row_numbers

# As pbframe, msigdbr, decoupler and clusterProfiler name them.
_SET_COLUMNS = ("gene_set", "geneset", "gs_name", "set", "source", "pathway", "term")
_GENE_COLUMNS = ("gene", "gene_symbol", "genesymbol", "target", "symbol", "gene_id")


def read_gene_sets(sets: Any, encoding: str | None) -> pl.DataFrame:
    """`gene_set` and `member`, without repeats. A set with no member has one null."""
    if is_path(sets) and suffix(existing(sets)) == ".gmt":
        sets = _from_gmt(read_all(existing(sets), encoding), existing(sets).name)
    if isinstance(sets, Mapping):
        if strange := [
            name for name, genes in sets.items() if isinstance(genes, str) or not isinstance(genes, Iterable)
        ]:
            raise PbframeError(f"The gene set {strange[0]!r} must be a list of genes.")
        members: list[Any] = [[*map(str, genes)] or cast(Any, [None]) for genes in sets.values()]
        columns = {"gene_set": [str(name) for name in sets], "member": members}
        pairs = pl.DataFrame(columns, {"gene_set": pl.String, "member": pl.List(pl.String)}).explode("member")
    else:
        table = without_row_numbers(open_table(sets, "the gene sets", TableOptions(encoding)))
        names, genes = table.find(*_SET_COLUMNS), table.find(*_GENE_COLUMNS)
        if len(table.names) == 2 and (names, genes) != (None, None):
            names, genes = (1 - (genes or 0), genes) if names is None else (names, 1 - names)
        if names is None or genes is None:
            raise PbframeError(
                f"{table.label} has the columns {listing(table.names)}. Name two of them gene_set and gene."
            )
        pairs = pl.DataFrame({"gene_set": table.text(names), "member": table.text(genes)}).drop_nulls("gene_set")
    if not pairs.height:
        raise PbframeError("There are no gene sets. Give a GMT file, a dict of lists, or a table of gene_set and gene.")
    return pairs.unique(maintain_order=True)


def _from_gmt(text: str, label: str) -> dict[str, list[str]]:
    """Each line has a name, a description and the genes."""
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        name, *rest = (field.strip().strip('"') for field in line.split("\t"))
        if not (name or any(rest)) or name.startswith("#"):
            continue
        if len(rest) < 2 or name in sets:
            fault = (
                f"names {name} a second time" if name in sets else "lacks tabs between a name, a description and genes"
            )
            raise PbframeError(f"Line {number} of {label} {fault}. Correct or remove it.")
        sets[name] = list(filter(None, rest[1:]))
    return sets
