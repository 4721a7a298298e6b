"""Diagnostics that refit a stratum: without each unit in turn, and under permuted labels."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.permutations import Shuffler
from pbframe.design.strata import Verdict
from pbframe.errors import PbframeError, unknown
from pbframe.model.columns import FDR, beside, stacked
from pbframe.model.comparing import COMPARED, with_changes
from pbframe.model.fitting import map_fits
from pbframe.model.plan import Plan
from pbframe.model.stratum_fit import StratumFit

FEWEST_PERMUTATIONS = 20  # with fewer, not even one in twenty can be seen
HISTOGRAM_BINS = 20


def _chosen(plan: Plan, fits: Sequence[StratumFit], contrast: Any) -> Iterator[tuple[StratumFit, list[Verdict]]]:
    labels = [verdict.question.label for verdict in plan.verdicts[0]]
    asked = labels if contrast is None else contrast if isinstance(contrast, list | tuple) else [contrast]
    wanted = [getattr(one, "label", one) for one in asked]
    if strange := [label for label in wanted if label not in labels]:
        raise unknown("contrast", strange[0], labels, "this fit")
    chosen = [
        (fit, [v for v in row if v.ok and v.question.label in wanted])
        for fit, row in zip(fits, plan.verdicts, strict=True)
    ]
    if not any(verdicts and fit.model for fit, verdicts in chosen):
        raise PbframeError("That contrast was not tested in any stratum. Choose one that was.")
    return ((fit, verdicts) for fit, verdicts in chosen if verdicts and fit.model)


def influence(
    plan: Plan, fits: Sequence[StratumFit], contrast: Any, by_gene: bool, executor: Executor | None
) -> pl.DataFrame:
    keys, cases = [*plan.table.stratum_keys, "contrast"], []
    for fit, verdicts in _chosen(plan, fits, contrast):
        whole = {
            label: rows
            for (label,), rows in fit.results(verdicts, executor).partition_by("contrast", as_dict=True).items()
        }
        compared = [
            {unit for group in v.groups for unit in fit.stratum.units[group.samples].tolist()} for v in verdicts
        ]
        for unit in sorted(set().union(*compared)):
            own = [verdict for verdict, units in zip(verdicts, compared, strict=True) if unit in units]
            cases.append((fit, unit, own, [whole[verdict.question.label] for verdict in own]))

    def without(case: tuple[StratumFit, int, list[Verdict], list[pl.DataFrame]], pool: Executor) -> pl.DataFrame:
        fit, unit, verdicts, whole = case
        kept = np.flatnonzero(fit.stratum.units != unit)
        stratum = replace(fit.stratum, rows=fit.stratum.rows[kept])
        rest = fit.refitted(stratum, kept, pool).results([stratum.judge(v.question) for v in verdicts], pool)
        name = plan.units.labels[plan.units.codes[fit.stratum.rows[fit.stratum.units == unit][0]]]
        both = beside(
            pl.concat(whole)[[*keys, "gene", *COMPARED]], rest[COMPARED].rename(lambda column: f"{column}_other")
        )
        both = with_changes(both.insert_column(len(keys), pl.lit(name).alias("left_out")))
        return both.rename(lambda column: column.replace("_other", "_without")) if by_gene else _summarise(both, keys)

    return stacked(map_fits(without, cases, executor, "Leaving out units"))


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


def calibrate(
    plan: Plan, fits: Sequence[StratumFit], contrast: Any, permutations: int, seed: int, executor: Executor | None
) -> pl.DataFrame:
    if not all(isinstance(number, int | np.integer) for number in (permutations, seed)) or permutations < 1 or seed < 0:
        raise PbframeError("permutations must be a whole number of at least 1, and seed one of at least 0.")
    frames = []
    for fit, verdicts in _chosen(plan, fits, contrast):
        for verdict in verdicts:
            shuffler = Shuffler(fit.stratum, verdict)
            cases = [(fit.stratum, verdict), *shuffler.draw(permutations, np.random.default_rng(seed))]
            everyone = np.arange(len(fit.stratum.rows))

            def null_row(
                case: Any, pool: Executor, fit: StratumFit = fit, rows: np.ndarray = everyone
            ) -> dict[str, Any]:
                refit = fit if case[0] is fit.stratum else fit.refitted(case[0], rows, pool)
                return _p_value_summary(refit.results([case[1]], pool))

            table = pl.DataFrame(map_fits(null_row, cases, executor, "Permuting labels"))
            frames.append(
                fit.keyed(_described(table, verdict, shuffler, [shuffler.resemblance(*case) for case in cases]))
            )
    return stacked(frames)


def _p_value_summary(results: pl.DataFrame) -> dict[str, Any]:
    p_values = results["p_value"].drop_nulls().to_numpy()
    return {
        "n_tested": len(p_values),
        "n_discoveries": int((results["p_adj"] < FDR).sum()),
        "share_below_0.05": np.count_nonzero(p_values < 0.05) / max(len(p_values), 1),
        "share_below_0.001": np.count_nonzero(p_values < 0.001) / max(len(p_values), 1),
        "p_value_histogram": np.histogram(p_values, HISTOGRAM_BINS, (0, 1))[0].tolist(),
    }


def _described(table: pl.DataFrame, verdict: Verdict, shuffler: Shuffler, resemblance: list[float]) -> pl.DataFrame:
    notes = []
    if shuffler.distinct < FEWEST_PERMUTATIONS:
        notes.append(
            f"The design has too few distinct permutations ({shuffler.distinct:.0f} besides the real labels) to judge "
            "calibration, and each keeps part of any real effect."
        )
    if shuffler.is_interaction:
        notes.append(
            "Permuting several variables turns their main effects into unmodelled structure, so these discoveries "
            "overstate the test's false ones."
        )
    return table.select(
        pl.lit(verdict.question.label).alias("contrast"),
        pl.int_range(pl.len()).alias("permutation"),
        (pl.int_range(pl.len()) == 0).alias("real_labels"),
        pl.Series("resemblance", resemblance),
        pl.all(),
        pl.lit(shuffler.scheme).alias("permuted"),
        pl.lit(shuffler.distinct).alias("distinct_permutations"),
        pl.lit(" ".join(notes) or None, pl.String).alias("note"),
    )
