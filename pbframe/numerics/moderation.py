"""Empirical Bayes for variances: a scaled-F prior around a trend, robust to hypervariable genes.

Smyth (2004) gives the model, and Phipson et al. (2016) the weaker prior for outliers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, fdtrc

from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.trend import Smoother

GENES_FOR_A_PRIOR = 10
MOST_PRIOR_DF = 2000.0
LEAST_DF = 0.01  # a gene with less says nothing about the prior
OUTLIER_SHARE = 0.1
SUSPECT_TAIL = 0.3  # of the expected tail probability; less is rarely chance
ROUNDS = 2
TOP_TIER = 400  # genes
_DF_GRID = np.geomspace(0.005, 1e6, 200)


class Moderated(NamedTuple):
    raw: Floats
    trend: Floats
    posterior: Floats
    df: Floats
    prior_df: Floats

    @property
    def total_df(self) -> Floats:
        return np.minimum(self.df + self.prior_df, self.df.sum())


def moderate(variance: Floats, df: Floats, smooth: Smoother, *, robust: bool = True, tiered: bool = True) -> Moderated:
    """With `tiered`, the prior's width follows abundance.

    Where counting noise dominates, all genes have nearly one variance. A single width would carry that certainty
    over to the abundant genes, which differ.
    """
    usable = df > LEAST_DF
    if np.count_nonzero(usable) < GENES_FOR_A_PRIOR or not variance[usable].any():
        return Moderated(variance, variance, variance, df, np.zeros(len(df)))
    floored = np.maximum(variance, 1e-3 * np.median(variance[usable & (variance > 0)]))
    fitted_df = np.where(usable, df, 1.0)
    centred, noise = np.log(floored) - _log_bias(fitted_df), _log_variance(fitted_df)
    tier, place = smooth.tiers(TOP_TIER if tiered else len(df))
    likelihood = _PriorLikelihood(fitted_df, tier)

    plausible, prior_df = np.ones(len(df)), np.full(len(df), 10.0)
    for _ in range(ROUNDS):
        trust = usable * plausible
        ratio = floored / np.exp(smooth(centred, trust / (noise + _log_variance(prior_df))))
        by_tier = likelihood.maximise(ratio, trust)
        prior_df = 1 / np.interp(place, np.arange(len(by_tier)), 1 / by_tier)
        ratio /= np.exp(_log_bias(prior_df))
        if robust:
            plausible = _plausibility(ratio * usable, fitted_df, prior_df)
    trend, worst = floored / ratio, plausible.argmin()
    weakest = np.minimum(_weakest_df(ratio[worst], fitted_df[worst], prior_df[worst]), prior_df)
    own_df = weakest + (prior_df - weakest) * plausible
    return Moderated(variance, trend, (own_df * trend + df * variance) / (own_df + df), df, own_df)


def _log_bias(df: Floats) -> Floats:
    """E log(χ²/df)."""
    return digamma(df / 2) - np.log(df / 2)


def _log_variance(df: Floats) -> Floats:
    """Var log χ², closely enough for a weight."""
    return (2 + 2 / df) / df


class _PriorLikelihood:
    """Of each tier's prior degrees of freedom. The genes' own are put on a grid, to spare a beta function each."""

    def __init__(self, df: Floats, tier: Ints) -> None:
        self._order = np.argsort(tier.astype(np.uint8), kind="stable")
        self._df, self._tier, self._sizes = df[self._order], tier[self._order], np.bincount(tier)
        position = np.log(self._df / _DF_GRID[0]) / np.log(_DF_GRID[1] / _DF_GRID[0])
        below = np.minimum(position.astype(int), len(_DF_GRID) - 2)
        self._cell, self._along = self._tier * len(_DF_GRID) + below, position - below

    def maximise(self, ratio: Floats, weights: Floats) -> Floats:
        """`ratio` is each variance over the geometric mean of the true ones."""
        weights, tiers, cells = weights[self._order], len(self._sizes), len(self._sizes) * len(_DF_GRID)
        share = weights * self._along
        on_grid = np.bincount(self._cell, weights - share, cells) + np.bincount(self._cell + 1, share, cells)
        used = np.flatnonzero(on_grid)
        owner, half = used // len(_DF_GRID), _DF_GRID[used % len(_DF_GRID)] / 2
        spread, starts = ratio[self._order] * self._df, np.cumsum(self._sizes) - self._sizes

        def log_likelihood(log_df: Floats) -> Floats:
            prior = np.exp(log_df)
            scale = prior * np.exp(_log_bias(prior))
            tails = weights * np.log1p(spread * np.repeat(1 / scale, self._sizes))
            data = np.add.reduceat(tails * self._df, starts) + prior * np.add.reduceat(tails, starts)
            constants = on_grid[used] * (half * np.log(scale)[owner] + betaln(half, prior[owner] / 2))
            return -data / 2 - np.bincount(owner, constants, tiers)

        grid = np.linspace(np.log(0.5), np.log(MOST_PRIOR_DF), 7)
        best = grid[np.argmax([log_likelihood(np.full(tiers, point)) for point in grid], axis=0)]
        width = (grid[1] - grid[0]) / 2
        for _ in range(2):
            low, middle, high = (log_likelihood(best + side * width) for side in (-1, 0, 1))
            best += width * np.clip((high - low) / (2 * np.maximum(2 * middle - low - high, 1e-12)), -1.5, 1.5)
            width /= 4
        return np.exp(np.clip(best, grid[0], grid[-1]))


def _normal_score(ratio: Floats, df: Floats, prior_df: Floats) -> Floats:
    """Paulson's approximation to the normal deviate of an F ratio. It only has to rank."""
    top, bottom = 2 / (9 * np.maximum(df, 1.0)), 2 / (9 * np.maximum(prior_df, 1.0))
    root = np.cbrt(ratio)
    return ((1 - bottom) * root - (1 - top)) / np.sqrt(bottom * root * root + top)


def _plausibility(ratio: Floats, df: Floats, prior_df: Floats) -> Floats:
    """One for most genes, falling to zero for those whose tail probability is far below what their rank would have."""
    score = _normal_score(ratio, df, prior_df)
    top = np.flatnonzero(score >= np.partition(score, -(count := max(1, int(OUTLIER_SHARE * len(score)))))[-count])
    tail = fdtrc(df[top], prior_df[top], ratio[top])
    expected = (np.sort(tail).searchsorted(tail * (1 + 1e-9), "right") - 0.5) / len(ratio)
    plausibility = np.ones(len(ratio))
    plausibility[top] = np.minimum(tail / (SUSPECT_TAIL * expected), 1)
    return plausibility


def _weakest_df(ratio: float, df: float, prior_df: float) -> float:
    """The prior under which this variance is unremarkable."""
    candidates = prior_df * np.geomspace(1, 1e-3, 200)
    return float(np.interp(0.5, np.maximum.accumulate(fdtrc(df, candidates, ratio)), candidates))
