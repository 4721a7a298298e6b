"""`fit.influence`: each contrast refitted without one unit at a time."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pbframe.design.hypotheses import Hypothesis
from pbframe.design.settings import FDR
from pbframe.design.study import Study
from pbframe.design.verdicts import Verdict
from pbframe.diagnostics.comparing import COMPARED, with_changes
from pbframe.fitting.across_strata import chosen_verdicts, map_fits
from pbframe.fitting.columns import stacked
from pbframe.fitting.stratum_fit import StratumFit


class _Case(NamedTuple):
    """One refit."""

    fit: StratumFit
    unit: int  # the one left out
    hypotheses: list[Hypothesis]  # those whose groups hold it
    with_all_units: pl.DataFrame  # their results


def influence(
    study: Study,
    fits: Sequence[StratumFit],
    contrast: Any,
    by_gene: bool,
    only: Mapping[int, set[int]] | None,
    executor: Executor | None,
) -> pl.DataFrame:
    """`only` holds, for some strata by their first row, the units to leave out."""
    keys = [*study.table.stratum_keys, "contrast"]

    def compared(case: _Case) -> pl.DataFrame:
        stratum = case.fit.stratum
        kept = np.flatnonzero(stratum.units != case.unit)
        without = case.fit.refitted(replace(stratum, rows=stratum.rows[kept]), kept, executor).results(
            case.hypotheses, executor
        )
        both = case.with_all_units[[*keys, "gene", *COMPARED]].join(
            without[["contrast", "gene", *COMPARED]], on=["contrast", "gene"], suffix="_other", maintain_order="left"
        )
        both = with_changes(both.insert_column(len(keys), pl.lit(stratum.unit_label(case.unit)).alias("left_out")))
        return both.rename(lambda column: column.replace("_other", "_without")) if by_gene else _summarise(both, keys)

    cases = [
        case
        for fit, verdicts in chosen_verdicts(study, fits, contrast)
        if only is None or fit.stratum.rows[0] in only
        for case in _cases(fit, verdicts, None if only is None else only[fit.stratum.rows[0]], executor)
    ]
    if not cases:
        return pl.DataFrame(schema=dict.fromkeys([*keys, "left_out"], pl.String))
    return stacked(map_fits(compared, cases, executor, "Leaving out units"))


def _cases(
    fit: StratumFit, verdicts: Sequence[Verdict], only: set[int] | None, executor: Executor | None
) -> Iterator[_Case]:
    units_of = {
        verdict.hypothesis: {unit for group in verdict.groups for unit in fit.stratum.units[group.samples].tolist()}
        for verdict in verdicts
    }
    if only is not None:
        units_of = {hypothesis: units & only for hypothesis, units in units_of.items() if units & only}
    if not units_of:
        return
    results = fit.results(list(units_of), executor).partition_by("contrast", as_dict=True)
    for unit in sorted(set().union(*units_of.values())):
        hypotheses = [hypothesis for hypothesis, units in units_of.items() if unit in units]
        yield _Case(fit, unit, hypotheses, pl.concat([results[one.label,] for one in hypotheses], rechunk=False))


def _summarise(both: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    tested, shift = pl.col("p_value_other").is_not_null().any(), pl.col("log2_fc_shift").abs()
    numbers = {
        "n_discoveries_without": (pl.col("p_adj_other") < FDR).sum().cast(pl.Int64),
        "n_lost": pl.col("change").is_in(["lost", "reversed"]).sum().cast(pl.Int64),
        "n_gained": (pl.col("change") == "gained").sum().cast(pl.Int64),
        "log2_fc_correlation": pl.corr("log2_fc", "log2_fc_other").fill_nan(None),
        "max_log2_fc_shift": shift.max(),
        "most_moved_gene": pl.col("gene").filter(shift == shift.max()).first(),
    }
    return both.group_by(*keys, "left_out", maintain_order=True).agg(
        status=pl.when(tested).then(pl.lit("ok").cast(both["status"].dtype)).otherwise(pl.col("status_other").first()),
        n_discoveries=(pl.col("p_adj") < FDR).sum().cast(pl.Int64),
        **{name: pl.when(tested).then(value) for name, value in numbers.items()},
    )
