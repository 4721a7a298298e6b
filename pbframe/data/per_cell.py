"""Cells left unsummed, for a model of each cell's count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.cell_entries import CellReader
from pbframe.data.display import Page, preview
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.errors import counted
from pbframe.io.frames import free_name

BINS, CELLS_IN_A_BIN = 8, 10
BIN_DEPTHS = ("library_size_of_cells", "offset_of_cells")  # columns of the binned samples


@dataclass(frozen=True, eq=False, repr=False)
class PerCell:
    """Unsummed cells, from `Cells.per_cell`. `DesignSpec.check` and `fit` take them in place of a `Pseudobulk`.

    Attributes:
        summed: The `Pseudobulk` of the same cells and genes.
    """

    summed: Pseudobulk
    """The same cells and genes, summed by sample and stratum."""
    _table: pl.DataFrame  # a row for each cell
    _profiles: np.ndarray  # each cell's row in `summed.samples`
    _reader: CellReader
    _sum_by: Callable[[pl.DataFrame, list[str], dict[str, pl.Expr]], Pseudobulk]  # another table of them, keys, `agg`

    @property
    def metadata(self) -> pl.LazyFrame:
        """A row for each cell that is kept, with the columns that describe it."""
        return self._table.lazy()

    @property
    def genes(self) -> pl.DataFrame:
        """A row for each gene: its name in `gene`, then its annotation."""
        return self.summed.genes

    @property
    def sources(self) -> tuple[Path, ...]:
        """Every file or folder that was read."""
        return self.summed.sources

    def filter_genes(self, *predicates: Any, **equals: Any) -> "PerCell":
        """Keep the genes whose annotation passes. A cell's library size still counts all genes."""
        return replace(self, summed=self.summed.filter_genes(*predicates, **equals))

    def binned(self, variables: Sequence[str], along: str | None, depths: pl.DataFrame) -> tuple[Pseudobulk, pl.Series]:
        """Sums by sample, by the factors among `variables` and by bins of the number `along`; and each cell's row.

        Numbers become means. `depths` has each cell's `BIN_DEPTHS`.
        """
        varying = [name for name in variables if name in self.summed.varying]
        numbers = [
            name for name in varying if self._table[name].dtype.is_numeric() and self._table[name].n_unique() > BINS
        ]
        keys = [*self.summed.sample_keys, *(name for name in varying if name not in numbers)]
        table = self._table.with_columns(depths)
        if along in numbers:
            bins = (pl.len() // CELLS_IN_A_BIN).clip(1, BINS) * (pl.col(along).rank("ordinal") - 1) // pl.len()
            name = free_name("bin", table.columns)
            table, keys = (
                table.with_columns((bins + 1).over(*keys, *self.summed.stratum_keys).alias(name)),
                [*keys, name],
            )
        size, offset = BIN_DEPTHS
        totals = {size: pl.col(size).sum(), offset: pl.col(offset).exp().sum().log()}
        found = self._sum_by(table, keys, {name: pl.col(name).mean() for name in numbers} | totals)
        keys, row = [*keys, *found.stratum_keys], free_name("row", table.columns)
        numbered = found.samples[keys].with_row_index(row)
        rows = (
            table[keys].cast(numbered.drop(row).schema).join(numbered, on=keys, how="left", maintain_order="left")[row]
        )
        if self.genes.height < found.genes.height:
            found = found.filter_genes(pl.col("gene").is_in(self.genes["gene"].implode()))
        return replace(found, _trail=self.summed._trail), rows.cast(pl.Int64)

    def _page(self) -> Page:
        extent = f"{counted(self._table.height, 'cell')} in {counted(self.summed.samples.height, 'profile')}"
        return preview(f"PerCell: {extent}, by {counted(self.genes.height, 'gene')}", self._table, self.summed.notices)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()
