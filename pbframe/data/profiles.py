"""The table of profiles. A profile is the summed counts of one sample in one stratum."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Profiles:
    """The sample table: one row for each profile."""

    table: pl.DataFrame
    sample_keys: tuple[str, ...]
    stratum_keys: tuple[str, ...]
    varying: Mapping[str, list[str]]
    feature: str = "gene"  # what is counted; for numbers of cells, the column that named their types
    reference: str | None = None  # for numbers of cells, the type that the others are compared with

    @property
    def counts_cells(self) -> bool:
        return self.feature != "gene"

    @property
    def keys(self) -> list[str]:
        return [*self.sample_keys, *self.stratum_keys]

    @property
    def names(self) -> list[str]:
        """One for each profile, from its keys."""
        names = ["_".join(map(str, row)) for row in self.table[self.keys].iter_rows()]
        return names if len(set(names)) == len(names) else [f"{name}_{row}" for row, name in enumerate(names)]
