"""The design check: what the metadata says of each stratum and contrast, before any count is read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pbframe.api.cached import cached_table
from pbframe.data.display import Page
from pbframe.data.per_cell import PerCell
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.read import read_pseudobulk
from pbframe.design.balance import Notice, inflation, overlaps, variable_roles
from pbframe.design.cell_study import cell_study
from pbframe.design.model_matrix.matrix import side_by_side
from pbframe.design.settings import Settings
from pbframe.design.strata import Stratum
from pbframe.design.study import Study
from pbframe.design.variables import SampleTable
from pbframe.design.verdicts import Verdict, judge_all
from pbframe.errors import PbframeError, counted, listing
from pbframe.fitting.columns import (
    MOST_ROWS,
    RESERVED,
    SAMPLE_COLUMNS,
    Status,
    beside,
    keyed,
    notice_table,
    plain,
    stacked,
)
from pbframe.io.counts import require_room
from pbframe.io.forks import require_own_process
from pbframe.questions.coefficient_tables import writing_notices

MANY_ROWS, BYTES_PER_ROW = 2**26, 140


def as_pseudobulk(data: Any, samples: Any, reading: Mapping[str, Any]) -> Pseudobulk:
    require_own_process()
    if hasattr(data, "pseudobulk"):
        raise PbframeError('Cells do not replicate, so sum them first: cells.pseudobulk(sample="donor").')
    if isinstance(data, PerCell):
        raise PbframeError("This takes sums, not single cells. Give it the PerCell's `summed`.")
    if not isinstance(data, Pseudobulk):
        return read_pseudobulk(data, samples, **reading)
    if reading or samples is not None:
        raise PbframeError(
            f"The data is already a Pseudobulk, so {listing(reading or ['samples'])} has no effect. Remove it."
        )
    return data


def as_data(data: Any, samples: Any, reading: Mapping[str, Any]) -> Pseudobulk | PerCell:
    bulk = as_pseudobulk(data.summed if isinstance(data, PerCell) else data, samples, reading)
    return data if isinstance(data, PerCell) else bulk


def sample_table_of(bulk: Pseudobulk) -> SampleTable:
    return SampleTable(bulk.samples, bulk.sample_keys, bulk.stratum_keys, bulk.varying, bulk.small_profiles)


def cell_table_of(settings: Settings, cells: PerCell) -> SampleTable:
    """With the columns that describe samples, and those of the cells that the spec may use."""
    summed, table, offset = cells.summed, cells._table, settings.offset or ""
    own = [
        name
        for name in table.columns
        if name not in summed.varying or name in settings.model.mentioned or name in offset
    ]
    named = {*settings.model.mentioned, settings.unit} - {None}
    # With a name that is unknown, all columns stay, so that the message can suggest one.
    frame = table[own] if named <= set(own) else table
    return SampleTable(frame, summed.sample_keys, summed.stratum_keys, {}, summed.small_profiles, "cell")


def study_of(settings: Settings, data: Pseudobulk | PerCell) -> Study:
    bulk = data.summed if isinstance(data, PerCell) else data
    if clashes := RESERVED.intersection([*bulk.stratum_keys, *{bulk.feature} - {"gene"}]):
        raise PbframeError(
            f"The key {listing(sorted(clashes))} has the name of a column of the results. "
            "Copy it to another name with with_columns, and use that as the key."
        )
    require_room(bulk.samples.height, bulk.genes.height)
    table = sample_table_of(bulk)
    study = (
        cell_study(settings, cell_table_of(settings, data), table)
        if isinstance(data, PerCell)
        else Study.of(settings, table)
    )
    if (rows := _result_rows(study, bulk)) > MOST_ROWS:
        raise PbframeError(
            f"The results would have {rows:,} rows, one for each stratum, contrast and gene, and the limit is "
            f"{MOST_ROWS:,}. Take fewer genes with filter_genes, or fewer contrasts at a time."
        )
    return study


def _result_rows(study: Study, bulk: Pseudobulk) -> int:
    return len(study.strata) * len(study.hypotheses) * bulk.genes.height


def _size_notices(study: Study, bulk: Pseudobulk) -> Iterator[str]:
    if (rows := _result_rows(study, bulk)) > MANY_ROWS:
        yield f"The results have {rows:,} rows, and take about {rows * BYTES_PER_ROW / 2**30:,.0f} GiB of memory."
    yield from writing_notices(study, bulk.genes.height)


def design_notices(study: Study, bulk: Pseudobulk) -> list[Notice]:
    clashes = [name for name in SAMPLE_COLUMNS if name in study.table.frame.columns and name != study.settings.offset]
    renamed = [f"In fit.samples, {name} is pbframe's own. Your column is {name}_original." for name in clashes]
    return [
        *(Notice("data", message, {}) for message in (*bulk.notices, *renamed, *_size_notices(study, bulk))),
        *study.notices,
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What a design can answer, from `DesignSpec.check`. Print it, or read its tables, which start with the strata."""

    _study: Study
    _bulk: Pseudobulk

    @classmethod
    def of(cls, settings: Settings, data: Pseudobulk | PerCell) -> "Check":
        return cls(study_of(settings, data), data.summed if isinstance(data, PerCell) else data)

    @cached_table
    def strata(self) -> pl.DataFrame:
        """For each stratum: its samples and units, and its model's columns, rank and residual degrees of freedom."""
        return stacked(keyed(stratum, pl.DataFrame([_size(stratum)])) for stratum in self._study.strata)

    @cached_table
    def contrasts(self) -> pl.DataFrame:
        """For each stratum and contrast: whether it can be tested, and if not, the `reason`.

        It also says whether the contrast compares between or within units, and how much adjustment inflates its
        variance.
        """
        schema = {
            "status": Status,
            "compares": pl.String,
            "fewest_units": pl.Int64,
            "variance_inflation": pl.Float64,
            "reason": pl.String,
            "joint": pl.Boolean,
        }
        return self._by_contrast(_verdict_rows, schema)

    @cached_table
    def groups(self) -> pl.DataFrame:
        """The groups that each contrast compares. `n_units` counts those that inform it, such as complete pairs."""

        def rows(_: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            for group in verdict.groups:
                yield group.name, len(group.samples), group.units, ", ".join(level for _, level in group.levels) or None

        schema = {"group": pl.String, "n_samples": pl.Int64, "n_units": pl.Int64, "level": pl.String}
        return self._by_contrast(rows, schema)

    @cached_table
    def variables(self) -> pl.DataFrame:
        """The `role` of each of the formula's variables in each contrast: `compared`, `covariate` or `factor`."""
        return self._by_contrast(
            lambda stratum, verdict: iter(variable_roles(stratum, verdict).items()),
            {"variable": pl.String, "role": pl.String},
        )

    @property
    def samples(self) -> pl.DataFrame:
        """The sample table that was checked: the pseudobulk's `samples`, or a row for each unsummed cell."""
        return self._study.table.frame.clone()

    @cached_table
    def units(self) -> pl.DataFrame:
        """Each profile by its `row` in `samples`, with the `label` that messages give it, and its `unit`."""
        table, units = self._study.table, self._study.units
        rows = pl.DataFrame({"label": table.labels(), "unit": pl.Series(units.labels).gather(units.codes)})
        rows.insert_column(0, pl.int_range(rows.height, eager=True).alias("row"))
        return stacked(keyed(stratum, rows[stratum.rows]) for stratum in self._study.strata)

    @cached_table
    def members(self) -> pl.DataFrame:
        """The samples of each group, by their row in `fit.samples`."""

        def rows(stratum: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            return ((group.name, row) for group in verdict.groups for row in stratum.rows[group.samples].tolist())

        return self._by_contrast(rows, {"group": pl.String, "row": pl.Int64})

    @cached_table
    def overlap(self) -> pl.DataFrame:
        """Each numeric covariate's range in each group, and the share of samples in the range that all reach."""

        def rows(stratum: Stratum, verdict: Verdict) -> Iterator[tuple[Any, ...]]:
            for found in overlaps(stratum, verdict):
                for group, limits in zip(verdict.groups, found.ranges, strict=True):
                    yield found.covariate, group.name, *limits, found.share

        numbers = dict.fromkeys(("low", "high", "share_in_overlap"), pl.Float64)
        return self._by_contrast(rows, {"covariate": pl.String, "group": pl.String, **numbers})

    @cached_table
    def notices(self) -> pl.DataFrame:
        """Weaknesses of the design that do not stop a fit, each with a `kind` and a `message`."""
        return notice_table(self._study.table, design_notices(self._study, self._bulk))

    @property
    def dropped(self) -> pl.DataFrame:
        """The cells and profiles that were left out before the check, each with a `reason`."""
        return self._bulk.dropped

    @cached_property
    def markers(self) -> frozenset[str]:
        """The labels of the contrasts that `pb.markers` made."""
        return frozenset(hypothesis.label for hypothesis in self._study.hypotheses if hypothesis.rivals)

    @property
    def unit(self) -> str:
        """The column that names the independent biological replicates."""
        return self._study.units.name

    @cached_table
    def matrix(self) -> pl.DataFrame:
        """The model matrix, with a row for each row of the pseudobulk's `samples`."""
        matrix = self._study.matrix
        values = side_by_side(matrix.blocks, matrix.encoded, matrix.size)
        columns = zip(matrix.names, np.ascontiguousarray(values.T), strict=True)
        return beside(*(pl.Series(name, column).to_frame() for name, column in columns))

    def _by_contrast(
        self, rows: Callable[[Stratum, Verdict], Iterator[tuple[Any, ...]]], schema: dict[str, Any]
    ) -> pl.DataFrame:
        frames = []
        for stratum in self._study.strata:
            verdicts = judge_all(stratum, self._study.hypotheses)
            found = [(verdict.hypothesis.label, *row) for verdict in verdicts for row in rows(stratum, verdict)]
            frames.append(keyed(stratum, pl.DataFrame(found, {"contrast": pl.String, **schema}, orient="row")))
        return stacked(frames)

    def _page(self) -> Page:
        study, contrasts = self._study, self.contrasts
        keys = [*study.table.stratum_keys, "contrast"]
        sizes = self.groups.group_by(keys, maintain_order=True).agg(
            units=pl.col("n_units").head(8).cast(pl.String).str.join(" / ")
        )
        shown = plain(contrasts.join(sizes, on=keys, how="left", maintain_order="left"))
        return Page(
            f"Design check of {study.settings.formula}",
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
        yield (
            verdict.status,
            compares,
            verdict.fewest_units,
            inflation(stratum, verdict),
            None,
            verdict.hypothesis.joint,
        )
    else:
        yield verdict.status, None, verdict.fewest_units, None, verdict.reason, verdict.hypothesis.joint
