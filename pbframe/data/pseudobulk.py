"""Counts summed by sample and stratum, with the table that describes each profile."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from pbframe.data.abundance import FILTERED, abundance_of
from pbframe.data.display import Page, preview
from pbframe.data.export import as_anndata, exporter
from pbframe.data.profiles import Profiles
from pbframe.data.regrouping import summed_by
from pbframe.data.sums import Summable, Sums
from pbframe.data.verbs import add_columns, keep_mask
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.files import PathLike
from pbframe.io.gene_names import symbol_column
from pbframe.io.keys import Keys, key_names
from pbframe.io.stored import Stored, write_stored
from pbframe.io.tables.joins import JoinKeys, join, read_joined
from pbframe.io.tables.opening import TableOptions

_TABLE = "the sample table"


@dataclass(frozen=True, eq=False, repr=False)
class Pseudobulk:
    """Summed counts, from `Cells.pseudobulk` or `read_pseudobulk`. Methods return new objects.

    A stratum is a part that is analysed apart, usually a cell type. A profile is the sum of one sample in one stratum.

    Attributes:
        sources: The files that were read.
    """

    _profiles: Profiles
    _counts: Summable
    _trail: AuditTrail
    sources: tuple[Path, ...]
    """Every file or folder that was read."""

    @property
    def samples(self) -> pl.DataFrame:
        """A row for each profile: its keys, any `n_cells`, and the metadata that is constant within profiles."""
        return self._profiles.table.clone()

    @property
    def sample_keys(self) -> tuple[str, ...]:
        """The columns that identify a sample."""
        return self._profiles.sample_keys

    @property
    def stratum_keys(self) -> tuple[str, ...]:
        """The columns that identify a stratum; empty without `by`."""
        return self._profiles.stratum_keys

    @property
    def genes(self) -> pl.DataFrame:
        """A row for each gene: its name in `gene`, then its annotation."""
        return self._counts.genes.clone()

    @property
    def feature(self) -> str:
        """What is counted: `gene`, or for numbers of cells the column that named their types."""
        return self._profiles.feature

    @property
    def reference(self) -> str | None:
        """For numbers of cells, any type that the others are compared with."""
        return self._profiles.reference

    @property
    def varying(self) -> Mapping[str, list[str]]:
        """The columns that `samples` lacks because they vary within a profile, each with some samples where it does."""
        return dict(self._profiles.varying)

    @property
    def dropped(self) -> pl.DataFrame:
        """The cells and profiles that were left out, each with a `reason`."""
        return self._trail.dropped.clone()

    @property
    def small_profiles(self) -> pl.DataFrame:
        """The metadata of the profiles that were left out for having fewer than `min_cells` cells."""
        return self._trail.small_profiles.clone()

    @property
    def notices(self) -> tuple[str, ...]:
        """What you should know about how the data were read and summed."""
        return self._trail.notices

    @property
    def counts(self) -> pl.LazyFrame:
        """The sums as a long table, zeros included: the keys, `gene` and `count`. Asking for it reads the counts."""
        keys = self._profiles.table[self._profiles.keys]
        if clash := {"gene", "count"} & set(keys.columns):
            raise PbframeError(f"The key {listing(clash)} would clash in a long table. Copy it to another name first.")
        sums = self.sums()
        profile, gene = (pl.int_range(pl.len()) // sums.genes.height, pl.int_range(pl.len()) % sums.genes.height)
        return pl.LazyFrame({"count": sums.counts.ravel()}).select(
            *(pl.lit(key).gather(profile) for key in keys),
            pl.lit(sums.genes["gene"]).gather(gene).alias(self.feature),
            "count",
        )

    def filter(self, *predicates: Any, **equals: Any) -> "Pseudobulk":
        """Keep the profiles whose row of `samples` passes, as in `filter(pl.col("age") > 18)` or `filter(sex="F")`."""
        table = self._profiles.table
        mask, notices = keep_mask(table, predicates, equals, _TABLE)
        shown = [name for name in table.columns if name in (*self._profiles.keys, "n_cells")]
        trail = self._trail.noting(notices).dropping(table[shown].filter(~mask), FILTERED)
        profiles = replace(self._profiles, table=table.filter(mask))
        return replace(self, _profiles=profiles, _counts=self._counts.keep_profiles(mask.to_numpy()), _trail=trail)

    def with_columns(self, *expressions: Any, **named: Any) -> "Pseudobulk":
        """Add or change columns of `samples` with polars expressions. The keys must still tell the profiles apart."""
        table, notices = add_columns(self._profiles.table, expressions, named, _TABLE)
        keys = table[self._profiles.keys]
        if any(key.has_nulls() or key.dtype.is_nested() for key in keys) or keys.is_duplicated().any():
            raise PbframeError(
                f"After with_columns, {listing(keys.columns)} no longer tell the profiles apart. "
                "Give the new column another name, or change the keys before the counts are summed."
            )
        before = self._profiles.table
        changed = [column.name for column in before if not column.equals(table[column.name])]
        trail = replace(self._trail, small_profiles=self._trail.small_profiles.drop(changed, strict=False))
        return replace(self, _trail=trail)._with_table(table, notices)

    def join(
        self,
        table: Any,
        on: JoinKeys,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> "Pseudobulk":
        """Add the columns of a frame or file, such as a sheet of donors, to `samples`. Every profile stays.

        `table` has one row for each value of `on`: a column, a list of them, or `{"ours": "theirs"}`. `encoding`,
        `decimal` and `sheet` say how to read a file, as in `read_pseudobulk`.
        """
        lookup, pairs = read_joined(table, on, TableOptions(encoding, decimal, sheet))
        joined = join(self._profiles.table, lookup, pairs, "sample")
        sources = tuple(dict.fromkeys([*self.sources, *lookup.paths]))
        return replace(self._with_table(joined.frame, joined.notices), sources=sources)

    def filter_genes(self, *predicates: Any, **equals: Any) -> "Pseudobulk":
        """Keep genes by name or annotation, as in `filter_genes(~pl.col("gene").str.starts_with("MT-"))`.

        Where `gene` holds ids, use the column of symbols, such as CELLxGENE's `feature_name`. Library sizes count only
        the genes that are kept.
        """
        mask, notices = keep_mask(self._counts.genes, predicates, equals, "the gene table", strict=False)
        if mask.all() and (symbols := symbol_column(self.genes)):
            notices.append(f"filter_genes left out no gene. Here gene holds ids, and the symbols are in {symbols}.")
        return replace(self, _counts=self._counts.keep_genes(mask.to_numpy()), _trail=self._trail.noting(notices))

    def regroup(self, sample: Keys = None, by: Keys = None) -> "Pseudobulk":
        """The same sums under other keys. Profiles that then share their keys are added, and so are their `n_cells`.

        Args:
            sample: The column or columns that identify a sample; by default the present ones.
            by: The column or columns that identify a stratum. Without it, there are no strata.
        """
        by = key_names(by, "by")
        sample = key_names(sample, "sample") or tuple(key for key in self.sample_keys if key not in by)
        return Pseudobulk(*summed_by(self._profiles, self.sums(), self._trail, sample, by), self.sources)

    def abundance(self, reference: str | None = None) -> "Pseudobulk":
        """The number of cells of each stratum in each sample, small and empty profiles included. No count is read.

        Args:
            reference: A type that is known not to change. The others are then compared with it, not with all cells.
        """
        return Pseudobulk(*abundance_of(self._profiles, self._trail, reference), self.sources)

    def sums(self, executor: Executor | None = None) -> Sums:
        """The sums as arrays: `counts` has a row for each row of `samples`, and a column for each row of `genes`."""
        return self._counts.compute(executor)

    def collect(self, executor: Executor | None = None) -> "Pseudobulk":
        """Read the counts now. The result holds its sums, and no longer needs its sources."""
        return replace(self, _counts=self.sums(executor))

    def write(self, path: PathLike, executor: Executor | None = None) -> None:
        """Write the format that the name says. `read_pseudobulk` opens each.

        Parquet holds everything. h5ad and zarr hold what `to_anndata` gives. CSV, TSV, xlsx and Feather have a row for
        each gene, and the sample table goes beside them: `counts.csv` gets `counts.samples.csv`.
        """
        path = Path(path).expanduser()
        export = exporter(path)
        sums = self.sums(executor)
        if export:
            export(self._profiles, sums, path)
            return
        stored = Stored(
            samples=self.samples,
            genes=self.genes,
            counts=sums.counts,
            gene_offsets=sums.gene_offsets,
            sample_keys=self.sample_keys,
            stratum_keys=self.stratum_keys,
            varying=dict(self.varying),
            trail=self._trail,
            detected=sums.detected,
            feature=self._profiles.feature,
            reference=self._profiles.reference,
        )
        write_stored(stored, path)

    def to_anndata(self, executor: Executor | None = None) -> Any:
        """An AnnData with a row for each profile and `samples` as its `obs`. Needs `pbframe[anndata]`."""
        return as_anndata(self._profiles, self.sums(executor))

    def _with_table(self, table: pl.DataFrame, notices: Any) -> "Pseudobulk":
        varying = {name: examples for name, examples in self.varying.items() if name not in table.columns}
        profiles = replace(self._profiles, table=table, varying=varying)
        return replace(self, _profiles=profiles, _trail=self._trail.noting(notices))

    def _page(self) -> Page:
        noun = "type" if self._profiles.counts_cells else "gene"
        title = f"Pseudobulk: {counted(self.samples.height, 'profile')} of {counted(self.genes.height, noun)}"
        strata = f", within {listing(self.stratum_keys)}" if self.stratum_keys else ""
        return preview(f"{title}, one for each {listing(self.sample_keys)}{strata}", self.samples, self.notices)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()
