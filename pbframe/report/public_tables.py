"""All that plots and the report may know of a fit: its public tables, and their rows by key."""

from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

from pbframe.design.settings import Settings
from pbframe.io.frames import free_name

Key = tuple[Any, ...]


class CheckTables(Protocol):
    """What they read of a `Check`."""

    @property
    def strata(self) -> pl.DataFrame: ...
    @property
    def contrasts(self) -> pl.DataFrame: ...
    @property
    def groups(self) -> pl.DataFrame: ...
    @property
    def members(self) -> pl.DataFrame: ...
    @property
    def variables(self) -> pl.DataFrame: ...
    @property
    def overlap(self) -> pl.DataFrame: ...
    @property
    def samples(self) -> pl.DataFrame: ...
    @property
    def units(self) -> pl.DataFrame: ...
    @property
    def dropped(self) -> pl.DataFrame: ...
    @property
    def unit(self) -> str: ...


class FitTables(Protocol):
    """What they read of a `Fit`."""

    @property
    def results(self) -> pl.DataFrame: ...
    @property
    def summary(self) -> pl.DataFrame: ...
    @property
    def methods(self) -> pl.DataFrame: ...
    @property
    def genes(self) -> pl.DataFrame: ...
    @property
    def samples(self) -> pl.DataFrame: ...
    @property
    def components(self) -> pl.DataFrame: ...
    @property
    def notices(self) -> pl.DataFrame: ...
    @property
    def residuals(self) -> pl.LazyFrame: ...
    @property
    def spec(self) -> Settings: ...
    @property
    def check(self) -> CheckTables: ...
    @property
    def stratum_keys(self) -> tuple[str, ...]: ...
    def counts(self, genes: Any = None) -> pl.DataFrame: ...


class KeyedRows:
    """A table's rows for each value of its leading key columns, without those columns."""

    def __init__(self, table: pl.DataFrame, keys: Sequence[str]) -> None:
        # A table's own column that has the name of a stratum key carries a suffix, which it no longer needs.
        displaced = {free_name(key, keys): key for key in keys if free_name(key, keys) in table.columns}
        self._table = table.drop(keys).rename(displaced)
        self._rows: dict[Key, pl.Series] = {(): pl.int_range(table.height, eager=True)}
        if keys:
            number = free_name("number", keys)
            found = table[list(keys)].with_row_index(number).group_by(keys).agg(number)
            self._rows = dict(zip(found.drop(number).iter_rows(), found[number], strict=True))

    def __getitem__(self, key: Key) -> pl.DataFrame:
        return self._table[self._rows[key]] if key in self._rows else self._table.clear()
