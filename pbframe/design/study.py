"""Bind a spec's settings to the sample table: the model matrix, the strata, and a verdict on each contrast in each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.balance import Notice, stratum_notices
from pbframe.design.hypotheses import ContrastResolver, Hypothesis
from pbframe.design.language.contrasts import Contrast
from pbframe.design.language.formula import Formula
from pbframe.design.model_matrix.basis import codes_of, is_nested
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.design.names import is_donor_id, names_donors
from pbframe.design.offsets import LIBRARY_SIZE, OffsetExpression
from pbframe.design.outside_columns import coincidence_notices
from pbframe.design.settings import Settings
from pbframe.design.strata import Stratum
from pbframe.design.units import Units, choose_unit, repeating_donor_columns, suspected_units, unmodelled_repeats
from pbframe.design.variables import SampleTable, check_bare_columns
from pbframe.design.verdicts import Verdict, judge_all
from pbframe.errors import PbframeError, counted, listing
from pbframe.numerics.arrays import Ints

REASONS_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Study:
    """All that is known of an analysis before a count is read."""

    settings: Settings
    matrix: ModelMatrix
    units: Units
    offset: OffsetExpression | None
    strata: list[Stratum]
    column_notices: list[str]

    @classmethod
    def of(
        cls, settings: Settings, table: SampleTable, formula: Formula | None = None, unit: str | None = None
    ) -> "Study":
        """Raises if the design is unsafe, or if nothing can be tested. `formula` and `unit` replace the spec's."""
        formula = formula or settings.model
        if LIBRARY_SIZE in formula.variables and LIBRARY_SIZE not in table.frame.columns:
            raise PbframeError(
                f"{LIBRARY_SIZE} is known only once counts are read, so a formula cannot use it. "
                "It already enters through the offset. To adjust for it as well, join it as a column."
            )
        repeating = repeating_donor_columns(table)
        units = Units.of(table, unit or settings.unit or choose_unit(table, formula, repeating))
        suspects = [] if settings.unit else [suspected_units(table, name) for name in repeating if name != units.name]
        ids = [units.name, *filter(is_donor_id, formula.variables)]
        matrix = ModelMatrix(formula, table, ids)
        notices = check_bare_columns(formula, matrix.values, units.codes, ids)
        notices += [
            coder.order_fault()
            for coder in matrix.coders.values()
            if isinstance(coder, Categorical) and coder.lacks_order
        ]
        no_columns = np.empty((matrix.size, 0))
        strata = [
            Stratum(matrix, key, rows, units, no_columns, settings.min_units, settings.needs_residuals)
            for key, rows in split_strata(table)
        ]
        if not any(stratum.repeats for stratum in strata) and (implied := _implied_units(strata, suspects)):
            units, strata = implied, [replace(stratum, all_units=implied) for stratum in strata]
        for stratum in strata:
            _check_independence(stratum, suspects, settings.unit is None and units.name not in table.sample_keys)
        offset = OffsetExpression.of(settings.offset, table) if settings.offset else None
        study = cls(settings, matrix, units, offset, strata, notices)
        study.hypotheses  # noqa: B018 - raises if nothing can be tested
        return study

    @property
    def table(self) -> SampleTable:
        return self.matrix.table

    @cached_property
    def resolver(self) -> ContrastResolver:
        return ContrastResolver(self.matrix)

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """Those of the spec's own contrasts."""
        return self.resolve(self.settings.contrast)

    def resolve(self, contrast: Contrast | Mapping[str, Contrast]) -> list[Hypothesis]:
        """Raises if no stratum can test any of them."""
        hypotheses = self.resolver.hypotheses(contrast)
        verdicts = [verdict for stratum in self.strata for verdict in judge_all(stratum, hypotheses)]
        if not any(verdict.ok for verdict in verdicts):
            raise _nothing_to_test(verdicts, self.table.stratum_keys)
        return hypotheses

    @cached_property
    def notices(self) -> list[Notice]:
        notices = [Notice("data", message, {}) for message in self.column_notices]
        for stratum in self.strata:
            verdicts = judge_all(stratum, self.hypotheses)
            notices += untested_notices(stratum, verdicts)
            notices += stratum_notices(stratum, verdicts)
            notices += coincidence_notices(stratum, verdicts)
        return notices


def _nothing_to_test(verdicts: list[Verdict], stratum_keys: tuple[str, ...]) -> PbframeError:
    reasons = list(dict.fromkeys(verdict.reason for verdict in verdicts))
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"{counted(len(reasons) - REASONS_SHOWN, 'other case')} cannot be tested either."]
    if keys := listing(key for key in stratum_keys if any(key in verdict.hypothesis.variables for verdict in verdicts)):
        reasons.insert(
            0,
            f"Each {keys} is fitted on its own. To compare them, move {keys} from `by` to `sample`.",
        )
    return PbframeError("\n".join(reasons))


def untested_notices(stratum: Stratum, verdicts: list[Verdict]) -> list[Notice]:
    untested = [verdict for verdict in verdicts if not verdict.ok]
    notices = [
        Notice(
            verdict.status,
            f"{verdict.hypothesis.label} is not tested. {verdict.reason}",
            stratum.key,
            verdict.hypothesis.label,
        )
        for verdict in untested[:REASONS_SHOWN]
    ]
    if rest := untested[REASONS_SHOWN:]:
        labels = listing(verdict.hypothesis.label for verdict in rest)
        notices.append(
            Notice(
                rest[0].status,
                f"Also not tested{stratum.where}: {labels}. The design check gives each reason.",
                stratum.key,
            )
        )
    return notices


def split_strata(table: SampleTable) -> list[tuple[dict[str, Any], np.ndarray]]:
    if not table.stratum_keys:
        return [({}, np.arange(table.frame.height))]
    keys = table.frame[list(table.stratum_keys)]
    rows: dict[tuple[Any, ...], list[int]] = {key: [] for key in keys.unique().sort(pl.all()).iter_rows()}
    for row, key in enumerate(keys.iter_rows()):
        rows[key].append(row)
    return [(dict(zip(keys.columns, key, strict=True)), np.array(found)) for key, found in rows.items()]


def _implied_units(strata: list[Stratum], suspects: list[Units]) -> Units | None:
    """Donors outside the formula who each get their own mean all the same, as where a condition has one donor."""
    return next(
        (
            suspect
            for suspect in suspects
            if names_donors(suspect.name)
            and suspect.name not in strata[0].matrix.formula.variables
            and any(_repeats_with_own_means(stratum, codes_of(suspect.codes[stratum.rows])) for stratum in strata)
        ),
        None,
    )


def _repeats_with_own_means(stratum: Stratum, codes: Ints) -> bool:
    return codes.max() + 1 < len(codes) and stratum.has_own_means(codes)


def _check_independence(stratum: Stratum, suspects: list[Units], guessed: bool) -> None:
    """`suspects` are the donor-like columns that repeat, other than the unit."""
    if stratum.repeats and not (stratum.has_random_intercept(stratum.units) or stratum.is_paired):
        raise unmodelled_repeats(stratum.all_units, stratum.rows, stratum.where, guessed)
    for suspect in suspects:
        codes = codes_of(suspect.codes[stratum.rows])
        if not (is_nested(codes, stratum.units) or stratum.has_random_intercept(codes) or stratum.has_own_means(codes)):
            raise unmodelled_repeats(suspect, stratum.rows, stratum.where, guessed=True)
