"""P-values, intervals and false discovery rates. Infinite degrees of freedom mean a known variance."""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr, ndtri_exp, stdtr, stdtrit

from pbframe.numerics.arrays import Floats

CONFIDENCE = 0.95
_RECIPROCAL_DF = np.linspace(0, 1, 1001)
_LOG_CRITICAL = np.log(stdtrit(1 / np.maximum(_RECIPROCAL_DF, 1e-12), (1 + CONFIDENCE) / 2))


def upper_tail(statistic: Floats, df: Floats) -> Floats:
    if np.isinf(df).all():
        return ndtr(-statistic)
    # Most genes lie where the expansion is right to eight digits, and it takes a fifth of the time.
    central = (df >= 10) & (df < 1e9) & (np.square(statistic) < df / 2)
    tail = ndtr(-_normal_score(np.where(central, statistic, 0), np.where(central, df, 10)))
    others = np.flatnonzero(~central)
    tail.flat[others] = stdtr(np.broadcast_to(df, tail.shape).flat[others], -statistic.flat[others])
    return tail


def _normal_score(t: Floats, df: Floats) -> Floats:
    """The z with the same tail as t, by the expansion of Hill (1970)."""
    y, b = (df - 0.5) * np.log1p(t * t / df), 48 * np.square(df - 0.5)
    correction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    return np.copysign((1 + (correction + y + 3) / b) * np.sqrt(y), t)


def joint_p_value(statistic: Floats, df_num: int, df: Floats) -> Floats:
    """`statistic` is a chi-square where the variance is known, and otherwise an F."""
    return chdtrc(df_num, statistic) if np.isinf(df).all() else fdtrc(df_num, df, statistic)


def null_values(alternative: str, threshold: float) -> list[float]:
    """Where a contrast must be tested. Zero is always first, since the interval needs it."""
    bounds = {"two-sided": [threshold, -threshold], "greater": [threshold], "less": [-threshold]}[alternative]
    return [0.0, *(bounds if threshold else [])]


def p_value(
    roots: Mapping[float, Floats], estimate: Floats, df: Floats, alternative: str, threshold: float
) -> tuple[Floats, Floats]:
    """The signed statistic and its p-value, from the signed root at each null value."""
    if alternative == "greater":
        return roots[threshold], upper_tail(roots[threshold], df)
    if alternative == "less":
        return roots[-threshold], upper_tail(-roots[-threshold], df)
    if not threshold:
        return roots[0], 2 * upper_tail(np.abs(roots[0]), df)
    # The chance of an estimate this far from zero when the truth is at the nearer bound (McCarthy and Smyth 2009).
    up = estimate > 0
    near, far = np.where(up, roots[threshold], -roots[-threshold]), np.where(up, roots[-threshold], -roots[threshold])
    p = np.minimum(upper_tail(near, df) + upper_tail(np.maximum(far, np.abs(near)), df), 1)
    return np.copysign(np.maximum(near, 0), estimate), p


def root_for_zeros(deviance: Floats) -> Floats:
    """The z whose upper tail is exp(-deviance / 2), which is the chance that a group has no count at all.

    The deviance's own root would make that several times smaller.
    """
    return np.maximum(-ndtri_exp(-deviance / 2), 0)


def critical_value(df: Floats) -> Floats:
    """The t quantile for a 95% interval."""
    # Interpolated, since the quantile function would cost more than the test.
    position = np.minimum(1 / df, 1) * (len(_RECIPROCAL_DF) - 1)
    below = np.minimum(position.astype(np.intp), len(_RECIPROCAL_DF) - 2)
    critical = np.exp(_LOG_CRITICAL[below] + (position - below) * np.diff(_LOG_CRITICAL)[below])
    critical[df < 1] = stdtrit(np.maximum(df[df < 1], 0.05), (1 + CONFIDENCE) / 2)
    return critical


def interval(estimate: Floats, error: Floats, root: Floats, df: Floats) -> tuple[Floats, Floats]:
    """An interval that excludes zero exactly when the test does, and is Wald's where the test is.

    The bound towards zero takes the test's root as linear from the estimate to zero, and Wald's slope beyond.
    """
    critical, size, statistic_size = critical_value(df), np.abs(estimate), np.abs(root)
    near = np.where(
        statistic_size > critical,
        size * (1 - critical / np.maximum(statistic_size, critical)),
        (statistic_size - critical) * error,
    )
    # Beside a group of few counts the root is convex, and Wald's bound is the safer.
    near = np.minimum(near, np.maximum(size - critical * error, near / 2))
    far = size + critical * error
    return np.where(estimate < 0, -far, near), np.where(estimate < 0, -near, far)


def benjamini_hochberg(p_values: Floats, weights: Floats, total_weight: float | None = None) -> Floats:
    """With a weight for each test (Genovese et al. 2006). NaN marks a row that was not tested, and stays.

    `total_weight` is that of the whole family, if some with large p-values are left out here.
    """
    tested = np.flatnonzero(~np.isnan(p_values))
    weighted = p_values[tested] / weights[tested]
    order = np.argsort(weighted)[::-1]
    total = weights[tested].sum() if total_weight is None else total_weight
    adjusted = np.full(len(p_values), np.nan)
    adjusted[tested[order]] = np.minimum.accumulate(weighted[order] * (total / np.arange(len(order), 0, -1)))
    return np.clip(adjusted, p_values, 1)  # a large weight must not make a discovery of what is not significant alone
