"""Turn a stratum's tests into the rows of `fit.results`."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import polars as pl

from pbframe.design.strata import Verdict
from pbframe.model.columns import CODE, EFFECT_COLUMNS, FDR, STATUSES, TEST_COLUMNS, Status, frame_of
from pbframe.model.exposure import Exposure
from pbframe.model.spec import DesignSpec
from pbframe.model.testing import Statistics, Tested
from pbframe.numerics import inference
from pbframe.numerics.arrays import Floats
from pbframe.numerics.shrinkage import shrink
from pbframe.tasks import ordered_map

LN2 = float(np.log(2))
# The robust statistic, as a share of `ql`'s, below which a few samples and not rounding made the difference.
INFLUENCED = 0.75
HOPELESS = 1.0  # a statistic below this has a p-value far above any false discovery rate


def null_values(spec: DesignSpec) -> list[float]:
    return inference.null_values(spec.alternative, spec.min_log2_fc * LN2)


def result_rows(
    spec: DesignSpec, verdicts: Sequence[Verdict], tested: Iterable[Tested], exposure: Exposure, genes: pl.Series
) -> pl.DataFrame:
    shape = len(verdicts), len(genes)
    numbers = {name: np.full(shape, np.nan) for name in (*EFFECT_COLUMNS, *TEST_COLUMNS)}
    status = np.repeat([CODE["low_count" if verdict.ok else verdict.status] for verdict in verdicts], shape[1]).reshape(
        shape
    )
    places = {id(verdict): place for place, verdict in enumerate(verdicts)}
    columns = slice(None) if len(exposure.tested) == shape[1] else exposure.tested

    def fill(one: Tested) -> None:
        row = places[id(one.verdict)]
        found, status[row, columns] = _finish(spec, one)
        for name, values in found.items():
            numbers[name][row, columns] = values

    for _ in ordered_map(fill, list(tested) if len(verdicts) == 1 else tested):
        pass
    labels = pl.Series("contrast", [verdict.question.label for verdict in verdicts])
    return frame_of(
        {
            "contrast": labels.gather(np.repeat(np.arange(shape[0], dtype=np.uint32), shape[1])),
            "gene": pl.concat([genes] * shape[0], rechunk=True),
            "mean_log2_cpm": np.tile(exposure.abundance, shape[0]),
            **{name: values.ravel() for name, values in numbers.items()},
            "status": pl.Series(STATUSES, dtype=Status).gather(status.ravel()),
        }
    )


def with_global_fdr(results: pl.DataFrame, families: int) -> pl.DataFrame:
    adjusted = results["p_adj"] if families == 1 else inference.benjamini_hochberg(results["p_value"].to_numpy())
    return results.insert_column(results.width - 1, pl.Series("p_adj_global", adjusted, nan_to_null=True))


def _finish(spec: DesignSpec, tested: Tested) -> tuple[dict[str, Floats], np.ndarray]:
    statistics = tested.statistics
    p_value_of = partial(_p_value, spec, tested)
    statistic, p_value = p_value_of(statistics, slice(None))
    usable = tested.converged & np.isfinite(p_value) & np.isfinite(tested.estimate)
    p_value[~usable] = np.nan
    adjusted = inference.benjamini_hochberg(p_value)
    numbers = {
        "statistic": statistic,
        "df_num": np.full(len(p_value), float(tested.df_num)),
        "df_den": np.where(np.isinf(statistics.df), np.nan, statistics.df),
        "p_value": p_value,
        "p_adj": adjusted,
        **({} if tested.verdict.question.joint else _effects(tested, usable)),
    }
    status = np.where(tested.unbounded, CODE["zero_group"], CODE["ok"])
    if tested.plain is not None:
        # Only the p-values that could be called are worth computing.
        hopeful = np.flatnonzero(usable & (np.maximum.reduce(list(tested.plain.squares.values())) > HOPELESS))
        plain_statistic, plain_p = p_value_of(tested.plain, hopeful)
        called = inference.benjamini_hochberg(plain_p) * (usable.sum() / max(len(hopeful), 1)) < FDR
        power = 1 if tested.verdict.question.joint else 2
        weakened = np.abs(statistic[hopeful]) ** power < INFLUENCED * np.abs(plain_statistic) ** power
        status[hopeful[called & weakened & (adjusted[hopeful] >= FDR) & ~tested.unbounded[hopeful]]] = CODE[
            "influential"
        ]
    if not usable.all():
        status[~usable] = CODE["not_converged"]
        numbers = {name: np.where(usable, values, np.nan) for name, values in numbers.items()}
    return numbers, status


def _p_value(
    spec: DesignSpec, tested: Tested, statistics: Statistics, genes: slice | np.ndarray
) -> tuple[Floats, Floats]:
    df, estimate = statistics.df[genes], tested.estimate[genes]
    if tested.verdict.question.joint:
        statistic = statistics.squares[0][genes] / (1 if np.isinf(statistics.df).all() else tested.df_num)
        return statistic, inference.joint_p_value(statistic, tested.df_num, df)
    roots = {
        value: np.copysign(np.sqrt(squares[genes]), estimate - value) for value, squares in statistics.squares.items()
    }
    return inference.p_value(roots, estimate, df, spec.alternative, spec.min_log2_fc * LN2)


def _effects(tested: Tested, usable: np.ndarray) -> dict[str, Floats]:
    estimate, error, root = tested.estimate / LN2, tested.error / LN2, np.sqrt(tested.statistics.squares[0])
    low, high = inference.interval(estimate, error, root, tested.statistics.df)
    # The error that the test implies, so that an estimate which one sample carries is shrunk hard.
    implied = np.where(root > 2, np.abs(estimate) / np.maximum(root, 2), (np.abs(estimate) + (2 - root) * error) / 2)
    shrunk = np.zeros(len(estimate))
    shrunk[usable] = shrink(estimate[usable], implied[usable])
    with np.errstate(over="ignore"):
        return dict(zip(EFFECT_COLUMNS, (estimate, np.exp2(estimate), error, low, high, shrunk), strict=True))
