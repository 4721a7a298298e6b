"""Which responses are shared between strata, and which are specific?"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import ndtri

from pbframe.design.settings import FDR
from pbframe.fitting.columns import STATUS_CODE, frame_of, statuses
from pbframe.fitting.gene_weights import TYPICAL_EFFECT
from pbframe.fitting.results import LN2
from pbframe.numerics import inference
from pbframe.numerics.across_genes.sharing import Evidence, borrow, with_empirical_null
from pbframe.numerics.arrays import Flags, Floats, for_genes
from pbframe.numerics.combining import simes
from pbframe.questions.effects_by_stratum import EffectsByStratum, SumTest, implied_errors
from pbframe.tasks import ordered_map

LEAST_CORRELATION, MOST_CORRELATION = 0.05, 0.9
LOCAL_OVER_MEAN_RATE = 5.0  # the last gene of a list is about this much likelier to be false than the list's mean
# Ambient RNA makes up a few percent of a cell's counts, so it matters where a gene is this much commoner elsewhere.
AMBIENT_RATIO = 10.0


def average(effects: EffectsByStratum, weighted: bool) -> pl.DataFrame:
    """A row for each gene."""
    strata = effects.known.sum(axis=0)
    found = effects.test(effects.against_zero().total().times(1 / np.maximum(strata, 1)), strata > 0)
    differences = _specific_tests(effects)
    heterogeneity = simes(np.array([_p_values(one) for one in differences]))
    weights = _weights(found.counting, weighted)
    table = _table([found], [_status(effects, range(len(effects.known)), strata > 0)], weighted)
    adjusted = inference.benjamini_hochberg(heterogeneity, weights)
    more = frame_of({"n_strata": strata, "heterogeneity_p_value": heterogeneity, "heterogeneity_p_adj": adjusted})
    return table.hstack(more).select(pl.exclude("status"), "status")


def specific(effects: EffectsByStratum, weighted: bool) -> pl.DataFrame:
    """A row for each stratum and gene. All strata are one family, since the question is asked of all at once."""
    tested = effects.known & (effects.known.sum(axis=0) > 1)
    return _table(_specific_tests(effects), [_status(effects, [s], own) for s, own in enumerate(tested)], weighted)


def between(effects: EffectsByStratum, weighted: bool) -> pl.DataFrame:
    """A row for each gene, of the first of two strata less the second."""
    tested = effects.known[0] & effects.known[1]
    found = effects.test(effects.terms(0).plus(effects.terms(1).times(-1.0)), tested)
    return _table([found], [_status(effects, [0, 1], tested)], weighted)


def _specific_tests(effects: EffectsByStratum) -> list[SumTest]:
    total, others = effects.total(), effects.known.sum(axis=0) - 1

    def test(stratum: int) -> SumTest:
        own = effects.terms(stratum)
        difference = own.plus(total.without(own).times(-1 / np.maximum(others, 1)))
        return effects.test(difference, effects.known[stratum] & (others > 0))

    return list(ordered_map(test, range(len(effects.known))))


def _p_values(found: SumTest) -> Floats:
    return 2 * inference.upper_tail(np.abs(found.estimate / found.std_error), found.df)


def _weights(counting: Floats, weighted: bool) -> Floats:
    return 1 / ((TYPICAL_EFFECT / LN2) ** 2 + counting) if weighted else np.ones(len(counting))


def _table(tests: Sequence[SumTest], status: Sequence[np.ndarray], weighted: bool) -> pl.DataFrame:
    found = SumTest(*map(np.concatenate, zip(*tests, strict=True)))
    p_values, margin = _p_values(found), found.std_error * inference.critical_value(np.nan_to_num(found.df, nan=1.0))
    columns = {
        "log2_fc": found.estimate,
        "std_error": found.std_error,
        "conf_low": found.estimate - margin,
        "conf_high": found.estimate + margin,
        "statistic": found.estimate / found.std_error,
        "df_den": found.df,
        "p_value": p_values,
        "p_adj": inference.benjamini_hochberg(p_values, _weights(found.counting, weighted)),
    }
    return frame_of({**columns, "status": statuses(np.concatenate(status))})


def _status(effects: EffectsByStratum, strata: Sequence[int], tested: Flags) -> np.ndarray:
    """Where there is no test: why a stratum has no estimate, or else that there is nothing to compare."""
    codes = np.full(len(tested), STATUS_CODE["not_estimable"])
    for stratum in reversed(strata):
        lacking = effects.rows[stratum]["p_value"].is_null().to_numpy()
        codes[lacking] = effects.rows[stratum]["status"].to_physical().to_numpy()[lacking]
    return np.where(tested, STATUS_CODE["ok"], codes)


def borrowed(effects: EffectsByStratum, weighted: bool) -> pl.DataFrame:
    """A row for each stratum and gene."""
    out, genes = np.full((4, *effects.known.shape), np.nan), effects.known.sum(axis=0) > 0
    if genes.any():
        found = borrow(_evidence(effects, genes), None)
        out[:3, :, genes] = (
            found.mean.T,
            np.sqrt(np.maximum(found.mean_square - np.square(found.mean), 0)).T,
            found.false_sign_rate.T,
        )
    out[:, ~effects.known] = np.nan
    _keep_own_evidence(out, effects.rows)
    for rates, means in zip(out[2], out[3], strict=True):
        ordered = np.sort(rates)
        running = np.cumsum(ordered) / np.arange(1, len(rates) + 1)
        means[:] = np.where(np.isnan(rates), np.nan, running[ordered.searchsorted(rates, "right") - 1])
    status = np.concatenate([_status(effects, [s], own) for s, own in enumerate(effects.known)])
    columns = dict(zip(("log2_fc", "std_error", "lfsr", "s_value"), out.reshape(4, -1), strict=True))
    return frame_of({**columns, "status": statuses(status)})


def _keep_own_evidence(found: Floats, rows: Sequence[pl.DataFrame]) -> None:
    """`found` starts with the estimates, their errors and their false sign rates, each as strata x genes.

    A prior that is learnt from all genes does not know the few with huge effects. It must not overrule what several
    strata show clearly by themselves.
    """
    names = ("conf_low", "conf_high", "std_error", "p_adj")
    low, high, error, adjusted = (np.array([one[name].to_numpy() for one in rows]) for name in names)
    rate = LOCAL_OVER_MEAN_RATE * adjusted
    overruled = (rate < FDR) & ((rate < FDR).sum(axis=0) > 1) & ((found[0] < low) | (found[0] > high))
    for values, own in zip(found, (np.clip(found[0], low, high), error, np.minimum(found[2], rate)), strict=False):
        values[overruled] = own[overruled]


def _evidence(effects: EffectsByStratum, genes: Flags) -> Evidence:
    """Errors are widened until a normal z is as extreme as the stratum's own t."""
    estimate, precision = np.zeros((2, *effects.known.shape))
    for stratum, (rows, known) in enumerate(zip(effects.rows, effects.known, strict=True)):
        rows = rows.filter(known)
        estimate[stratum, known], error = rows["log2_fc"].to_numpy(), implied_errors(rows)
        t = np.maximum(np.abs(estimate[stratum, known]) / error, 1e-3)
        z = -ndtri(np.maximum(inference.upper_tail(t, rows["df_den"].fill_null(np.inf).to_numpy()), 1e-300))
        precision[stratum, known] = z / t / error
    # The correlation that gives the precision-weighted sum the variance that the units show.
    errors = np.array([rows["std_error"].fill_null(np.inf).to_numpy() for rows in effects.rows])
    total = effects.total(1 / np.square(errors))
    shared = effects.test(total, effects.known.sum(axis=0) > 1)
    if_independent, if_alike = np.square(1 / errors).sum(axis=0), np.square((1 / errors).sum(axis=0))
    correlation = np.nan_to_num((np.square(shared.std_error) - if_independent) / (if_alike - if_independent + 1e-300))
    correlation = np.clip(correlation, LEAST_CORRELATION, MOST_CORRELATION)
    mean = for_genes(total, genes).times(1 / if_independent[genes])
    return with_empirical_null(estimate.T[genes], precision.T[genes], correlation[genes], mean.effective_genes())


def ambient(rows: Sequence[pl.DataFrame], names: Sequence[str], share_samples: Flags) -> pl.DataFrame:
    """A row for each stratum and gene. `share_samples` is strata x strata."""

    def column(name: str) -> Floats:
        return np.array([one[name].to_numpy() for one in rows])

    abundance, effect, error, called = (
        column("mean_log2_cpm"),
        column("log2_fc"),
        column("std_error"),
        column("p_value") < FDR,
    )
    parts, genes = [], np.arange(abundance.shape[1])
    for stratum, own in enumerate(effect):
        # A change that is clearly larger than the source's own is more than leakage.
        alike = called & (effect * own > 0) & (np.abs(own) - np.abs(effect) < 2 * np.hypot(error, error[stratum]))
        excess = np.where(alike & share_samples[stratum, :, None], abundance - abundance[stratum], -np.inf)
        source = excess.argmax(axis=0)
        flagged = pl.Series(called[stratum] & (excess[source, genes] > np.log2(AMBIENT_RATIO)))
        found = frame_of(
            {
                "source": pl.Series(names).gather(source),
                "source_ratio": np.exp2(excess[source, genes]),
                "source_log2_fc": effect[source, genes],
            }
        )
        is_tested = rows[stratum]["log2_fc"].is_not_null()
        found = found.select(pl.when(is_tested).then(flagged).alias("ambient"), pl.when(flagged).then(pl.all()))
        parts.append(rows[stratum][["log2_fc", "p_adj"]].hstack([*found, rows[stratum]["status"]]))
    return pl.concat(parts)
