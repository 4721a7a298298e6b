"""How many of the changed genes would a study of another size find? From a pilot's own depths and dispersions."""

from collections.abc import Iterable
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtrit

from pbframe.design.settings import FDR, Settings
from pbframe.design.verdicts import Verdict
from pbframe.errors import PbframeError
from pbframe.fitting.columns import STATUS_CODE, frame_of, statuses
from pbframe.fitting.gene_weights import TYPICAL_EFFECT
from pbframe.fitting.results import LN2
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.arrays import Floats

MOST_GENES, MOST_DEPTHS = 2000, 16  # even steps through each stand for all
PRIOR_DF = 4.0  # that moderation adds to a gene's own, at the least


class Scenarios(NamedTuple):
    """The studies to plan for."""

    units: list[float]
    log2_fc: list[float]
    cells: list[float]  # NaN stands for the pilot's own
    changed: float

    @classmethod
    def of(cls, units: Any, log2_fc: Any, cells: Any, changed: Any) -> "Scenarios":
        found = cls(
            _numbers("units", units, 1),
            _numbers("log2_fc", log2_fc, 0),
            [np.nan] if cells is None else _numbers("cells", cells, 0),
            *_numbers("changed", [changed], 0),
        )
        if found.changed >= 1 or max(found.log2_fc) > 30 or any(number % 1 for number in found.units):
            raise PbframeError("units must be whole numbers, changed a share below 1, and log2_fc on the log2 scale.")
        return found


def _numbers(name: str, given: Any, above: float) -> list[float]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values or not all(isinstance(value, Real) and above < float(value) < 1e9 for value in values):
        raise PbframeError(f"{name} takes a number above {above}, or a list of them, not {given!r}.")
    return sorted({float(value) for value in values})


def power_rows(scenarios: Scenarios, fit: StratumFit, verdict: Verdict, rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each scenario. `rows` are the contrast's in `fit.results`."""
    samples = fit.stratum.matrix.table.frame[fit.stratum.rows]
    own_cells = samples["n_cells"].cast(pl.Float64).to_numpy().mean() if "n_cells" in samples.columns else np.nan
    if np.isnan(own_cells) and not np.isnan(scenarios.cells[0]):
        raise PbframeError("cells needs the pilot's own numbers of cells. Give the samples a column n_cells.")
    cases = np.array(list(product(scenarios.log2_fc, scenarios.cells, scenarios.units)))
    found = np.full(len(cases), np.nan)
    known = rows["std_error"].is_not_null().to_numpy()
    if known.any() and not verdict.rivals:
        pilot = _PilotStudy.of(fit, verdict, rows["std_error"].to_numpy()[fit.tested] * LN2)
        found[:] = [
            pilot.power(LN2 * size, np.nan_to_num(cells / own_cells, nan=1), units, scenarios.changed)
            for size, cells, units in cases
        ]
    code = STATUS_CODE["not_estimable" if verdict.ok else verdict.status]
    columns = {
        "log2_fc": cases[:, 0],
        "cells": np.nan_to_num(cases[:, 1], nan=own_cells),
        "units": cases[:, 2].astype(np.int64),
    }
    return frame_of({**columns, "power": found, "status": statuses(np.where(np.isnan(found), code, STATUS_CODE["ok"]))})


class _PilotStudy(NamedTuple):
    """Some genes and depths that stand for a stratum's."""

    means: Floats  # depths x genes
    dispersion: Floats  # all variance but counting noise, per sample
    weight_squares: float  # of the contrast's weights on the samples, for one unit a group
    df_per_unit: float  # that a further unit in each group adds
    df_lost: float  # to the model's other terms
    settings: Settings

    @classmethod
    def of(cls, fit: StratumFit, verdict: Verdict, errors: Floats) -> "_PilotStudy":
        assert fit.method is not None and verdict.weights is not None
        stratum, totals = fit.stratum, fit.data.counts.sum(axis=0)
        order = np.flatnonzero(np.isfinite(errors))[np.argsort(totals[np.isfinite(errors)], kind="stable")]
        genes = order[:: -(-len(order) // MOST_GENES)]
        size = np.exp(fit.depths.offset - fit.depths.offset.max())
        depths = np.quantile(
            size / size.sum(), (np.arange(min(len(size), MOST_DEPTHS)) + 0.5) / min(len(size), MOST_DEPTHS)
        )
        means, squares = np.outer(depths, totals[genes]), float(stratum.basis.variances(verdict.weights)[0])
        if stratum.is_mixed or verdict.by_unit_scores:
            dispersion = np.maximum(np.square(errors[genes]) / squares - 1 / means.mean(axis=0), 0)
            df = stratum.replication(verdict.weights).df
        else:
            dispersion, df = fit.method.count_model.models.dispersion[genes], stratum.basis.residual_df
        units = len(verdict.groups) / sum(1 / max(group.units, 1) for group in verdict.groups)
        df_per_unit = max(np.ceil((df + 1e-6) / units), 1)
        return cls(means, dispersion, squares * units, df_per_unit, df_per_unit * units - df, fit.settings)

    def power(self, effect: float, depth: float, units: float, changed: float) -> float:
        """The effect lowers one side's counts, which is the harder case."""

        def variance(*folds: float) -> Floats:
            information = [(1 / (self.dispersion + 1 / (depth * fold * self.means))).mean(axis=0) for fold in folds]
            return self.weight_squares / units * np.mean(1 / np.array(information), axis=0)

        df = max(self.df_per_unit * units - self.df_lost, 1) + PRIOR_DF
        # The likelihood ratio of a large change behaves like a z with the variance at the middle of it.
        z = (effect - self.settings.threshold) / np.sqrt(variance(np.exp(-effect / 3), np.exp(-2 * effect / 3)))
        counting = self.weight_squares / units / (depth * self.means.mean(axis=0))
        weights = 1 / (TYPICAL_EFFECT**2 + counting) if self.settings.min_count == "auto" else np.ones(len(z))
        weights, power = weights / weights.mean(), 1.0
        grid = np.geomspace(1e-12, FDR, 60)
        critical = -stdtrit(df, grid / (2 if self.settings.alternative == "two-sided" else 1))
        for _ in range(20):  # Benjamini and Hochberg's threshold, at the share of genes that it calls
            threshold = FDR * changed * power / (1 - FDR * (1 - changed))
            cut = np.interp(np.log(threshold * weights + 1e-300), np.log(grid), critical)
            power = float(ndtr((z - cut) / np.sqrt(1 + cut**2 / (2 * df))).mean())
        return power
