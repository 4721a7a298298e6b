"""Bind a spec to a pseudobulk's metadata: the model matrix, the strata, and a verdict on each contrast in each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.grouping import too_few_cells
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.read import read_pseudobulk
from pbframe.design.balance import Notice, stratum_notices
from pbframe.design.contrasts import Contrast
from pbframe.design.matrix import ModelMatrix
from pbframe.design.questions import Resolver
from pbframe.design.strata import Stratum, Verdict
from pbframe.design.units import (
    Units,
    choose_unit,
    has_fixed_term,
    is_donor_id,
    repeating_donor_columns,
    suspected_units,
    unmodelled_repeats,
)
from pbframe.design.variables import SampleTable, question_bare_columns
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.forks import require_own_process
from pbframe.model.columns import RESERVED, SAMPLE_COLUMNS
from pbframe.model.offsets import LIBRARY_SIZE, Offset
from pbframe.model.spec import DesignSpec

Verdicts = list[list[Verdict]]  # strata x contrasts
REASONS_SHOWN = 3


def as_pseudobulk(data: Any, samples: Any, reading: Mapping[str, Any]) -> Pseudobulk:
    require_own_process()
    if hasattr(data, "pseudobulk"):
        raise PbframeError('Cells do not replicate, so sum them first: cells.pseudobulk(sample="donor").')
    if not isinstance(data, Pseudobulk):
        return read_pseudobulk(data, samples, **reading)
    if reading or samples is not None:
        raise PbframeError(
            f"The data is already a Pseudobulk, so {listing(reading or ['samples'])} has no effect. Remove it."
        )
    return data


@dataclass(frozen=True, eq=False)
class Plan:
    spec: DesignSpec
    bulk: Pseudobulk
    matrix: ModelMatrix
    units: Units
    offset: Offset | None
    strata: list[Stratum]
    column_notices: list[str]

    @classmethod
    def of(cls, spec: DesignSpec, bulk: Pseudobulk) -> "Plan":
        table = SampleTable(
            bulk.samples, bulk.sample_keys, bulk.stratum_keys, bulk.varying, too_few_cells(bulk.dropped)
        )
        _check_names(spec, table)
        repeating = repeating_donor_columns(table)
        units = Units.of(table, spec.unit or choose_unit(table, spec.model, repeating))
        suspects = [] if spec.unit else [suspected_units(table, name) for name in repeating if name != units.name]
        ids = [units.name, *filter(is_donor_id, spec.model.variables)]
        matrix = ModelMatrix(spec.model, table, ids)
        notices = question_bare_columns(spec.model, matrix.values, units.codes, ids)
        if spec.model.group not in (None, units.name):
            raise PbframeError(
                f"The random intercept is on {spec.model.group}, but the unit is {units.name}. "
                "They must be one column: remove `unit`, or make the other a fixed term."
            )
        strata = [Stratum(matrix, key, rows, units) for key, rows in _split(table)]
        for stratum in strata:
            _check_independence(stratum, suspects, guessed=spec.unit is None and units.name not in table.sample_keys)
        plan = cls(spec, bulk, matrix, units, Offset.of(spec.offset, table) if spec.offset else None, strata, notices)
        plan.verdicts  # noqa: B018 - raises if nothing can be tested
        return plan

    @property
    def table(self) -> SampleTable:
        return self.matrix.table

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver(self.matrix)

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.judge(self.spec.contrast)

    def judge(self, contrast: Contrast | Mapping[str, Contrast]) -> Verdicts:
        questions = self.resolver.questions(contrast)
        verdicts = [[stratum.judge(question) for question in questions] for stratum in self.strata]
        if not any(verdict.ok for row in verdicts for verdict in row):
            raise _nothing_to_test([verdict for row in verdicts for verdict in row], self.table.stratum_keys)
        return verdicts

    @cached_property
    def notices(self) -> list[Notice]:
        clashes = [name for name in SAMPLE_COLUMNS if name in self.table.frame.columns and name != self.spec.offset]
        renamed = [f"In fit.samples, {name} is pbframe's own. Your column is {name}_original." for name in clashes]
        notices = [Notice("data", message, {}) for message in (*self.bulk.notices, *self.column_notices, *renamed)]
        for stratum, verdicts in zip(self.strata, self.verdicts, strict=True):
            notices += untested_notices(stratum, verdicts)
            notices += stratum_notices(stratum, verdicts)
        return notices


def _nothing_to_test(verdicts: list[Verdict], stratum_keys: tuple[str, ...]) -> PbframeError:
    reasons = list(dict.fromkeys(verdict.reason for verdict in verdicts))
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"{counted(len(reasons) - REASONS_SHOWN, 'other case')} cannot be tested either."]
    if keys := listing(key for key in stratum_keys if any(key in verdict.question.variables for verdict in verdicts)):
        reasons.insert(0, f"Each {keys} is fitted on its own. To compare them, move {keys} from `by` to `sample`.")
    return PbframeError("\n".join(reasons))


def untested_notices(stratum: Stratum, verdicts: list[Verdict]) -> list[Notice]:
    untested = [verdict for verdict in verdicts if not verdict.ok]
    notices = [
        Notice(
            verdict.status,
            f"{verdict.question.label} is not tested. {verdict.reason}",
            stratum.key,
            verdict.question.label,
        )
        for verdict in untested[:REASONS_SHOWN]
    ]
    if rest := untested[REASONS_SHOWN:]:
        labels = listing(verdict.question.label for verdict in rest)
        notices.append(
            Notice(
                rest[0].status,
                f"Also not tested{stratum.where}: {labels}. check.contrasts gives each reason.",
                stratum.key,
            )
        )
    return notices


def _check_names(spec: DesignSpec, table: SampleTable) -> None:
    if clashes := RESERVED.intersection(table.stratum_keys):
        raise PbframeError(
            f"The key {listing(sorted(clashes))} has the name of a column of the results. "
            "Copy it to another name with with_columns, and use that as the key."
        )
    if LIBRARY_SIZE in spec.model.variables and LIBRARY_SIZE not in table.frame.columns:
        raise PbframeError(
            f"{LIBRARY_SIZE} is known only once counts are read, so a formula cannot use it. "
            "It already enters through the offset. To adjust for it as well, join it as a column."
        )


def _split(table: SampleTable) -> list[tuple[dict[str, Any], np.ndarray]]:
    if not table.stratum_keys:
        return [({}, np.arange(table.frame.height))]
    keys = table.frame[list(table.stratum_keys)]
    rows: dict[tuple[Any, ...], list[int]] = {key: [] for key in keys.unique().sort(pl.all()).iter_rows()}
    for row, key in enumerate(keys.iter_rows()):
        rows[key].append(row)
    return [(dict(zip(keys.columns, key, strict=True)), np.array(found)) for key, found in rows.items()]


def _check_independence(stratum: Stratum, suspects: list[Units], guessed: bool) -> None:
    if stratum.repeats and not (stratum.is_mixed or stratum.is_paired):
        raise unmodelled_repeats(stratum.all_units, stratum.rows, stratum.where, guessed)
    for suspect in suspects:
        codes = suspect.codes[stratum.rows]
        pairs = len(set(zip(codes.tolist(), stratum.units.tolist(), strict=True)))
        within_units = pairs == len(np.unique(codes))
        if not (within_units or has_fixed_term(stratum.basis, codes)):
            raise unmodelled_repeats(suspect, stratum.rows, stratum.where, guessed=True)
