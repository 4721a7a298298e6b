"""Empirical Bayes for variances: a scaled-F prior around a trend, robust to hypervariable genes.

Smyth (2004) gives the model, and Phipson et al. (2016) the weaker prior for outliers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, fdtrc, polygamma

from pbframe.numerics.arrays import Floats
from pbframe.numerics.trend import Smoother

GENES_FOR_A_PRIOR = 10
MOST_PRIOR_DF = 2000.0
LEAST_DF = 0.01  # a gene with less says nothing about the prior
OUTLIER_SHARE = 0.1
SUSPECT_TAIL = 0.3  # of the expected tail probability; less is rarely chance
ROUNDS = 2
_DF_GRID = np.geomspace(0.005, 1e6, 400)


class Moderated(NamedTuple):
    raw: Floats
    trend: Floats
    posterior: Floats
    df: Floats
    prior_df: Floats

    @property
    def total_df(self) -> Floats:
        return np.minimum(self.df + self.prior_df, self.df.sum())


def moderate(variance: Floats, df: Floats, smooth: Smoother, robust: bool = True) -> Moderated:
    usable = df > LEAST_DF
    if np.count_nonzero(usable) < GENES_FOR_A_PRIOR or not variance[usable].any():
        return Moderated(variance, variance, variance, df, np.zeros(len(df)))
    floored = np.maximum(variance, 1e-3 * np.median(variance[usable & (variance > 0)]))
    fitted_df = np.where(usable, df, 1.0)
    centred = np.log(floored) - _log_bias(fitted_df)
    precision = usable * fitted_df / (2 + 2 / fitted_df)  # about 1 / Var(log s²) within a gene

    plausible, prior_df = np.ones(len(df)), 10.0
    for _ in range(ROUNDS):
        trust = usable * plausible
        ratio = floored / np.exp(smooth(centred, trust * precision / (1 + precision * polygamma(1, prior_df / 2))))
        prior_df = _prior_df(ratio, fitted_df, trust)
        ratio /= np.exp(_log_bias(prior_df))
        if robust:
            plausible = _plausibility(ratio * usable, fitted_df, prior_df)
    trend, worst = floored / ratio, plausible.argmin()
    weakest = _weakest_df(ratio[worst], fitted_df[worst], prior_df)
    own_df = weakest + (prior_df - weakest) * plausible
    return Moderated(variance, trend, (own_df * trend + df * variance) / (own_df + df), df, own_df)


def _log_bias(df: Floats | float) -> Floats:
    """E log(χ²/df)."""
    return digamma(np.divide(df, 2)) - np.log(np.divide(df, 2))


def _prior_df(ratio: Floats, df: Floats, weights: Floats) -> float:
    """Maximum likelihood, where `ratio` is each variance over the geometric mean of the true ones."""
    place = np.log(df / _DF_GRID[0]) / np.log(_DF_GRID[1] / _DF_GRID[0])
    below = np.minimum(place.astype(int), len(_DF_GRID) - 2)
    share = weights * (place - below)
    on_grid = np.bincount(below, weights - share, len(_DF_GRID)) + np.bincount(below + 1, share, len(_DF_GRID))
    used = np.flatnonzero(on_grid)
    spread, weighted_df = ratio * df, weights * df

    def log_likelihood(log_df: float) -> float:
        prior = np.exp(log_df)
        scale = prior * np.exp(_log_bias(prior))
        tails = np.log1p(spread / scale)
        data = np.einsum("g,g", weighted_df, tails) + prior * np.einsum("g,g", weights, tails)
        half = _DF_GRID[used] / 2
        return float(-data / 2 - on_grid[used] @ (half * np.log(scale) + betaln(half, prior / 2)))

    grid = np.linspace(np.log(0.5), np.log(MOST_PRIOR_DF), 7)
    best, width = grid[np.argmax([log_likelihood(point) for point in grid])], (grid[1] - grid[0]) / 2
    for _ in range(2):
        low, middle, high = (log_likelihood(best + side * width) for side in (-1, 0, 1))
        best += width * np.clip((high - low) / (2 * max(2 * middle - low - high, 1e-12)), -1.5, 1.5)
        width /= 4
    return float(np.exp(np.clip(best, grid[0], grid[-1])))


def _normal_score(ratio: Floats, df: Floats, prior_df: float) -> Floats:
    """Paulson's approximation to the normal deviate of an F ratio. It only has to rank."""
    top, bottom = 2 / (9 * np.maximum(df, 1.0)), 2 / (9 * max(prior_df, 1.0))
    root = np.cbrt(ratio)
    return ((1 - bottom) * root - (1 - top)) / np.sqrt(bottom * root * root + top)


def _plausibility(ratio: Floats, df: Floats, prior_df: float) -> Floats:
    """One for most genes, falling to zero for those whose tail probability is far below what their rank would have."""
    score = _normal_score(ratio, df, prior_df)
    top = np.flatnonzero(score >= np.partition(score, -(count := max(1, int(OUTLIER_SHARE * len(score)))))[-count])
    tail = fdtrc(df[top], prior_df, ratio[top])
    expected = (np.sort(tail).searchsorted(tail * (1 + 1e-9), "right") - 0.5) / len(ratio)
    plausibility = np.ones(len(ratio))
    plausibility[top] = np.minimum(tail / (SUSPECT_TAIL * expected), 1)
    return plausibility


def _weakest_df(ratio: float, df: float, prior_df: float) -> float:
    """The prior under which this variance is unremarkable."""
    candidates = prior_df * np.geomspace(1, 1e-3, 200)
    return float(np.interp(0.5, np.maximum.accumulate(fdtrc(df, candidates, ratio)), candidates))
