"""`fit.calibrate`: each contrast refitted under permuted labels."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.permutations import Shuffler
from pbframe.design.settings import FDR
from pbframe.design.strata import Stratum
from pbframe.design.study import Study
from pbframe.design.verdicts import Verdict
from pbframe.errors import PbframeError
from pbframe.fitting.across_strata import chosen_verdicts, map_fits
from pbframe.fitting.columns import keyed, stacked
from pbframe.fitting.stratum_fit import StratumFit

FEWEST_PERMUTATIONS = 20  # with fewer, not even one in twenty can be seen
HISTOGRAM_BINS = 20


def calibrate(
    study: Study, fits: Sequence[StratumFit], contrast: Any, permutations: int, seed: int, executor: Executor | None
) -> pl.DataFrame:
    if not all(isinstance(number, int | np.integer) for number in (permutations, seed)) or permutations < 1 or seed < 0:
        raise PbframeError("permutations must be a whole number of at least 1, and seed one of at least 0.")
    return stacked(
        _permuted(fit, verdict, permutations, seed, executor)
        for fit, verdicts in chosen_verdicts(study, fits, contrast)
        for verdict in verdicts
    )


def _permuted(
    fit: StratumFit, verdict: Verdict, permutations: int, seed: int, executor: Executor | None
) -> pl.DataFrame:
    shuffler, everyone = Shuffler(fit.stratum, verdict), np.arange(len(fit.stratum.rows))
    strata = [fit.stratum, *shuffler.draw(permutations, np.random.default_rng(seed))]

    def summary(stratum: Stratum) -> dict[str, Any]:
        refit = fit if stratum is fit.stratum else fit.refitted(stratum, everyone, executor)
        return _p_value_summary(refit.results([verdict.hypothesis], executor))

    table = pl.DataFrame(map_fits(summary, strata, executor, "Permuting labels"))
    return keyed(fit.stratum, _described(table, verdict, shuffler, list(map(shuffler.resemblance, strata))))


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
        pl.lit(verdict.hypothesis.label).alias("contrast"),
        pl.int_range(pl.len()).alias("permutation"),
        (pl.int_range(pl.len()) == 0).alias("real_labels"),
        pl.Series("resemblance", resemblance),
        pl.all(),
        pl.lit(shuffler.scheme).alias("permuted"),
        pl.lit(shuffler.distinct).alias("distinct_permutations"),
        pl.lit(" ".join(notes) or None, pl.String).alias("note"),
    )
