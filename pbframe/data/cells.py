"""Cell-level counts, which stay in their sources, and the table that describes the cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.aggregation import Aggregation
from pbframe.data.cell_entries import CellReader
from pbframe.data.cell_table import join_cells, metadata_keys, stack_cells, with_uncounted_cells
from pbframe.data.display import Page, preview
from pbframe.data.grouping import CELL_TABLE, Grouping, group_cells
from pbframe.data.per_cell import PerCell
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.verbs import add_columns, keep_mask
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.blocks import Source
from pbframe.io.features import genes_among
from pbframe.io.files import named_sources
from pbframe.io.forks import require_own_process
from pbframe.io.gene_names import named_by, share_genes
from pbframe.io.keys import Keys, key_names
from pbframe.io.sources import open_source
from pbframe.io.tables.cell_counts import CellRequest
from pbframe.io.tables.joins import JoinKeys, Lookup, read_joined, read_lookup
from pbframe.io.tables.opening import TableOptions
from pbframe.io.tables.shapes import CELL_COLUMNS


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """Cells and their metadata, as `scan_cells` returns them. Methods return new objects, and none reads a count.

    Attributes:
        sources: The files that were opened.
    """

    _table: pl.DataFrame
    _rows: np.ndarray  # each cell's position among the cells of all sources
    _aggregation: Aggregation  # with no cell assigned yet
    _trail: AuditTrail
    sources: tuple[Path, ...]
    """Every file or folder that was read."""

    @property
    def metadata(self) -> pl.LazyFrame:
        """A row for each cell, with its barcode and every column that describes it."""
        return self._table.lazy()

    @property
    def genes(self) -> pl.DataFrame:
        """A row for each gene: its name in `gene`, then its annotation."""
        return self._aggregation.genes.clone()

    @property
    def notices(self) -> tuple[str, ...]:
        """What you should know about how the files were read, such as features that were left out."""
        return self._trail.notices

    def filter(self, *predicates: Any, **equals: Any) -> "Cells":
        """Keep the cells whose metadata passes, as in `filter(pl.col("pct_mito") < 10)` or `filter(tissue="lung")`."""
        mask, notices = keep_mask(self._table, predicates, equals, CELL_TABLE)
        lost = pl.DataFrame({"n_cells": [len(mask) - int(mask.sum())]}).filter(pl.col("n_cells") > 0)
        trail = self._trail.noting(notices).dropping(lost, "filter on cells")
        return replace(self, _table=self._table.filter(mask), _rows=self._rows[mask.to_numpy()], _trail=trail)

    def with_columns(self, *expressions: Any, **named: Any) -> "Cells":
        """Add or change metadata with polars expressions, as in `with_columns(old=pl.col("age") > 60)`."""
        table, notices = add_columns(self._table, expressions, named, CELL_TABLE)
        return replace(self, _table=table, _trail=self._trail.noting(notices))

    def join(
        self,
        table: Any,
        on: JoinKeys,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> "Cells":
        """Add the columns of a table, such as a sheet of donors, to the cells' metadata.

        Every row stays, and keys that find no match are announced. Repeated keys, and shared columns that disagree, are
        refused.

        Args:
            table: A frame or a path, with one row for each value of `on`.
            on: A column, a list of columns, or `{"ours": "theirs"}` where the names differ.
            encoding: That of a text file, if not UTF-8.
            decimal: `"."` or `","`, where a text file does not show which.
            sheet: The sheet of a workbook.
        """
        return self._join(*read_joined(table, on, TableOptions(encoding, decimal, sheet)))

    def pseudobulk(
        self,
        sample: Keys,
        by: Keys = None,
        min_cells: int = 10,
        agg: Mapping[str, pl.Expr] | None = None,
        *,
        detected: bool = False,
    ) -> Pseudobulk:
        """Sum the cells of each sample in each stratum. The counts are read when they are first needed.

        Each sum is a profile. Every column that is constant within profiles, such as the donor's age, is kept with
        them.

        Args:
            sample: The column or columns that identify a biological sample, such as `"donor"` or `["donor",
                "condition"]`.
            by: The column or columns whose values are analysed apart, usually the cell type. Each value is a stratum.
            min_cells: A profile of fewer cells is left out, and listed in `dropped`. The default is 10.
            agg: Summaries of columns that vary between cells, as in `{"mito": pl.col("pct_mito").mean()}`.
            detected: Also count the cells in which each gene is seen, for `fraction_detected` and dot plots.
        """
        keys = key_names(sample, "sample"), key_names(by, "by")
        return self._summed(group_cells(self._table, *keys, min_cells, agg or {}, self._trail), detected)

    def per_cell(self, sample: Keys, by: Keys = None, min_cells: int = 10) -> PerCell:
        """Leave the cells unsummed, so that a formula may use columns that vary from cell to cell, such as pseudotime.

        Args:
            sample: The column or columns that identify a biological sample.
            by: The column or columns whose values are analysed apart, usually the cell type.
            min_cells: A sample with fewer cells in a stratum is left out there. The default is 10.
        """
        keys = key_names(sample, "sample"), key_names(by, "by")
        grouping = group_cells(self._table, *keys, min_cells, {}, self._trail)
        taken = grouping.codes >= 0
        kept = replace(self, _table=self._table.filter(taken), _rows=self._rows[taken])
        reader = CellReader(kept._plan(np.arange(kept._table.height), kept._table.height, False))
        summed = self._summed(grouping, detected=True)
        return PerCell(summed, kept._table, grouping.codes[taken], reader, partial(kept._summed_anew, keys[1]))

    def _summed_anew(
        self, by: tuple[str, ...], table: pl.DataFrame, sample: list[str], agg: dict[str, pl.Expr]
    ) -> Pseudobulk:
        return replace(self, _table=table).pseudobulk(sample, by, 1, agg)

    def _summed(self, grouping: Grouping, detected: bool) -> Pseudobulk:
        plan = self._plan(grouping.codes, grouping.profiles.table.height, detected)
        return Pseudobulk(grouping.profiles, plan, grouping.trail, self.sources)

    def _plan(self, own_codes: np.ndarray, profiles: int, detected: bool) -> Aggregation:
        ends = np.cumsum([len(codes) for codes in self._aggregation.codes])
        codes = np.full(ends[-1], -1, np.int32)
        codes[self._rows] = own_codes
        return replace(self._aggregation, codes=np.split(codes, ends[:-1]), profiles=profiles, detects=detected)

    def _join(self, lookup: Lookup, pairs: Mapping[str, str]) -> "Cells":
        first = self._aggregation.sources[0]
        names_cells = first.barcode in CELL_COLUMNS or (
            first.barcode in pairs and first.cells[first.barcode].is_unique().all()
        )
        barcodes = {"barcode", first.barcode} if names_cells else {"barcode"}
        joined = join_cells(self._table, lookup, pairs, barcodes)
        sources = tuple(dict.fromkeys([*self.sources, *lookup.paths]))
        return replace(self, _table=joined.frame, _trail=self._trail.noting(joined.notices), sources=sources)

    def _page(self) -> Page:
        extent = f"{counted(self._table.height, 'cell')} by {counted(self.genes.height, 'gene')}"
        origin = listing((source.label for source in self._aggregation.sources), 3)
        return preview(f"Cells: {extent}, from {origin}", self._table, self.notices)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def scan_cells(
    counts: Any,
    cells: Any = None,
    *,
    layer: str | None = None,
    gene_names: str | None = None,
    fractional: bool = False,
    cell: str | None = None,
    gene: str | None = None,
    count: str | None = None,
    metadata: Keys = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Cells:
    """List the cells and genes of cell-level counts, and leave the counts where they are.

    Args:
        counts: A path (h5ad, h5mu, zarr, loom, a pipeline's folder, 10x h5, a table), an AnnData or a frame; or a
            list or a `{name: source}` dict of them, whose cells then have a `source` and a `barcode`.
        cells: A frame or a path with metadata, joined by barcode.
        layer: The layer that holds the counts. `"raw"` is `raw.X`.
        gene_names: The annotation column that names the genes.
        fractional: Accept estimated counts, which need not be whole numbers.
        cell: The column of a table that names the cells.
        gene: The column of a table that names the genes.
        count: The column of counts in a long table.
        metadata: In a table with a column for each gene, the numeric columns that are not genes.
        encoding: That of text files, if not UTF-8.
        decimal: `"."` or `","`, where a text file does not show which.
        sheet: The sheet of a workbook that holds `cells`.
    """
    require_own_process()
    options, lookup = TableOptions(encoding, decimal), None
    if cells is not None:
        keys = ["source", "barcode", "cell", *([cell] if cell else [])]
        lookup = read_lookup(cells, "the cell metadata", replace(options, sheet=sheet), keys, "barcode")
    described = {*key_names(metadata, "metadata"), *(lookup.frame.columns if lookup else ())}
    request = CellRequest(options, cell, gene, count, described, fractional, lookup.frame if lookup else None)
    several = isinstance(counts, list | tuple | Mapping)
    named, notices = named_sources(counts) if several else ({"the counts": counts}, [])
    sources = {name: open_source(source, name, layer, request) for name, source in named.items()}
    if several:
        sources = {name: _labelled(source, name) for name, source in sources.items()}
    table, stacked = _cell_table(sources, several)
    pairs = metadata_keys(table, next(iter(sources.values())).barcode, lookup, several) if lookup else {}
    if lookup and any(source.open_ended for source in sources.values()) and (not several or "source" in pairs):
        sources = {name: with_uncounted_cells(source, name, lookup, pairs) for name, source in sources.items()}
        table, stacked = _cell_table(sources, several)
    plan, trail = _aggregation(sources, gene_names, fractional)
    paths = tuple(dict.fromkeys(path for source in sources.values() for path in source.paths))
    scanned = Cells(table, np.arange(table.height), plan, trail.noting([*notices, *stacked]), paths)
    return scanned._join(lookup, pairs) if lookup else scanned


def _labelled(source: Source, name: str) -> Source:
    return source if name in source.label else replace(source, label=f"{source.label} of {name}")


def _cell_table(sources: Mapping[str, Source], several: bool) -> tuple[pl.DataFrame, list[str]]:
    for source in sources.values():
        if not source.cells.height:
            raise PbframeError(f"There are no cells in {source.label}. Check the file, or leave it out.")
    return stack_cells(sources) if several else (next(iter(sources.values())).cells, [])


def _aggregation(
    sources: Mapping[str, Source], gene_names: str | None, fractional: bool
) -> tuple[Aggregation, AuditTrail]:
    tables, are_genes, notices = {}, {}, []
    for name, source in sources.items():
        are_genes[name], left_out = genes_among(source.genes)
        tables[name], renamed = named_by(source.genes.filter(are_genes[name]), gene_names, source.label)
        notices += [*source.notices, *left_out, *renamed]
    shared = share_genes(tables, frozenset(name for name, source in sources.items() if source.open_ended))
    places = []
    for is_gene, found in zip(are_genes.values(), shared.places, strict=True):
        places.append(np.full(len(is_gene), -1, np.int32))
        places[-1][is_gene] = found
    unassigned = [np.full(source.cells.height, -1, np.int32) for source in sources.values()]
    plan = Aggregation(list(sources.values()), unassigned, places, 0, shared.genes, fractional)
    return plan, shared.trail.noting(notices)
