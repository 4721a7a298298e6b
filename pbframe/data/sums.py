"""Summed counts, and the promise of them."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl


class Summable(Protocol):
    """Counts by profile and gene, which may still be in their files."""

    @property
    def genes(self) -> pl.DataFrame: ...

    def keep_profiles(self, keep: np.ndarray) -> "Summable": ...

    def keep_genes(self, keep: np.ndarray) -> "Summable": ...

    def compute(self, executor: Executor | None) -> "Sums": ...


@dataclass(frozen=True, eq=False)
class Sums:
    """`counts` is (profiles, genes) in C order: int64, or float64 for estimated counts."""

    genes: pl.DataFrame
    counts: np.ndarray
    gene_offsets: np.ndarray | None = None  # of the same shape: natural logs that add to the profiles' own offsets
    detected: np.ndarray | None = None  # of the same shape: the number of cells in which the gene was seen

    def keep_profiles(self, keep: np.ndarray) -> "Sums":
        return self._taken(self.genes, keep, axis=0)

    def of_profiles(self, rows: np.ndarray) -> "Sums":
        """`rows` rise. Adjacent ones, as a stratum's usually are, are not copied."""
        taken = slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] + 1 == len(rows) else rows
        others = (None if one is None else one[taken] for one in (self.gene_offsets, self.detected))
        return Sums(self.genes, self.counts[taken], *others)

    def keep_genes(self, keep: np.ndarray) -> "Sums":
        return self._taken(self.genes.filter(keep), keep, axis=1)

    def _taken(self, genes: pl.DataFrame, keep: np.ndarray, axis: int) -> "Sums":
        others = (None if one is None else one.compress(keep, axis) for one in (self.gene_offsets, self.detected))
        return Sums(genes, self.counts.compress(keep, axis), *others)

    def compute(self, executor: Executor | None) -> "Sums":
        return self
