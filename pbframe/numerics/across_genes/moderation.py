"""Empirical Bayes for variances: a scaled-F prior around a trend, robust to hypervariable genes.

Smyth (2004) gives the model, and Phipson et al. (2016) the weaker prior for outliers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, fdtrc

from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Floats, Ints

GENES_FOR_A_PRIOR = 10
MOST_PRIOR_DF = 2000.0
LEAST_DF = 0.01  # a gene with less says nothing about the prior
OUTLIER_SHARE = 0.1  # of the genes: only the most variable can be outliers
# A gene is suspect once its tail probability is under this share of what its rank leads one to expect.
SUSPECT_TAIL = 0.3
ROUNDS = 2
TOP_TIER = 400  # genes
DF_STEP, SQUARES_STEP = 0.03, 0.02  # of the logs' grids


class Moderated(NamedTuple):
    """Each gene's variance before and after borrowing from the others."""

    raw: Floats
    trend: Floats  # the prior's scale
    posterior: Floats
    df: Floats  # of `raw`
    prior_df: Floats

    @classmethod
    def unchanged(cls, variance: Floats, df: Floats) -> "Moderated":
        return cls(variance, variance, variance, df, np.zeros(len(df)))

    @property
    def total_df(self) -> Floats:
        """No gene can have more than all of them have together."""
        return np.minimum(self.df + self.prior_df, self.df.sum())


def moderate(variance: Floats, df: Floats, smooth: Smoother, *, robust: bool = True, tiered: bool = True) -> Moderated:
    """Each variance is taken as trend x F(df, prior df), and the trend and the prior df are fitted in turn.

    With `robust`, genes too variable for that count less, and get a weaker prior. With `tiered`, the prior df follows
    abundance: where counting noise dominates, all genes have nearly one variance, and a single prior df would carry
    that certainty over to the abundant genes, which differ.
    """
    usable = df > LEAST_DF
    if np.count_nonzero(usable) < GENES_FOR_A_PRIOR or not variance[usable].any():
        return Moderated.unchanged(variance, df)
    positive_variance = np.maximum(variance, 1e-3 * np.median(variance[usable & (variance > 0)]))
    positive_df = np.where(usable, df, 1.0)
    unbiased_log_variance = np.log(positive_variance) - _log_bias(positive_df)
    sampling_variance = _log_variance(positive_df)
    tier, position_among_tiers = smooth.tiers(TOP_TIER if tiered else len(df))
    likelihood = _PriorLikelihood(positive_df, tier)

    inlier, prior_df = np.ones(len(df)), np.full(len(df), 10.0)  # `inlier` falls from one to zero for an outlier
    for _ in range(ROUNDS):
        gene_weights = usable * inlier
        log_trend = smooth(unbiased_log_variance, gene_weights / (sampling_variance + _log_variance(prior_df)))
        f_ratio = positive_variance / np.exp(log_trend)
        df_by_tier = likelihood.maximise(f_ratio, gene_weights)
        prior_df = 1 / np.interp(position_among_tiers, np.arange(len(df_by_tier)), 1 / df_by_tier)
        # The smoother gave the true variances' geometric mean, not the scale.
        f_ratio /= np.exp(_log_bias(prior_df if len(df_by_tier) > 1 else df_by_tier))
        if robust:
            inlier = _inlier_weight(f_ratio * usable, positive_df, prior_df)
    trend, least_likely = positive_variance / f_ratio, np.flatnonzero(inlier == inlier.min())
    worst = least_likely[f_ratio[least_likely].argmax()]  # several tails can round to zero
    outlier_df = np.minimum(_weakest_df(f_ratio[worst], positive_df[worst], prior_df[worst]), prior_df)
    prior_df = outlier_df + (prior_df - outlier_df) * inlier
    return Moderated(variance, trend, (prior_df * trend + df * variance) / (prior_df + df), df, prior_df)


def moderate_cv2(cv2: Floats, poisson_cv2: Floats, df: Floats, smooth: Smoother) -> Moderated:
    """For squared coefficients of variation, less their known rise at low counts, which a trend would flatten."""
    typical = poisson_cv2 + max(np.median(cv2 - poisson_cv2), 0)
    relative = moderate(cv2 / typical, df, smooth)
    return relative._replace(raw=cv2, trend=relative.trend * typical, posterior=relative.posterior * typical)


def keep_between(value: Floats, one: Floats, other: Floats) -> Floats:
    return np.clip(value, np.minimum(one, other), np.maximum(one, other))


def _log_bias(df: Floats) -> Floats:
    """E log(χ²/df)."""
    return digamma(df / 2) - np.log(df / 2)


def _log_variance(df: Floats) -> Floats:
    """Var log χ², closely enough for a weight."""
    return (2 + 2 / df) / df


class _Grid(NamedTuple):
    """Positive values of genes in tiers, each split between the two points of a grid of logs around it."""

    slots: Ints  # each gene's lower point, counted through all tiers
    fraction: Floats  # of the way to the next
    points: Floats
    tiers: int

    @classmethod
    def of(cls, values: Floats, step: float, tier: Ints) -> "_Grid":
        position = np.log(values) / step
        below = np.floor(position)
        first, points = below.min(), int(below.max() - below.min()) + 2
        slots = tier * points + (below - first).astype(np.intp)
        return cls(slots, position - below, np.exp((first + np.arange(points)) * step), int(tier.max()) + 1)

    def sums(self, weights: Floats) -> Floats:
        """tiers x points."""
        upper, size = weights * self.fraction, self.tiers * len(self.points)
        sums = np.bincount(self.slots, weights - upper, size) + np.bincount(self.slots + 1, upper, size)
        return sums.reshape(self.tiers, -1).astype(float, copy=False)


class _PriorLikelihood:
    """Of each tier's prior degrees of freedom. On grids, it costs nothing for each gene."""

    def __init__(self, df: Floats, tier: Ints) -> None:
        self._df, self._tier, self._df_grid = df, tier, _Grid.of(df, DF_STEP, tier)

    def maximise(self, ratio: Floats, weights: Floats) -> Floats:
        """`ratio` is each variance over the geometric mean of the true ones."""
        squares, tiers = _Grid.of(ratio * self._df, SQUARES_STEP, self._tier), self._df_grid.tiers
        genes, their_df, by_df = squares.sums(weights), squares.sums(weights * self._df), self._df_grid.sums(weights)
        half_df = self._df_grid.points / 2

        def log_likelihood(log_df: Floats) -> Floats:
            """Of the scaled F distribution, for each tier, less what does not depend on the prior."""
            prior = np.exp(log_df)[:, None]
            scale = prior * np.exp(_log_bias(prior))
            data = (their_df + prior * genes) * np.log1p(squares.points / scale)
            constants = by_df * (half_df * np.log(scale) + betaln(half_df, prior / 2))
            return -data.sum(axis=1) / 2 - constants.sum(axis=1)

        # The best point of a coarse grid, then the peak of a parabola through three points around it, twice.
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


def _inlier_weight(ratio: Floats, df: Floats, prior_df: Floats) -> Floats:
    """One for most genes, falling to zero for those whose tail probability is far below what their rank would have."""
    score = _normal_score(ratio, df, prior_df)
    count = max(1, int(OUTLIER_SHARE * len(score)))
    top = np.flatnonzero(score >= np.partition(score, -count)[-count])
    tail = fdtrc(df[top], prior_df[top], ratio[top])
    rank = np.sort(tail).searchsorted(tail * (1 + 1e-9), "right")
    expected = (rank - 0.5) / len(ratio)
    weight = np.ones(len(ratio))
    weight[top] = np.minimum(tail / (SUSPECT_TAIL * expected), 1)
    return weight


def _weakest_df(ratio: float, df: float, prior_df: float) -> float:
    """The prior df under which this F ratio would be the median."""
    candidates = prior_df * np.geomspace(1, 1e-3, 200)
    return float(np.interp(0.5, np.maximum.accumulate(fdtrc(df, candidates, ratio)), candidates))
