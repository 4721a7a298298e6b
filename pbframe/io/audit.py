"""The record of what reading and summing left out."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import polars as pl

from pbframe.io.frames import free_name

_NOTHING_DROPPED = pl.DataFrame(schema={"reason": pl.String})


@dataclass(frozen=True)
class AuditTrail:
    """What was left out on the way, and what must be announced."""

    dropped: pl.DataFrame = field(default_factory=_NOTHING_DROPPED.clone)
    notices: tuple[str, ...] = ()
    small_profiles: pl.DataFrame = field(default_factory=pl.DataFrame)  # the metadata of those under `min_cells`

    def noting(self, notices: Iterable[str]) -> "AuditTrail":
        return replace(self, notices=tuple(dict.fromkeys([*self.notices, *notices])))

    def dropping(self, rows: pl.DataFrame, reason: str) -> "AuditTrail":
        if not rows.height:
            return self
        if "reason" in rows.columns:
            rows = rows.rename({"reason": free_name("reason", rows.columns)})
        rows = rows.with_columns(pl.col(pl.Enum).cast(pl.String), reason=pl.lit(reason))
        dropped = pl.concat([self.dropped, rows], how="diagonal_relaxed")
        return replace(self, dropped=dropped[[*(name for name in dropped.columns if name != "reason"), "reason"]])
