"""The design check: what the metadata says of each stratum and contrast, before any count is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.display import Page
from pbframe.design.balance import inflation, overlaps
from pbframe.design.matrix import side_by_side
from pbframe.design.strata import Stratum, Verdict
from pbframe.errors import counted
from pbframe.model.columns import Status, beside, keyed, notice_table, plain, stacked
from pbframe.model.plan import Plan


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Print it, or read its tables. Each starts with the stratum keys."""

    _plan: Plan

    @cached_property
    def strata(self) -> pl.DataFrame:
        """The size of each stratum and of its model."""
        return stacked(self._keyed(stratum, pl.DataFrame([_size(stratum)])) for stratum in self._plan.strata)

    @cached_property
    def contrasts(self) -> pl.DataFrame:
        """Whether each contrast can be tested in each stratum, and if not, why."""
        schema = {
            "status": Status,
            "compares": pl.String,
            "fewest_units": pl.Int64,
            "variance_inflation": pl.Float64,
            "reason": pl.String,
        }
        return self._by_contrast(_verdict_rows, schema)

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The groups that each contrast compares. `n_units` counts those that inform it, such as complete pairs."""

        def rows(_: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            return ((group.name, len(group.samples), group.units) for group in verdict.groups)

        return self._by_contrast(rows, {"group": pl.String, "n_samples": pl.Int64, "n_units": pl.Int64})

    @cached_property
    def members(self) -> pl.DataFrame:
        """The samples of each group, by their row in `fit.samples`."""

        def rows(stratum: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            return ((group.name, row) for group in verdict.groups for row in stratum.rows[group.samples].tolist())

        return self._by_contrast(rows, {"group": pl.String, "row": pl.Int64})

    @cached_property
    def overlap(self) -> pl.DataFrame:
        """Each numeric covariate's range in each group, and the share of samples in the range that all reach."""

        def rows(stratum: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            for found in overlaps(stratum, verdict):
                for group, limits in zip(verdict.groups, found.ranges, strict=True):
                    yield found.covariate, group.name, *limits, found.share

        numbers = dict.fromkeys(("low", "high", "share_in_overlap"), pl.Float64)
        return self._by_contrast(rows, {"covariate": pl.String, "group": pl.String, **numbers})

    @cached_property
    def notices(self) -> pl.DataFrame:
        return notice_table(self._plan.table, self._plan.notices)

    @property
    def dropped(self) -> pl.DataFrame:
        return self._plan.bulk.dropped

    @property
    def unit(self) -> str:
        """The column that names the independent biological replicates."""
        return self._plan.units.name

    @cached_property
    def matrix(self) -> pl.DataFrame:
        """The model matrix, with a row for each row of the pseudobulk's `samples`."""
        matrix = self._plan.matrix
        values = side_by_side(matrix.blocks, matrix.encoded, matrix.size)
        columns = zip(matrix.names, np.ascontiguousarray(values.T), strict=True)
        return beside(*(pl.Series(name, column).to_frame() for name, column in columns))

    def _keyed(self, stratum: Stratum, frame: pl.DataFrame) -> pl.DataFrame:
        return keyed(self._plan.table, int(stratum.rows[0]), frame)

    def _by_contrast(
        self, rows: Callable[[Stratum, Verdict], Iterator[tuple[Any, ...]]], schema: dict[str, Any]
    ) -> pl.DataFrame:
        frames = []
        for stratum, verdicts in zip(self._plan.strata, self._plan.verdicts, strict=True):
            found = [(verdict.question.label, *row) for verdict in verdicts for row in rows(stratum, verdict)]
            frames.append(self._keyed(stratum, pl.DataFrame(found, {"contrast": pl.String, **schema}, orient="row")))
        return stacked(frames)

    def _page(self) -> Page:
        plan, contrasts = self._plan, self.contrasts
        keys = [*plan.table.stratum_keys, "contrast"]
        sizes = self.groups.group_by(keys, maintain_order=True).agg(
            units=pl.col("n_units").head(8).cast(pl.String).str.join(" / ")
        )
        shown = plain(contrasts.join(sizes, on=keys, how="left", maintain_order="left"))
        return Page(
            f"Design check of {plan.spec.formula}",
            f"{(contrasts['status'] == 'ok').sum():,} of {counted(contrasts.height, 'contrast')} can be tested. "
            f"The unit of replication is {self.unit}.",
            [self.strata, shown[[*keys, "units", "compares", "variance_inflation", "status"]]],
            self.notices["message"].to_list(),
        )

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def _size(stratum: Stratum) -> dict[str, int]:
    return {
        "n_samples": len(stratum.rows),
        "n_units": len(stratum.unit_sizes),
        "n_columns": sum(block.width for block in stratum.matrix.blocks),
        "rank": stratum.basis.rank,
        "residual_df": stratum.basis.residual_df,
    }


def _verdict_rows(stratum: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
    if verdict.ok:
        compares = f"{'between' if verdict.between_units else 'within'} {stratum.all_units.name}"
        yield verdict.status, compares, verdict.fewest_units, inflation(stratum, verdict), None
    else:
        yield verdict.status, None, verdict.fewest_units, None, verdict.reason
