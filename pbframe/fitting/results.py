"""Turn a stratum's statistics into the rows of `fit.results`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from pbframe.design.settings import Settings
from pbframe.design.verdicts import Verdict
from pbframe.fitting.columns import EFFECT_COLUMNS, STATUS_CODE, TEST_COLUMNS, frame_of, statuses
from pbframe.methods.protocol import Statistics
from pbframe.numerics import inference
from pbframe.numerics.across_genes.shrinkage import shrink
from pbframe.numerics.arrays import Floats
from pbframe.tasks import ordered_map, together

LN2 = float(np.log(2))
GENE_WEIGHT = " gene weight"  # a column for the adjustment across strata, which then drops it
FEWEST_GENES_FOR_THREADS = 2_000
CLEAR_STATISTIC = 2.0  # beyond this, an estimate over its test statistic is a stable measure of its error


class ContrastRows(NamedTuple):
    """One contrast's results for the tested genes."""

    numbers: dict[str, Floats]  # by column
    status: np.ndarray  # codes of `STATUSES`


def result_rows(
    settings: Settings,
    verdicts: Sequence[Verdict],
    statistics: Iterable[Statistics],
    genes: pl.Series,
    mean_log2_cpm: Floats,
    filter_status: np.ndarray,
    gene_weights: Callable[[Verdict], Floats],
) -> pl.DataFrame:
    """A row for each verdict and gene. Those without statistics get nulls, and a status that says why."""
    contrasts = len(verdicts)
    numbers = {name: np.full((contrasts, len(genes)), np.nan) for name in (*EFFECT_COLUMNS, *TEST_COLUMNS, GENE_WEIGHT)}
    status = np.array(
        [
            filter_status if verdict.ok else np.full_like(filter_status, STATUS_CODE[verdict.status])
            for verdict in verdicts
        ]
    )
    tested = np.flatnonzero(filter_status == STATUS_CODE["ok"])
    row_of = {verdict.hypothesis.label: row for row, verdict in enumerate(verdicts)}
    columns = slice(None) if len(tested) == len(genes) else tested

    def fill(one: Statistics) -> None:
        row, found = row_of[one.verdict.hypothesis.label], _contrast_rows(settings, one, gene_weights(one.verdict))
        status[row, columns] = found.status
        for name, values in found.numbers.items():
            numbers[name][row, columns] = values

    # A list of one is run without threads.
    for _ in ordered_map(
        fill, list(statistics) if contrasts == 1 else statistics, brief=len(tested) < FEWEST_GENES_FOR_THREADS
    ):
        pass
    labels = pl.Series("contrast", list(row_of))
    return frame_of(
        {
            "contrast": labels.gather(np.repeat(np.arange(contrasts, dtype=np.uint32), len(genes))),
            "gene": pl.concat([genes] * contrasts, rechunk=True),
            "mean_log2_cpm": np.tile(mean_log2_cpm, contrasts),
            **{name: values.ravel() for name, values in numbers.items()},
            "status": statuses(status.ravel()),
        }
    )


def _contrast_rows(settings: Settings, statistics: Statistics, gene_weights: Floats) -> ContrastRows:
    tests, effects = together(partial(_tests, settings, statistics, gene_weights), partial(_effects, statistics))
    numbers = tests.numbers | effects
    if not (usable := tests.status != STATUS_CODE["not_converged"]).all():
        numbers = {name: np.where(usable, values, np.nan) for name, values in numbers.items()}
    return ContrastRows(numbers, tests.status)


def _tests(settings: Settings, statistics: Statistics, gene_weights: Floats) -> ContrastRows:
    found = statistics.significance(settings)
    p_value = np.where(statistics.is_usable, found.p_value, np.nan)
    p_adjusted = inference.benjamini_hochberg(p_value, gene_weights)
    numbers = {
        "statistic": found.statistic,
        "df_num": np.full(len(p_value), float(statistics.df_num)),
        "df_den": np.where(np.isinf(statistics.df_den), np.nan, statistics.df_den),
        "p_value": p_value,
        "p_adj": p_adjusted,
        GENE_WEIGHT: gene_weights,
    }
    status = np.where(statistics.unbounded, STATUS_CODE["zero_group"], STATUS_CODE["ok"])
    status[statistics.influential(settings, found, p_adjusted, gene_weights)] = STATUS_CODE["influential"]
    status[np.isnan(p_value)] = STATUS_CODE["not_converged"]
    return ContrastRows(numbers, status)


def _effects(statistics: Statistics) -> dict[str, Floats]:
    if statistics.verdict.hypothesis.joint:
        return {}
    usable = statistics.is_usable
    log2_fc, std_error = statistics.estimate / LN2, statistics.std_error / LN2
    statistic = np.sqrt(statistics.chi_squares[0])
    low, high = inference.interval(log2_fc, std_error, statistic, statistics.df_den)
    shrunk = np.zeros(len(log2_fc))
    shrunk[usable] = shrink(log2_fc[usable], implied_error(log2_fc, std_error, statistic)[usable])
    with np.errstate(over="ignore"):
        fold_change = np.exp2(log2_fc)
    return {
        "log2_fc": log2_fc,
        "fold_change": fold_change,
        "std_error": std_error,
        "conf_low": low,
        "conf_high": high,
        "log2_fc_shrunk": shrunk,
    }


def implied_error(estimate: Floats, std_error: Floats, statistic: Floats) -> Floats:
    """|estimate| / statistic, so that an estimate which one sample carries, and the test doubts, is shrunk hard.

    Near zero that ratio is 0/0, so below `CLEAR_STATISTIC` the standard error makes up the rest.
    """
    size = np.abs(estimate)
    blended = (size + (CLEAR_STATISTIC - statistic) * std_error) / CLEAR_STATISTIC
    return np.where(statistic > CLEAR_STATISTIC, size / np.maximum(statistic, CLEAR_STATISTIC), blended)
