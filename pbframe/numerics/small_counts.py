"""Moments of deviance residuals under the NB, which are far from the normal ones where counts are small."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from pbframe.numerics.arrays import Floats, Ints, block_buffer, dense_floats, dot
from pbframe.numerics.elementary import exp
from pbframe.numerics.jit import inlined, kernel
from pbframe.numerics.likelihood import Dispersion, unit_deviances

LOWEST_LOG_MEAN, STEP, POINTS = -16.0, 0.25, 100  # the grid of log means
EVERY_COUNT_UP_TO, GROWTH = 100, 1.01  # a sum over counts takes each small one, and then steps of 1%
LADDER = 1.5  # the ratio of one tabulated α to the next


class MomentTable(NamedTuple):
    """Each array is dispersions x a grid of log means.

    A unit deviance with mean m and variance v, times 2m/v, is nearly a chi-square on 2m²/v degrees of freedom (Chen et
    al. 2025). For large counts both are one.
    """

    factors: Floats  # each row's α over that of a sample with unit weight, in rising order
    deviance_scale: Floats  # 2m/v
    deviance_df: Floats  # 2m²/v
    residual_mean: Floats  # of the signed root of the unit deviance
    residual_scale: Floats  # brings its variance down to one, where it is more
    residual_variance: Floats  # once scaled


class CentredResiduals(NamedTuple):
    """Deviance residuals with mean zero under the NB. Each is samples x genes."""

    values: Floats
    variances: Floats  # under the NB: at most one, and less where a count is nearly always zero


def _count_nodes(largest: float) -> tuple[Floats, Floats]:
    """Counts and trapezoid weights that stand for a sum over all counts."""
    steps = np.arange(np.log(largest / EVERY_COUNT_UP_TO) / np.log(GROWTH))
    nodes: Floats = np.concatenate([np.arange(EVERY_COUNT_UP_TO), EVERY_COUNT_UP_TO * GROWTH**steps])
    return nodes, np.gradient(nodes)


def moment_table(dispersion: float, prior_weights: Floats | None = None) -> MomentTable:
    """For samples whose α is `dispersion` over their weight. Unequal ones get the nearest of a fixed ladder of α."""
    if prior_weights is None or (prior_weights == 1).all():
        return _table_for(dispersion)
    steps = np.round(np.log(np.maximum(dispersion / prior_weights, 1e-4)) / np.log(LADDER))
    ladder = LADDER ** np.unique(steps)
    table = MomentTable(*map(np.concatenate, zip(*map(_table_for, ladder.tolist()), strict=True)))
    return table._replace(factors=ladder / max(dispersion, 1e-4))


@lru_cache(maxsize=64)
def _table_for(dispersion: float) -> MomentTable:
    log_mean = LOWEST_LOG_MEAN + STEP * np.arange(POINTS)
    mean = np.exp(log_mean)
    far_in_the_tail = mean[-1] * (1.2 + 6 * np.sqrt(dispersion) + 25 * dispersion)
    nodes, widths = _count_nodes(far_in_the_tail)
    probability = _probabilities(nodes, widths, log_mean, dispersion)
    counts, log_means = (dense_floats(part) for part in np.broadcast_arrays(nodes[:, None], log_mean))
    deviance = unit_deviances(counts, log_means, Dispersion(np.full(POINTS, float(dispersion)), np.ones(len(nodes))))
    residual_mean = dot(probability, np.copysign(np.sqrt(deviance), counts - mean))
    weighted_deviance = np.multiply(probability, deviance, out=probability)
    deviance_mean = weighted_deviance.sum(axis=0)
    deviance_variance = dot(weighted_deviance, deviance) - deviance_mean**2
    deviance_scale = 2 * deviance_mean / deviance_variance
    residual_variance = deviance_mean - residual_mean**2
    return MomentTable(
        factors=np.ones(1),
        deviance_scale=deviance_scale[None],
        deviance_df=(deviance_scale * deviance_mean)[None],
        residual_mean=residual_mean[None],
        residual_scale=np.maximum(residual_variance, 1)[None] ** -0.5,
        residual_variance=np.minimum(residual_variance, 1)[None],
    )


def _probabilities(nodes: Floats, widths: Floats, log_mean: Floats, dispersion: float) -> Floats:
    """nodes x means: the NB probability of the counts that each node stands for."""
    mean, size = np.exp(log_mean), 1 / max(dispersion, 1e-9)
    if size < 1e8:
        log_binomial = -betaln(nodes + 1, size) - np.log(nodes + size)
    else:  # its Poisson limit
        log_binomial = nodes * np.log(size) - gammaln(nodes + 1)
    log_mass = np.outer(nodes, log_mean - np.log(size + mean))
    log_mass += (log_binomial + np.log(widths))[:, None]
    log_mass -= size * np.log1p(mean / size)
    mass = np.exp(np.maximum(log_mass, -100, out=log_mass), out=log_mass)
    mass /= mass.sum(axis=0)
    return mass


def _rows(table: MomentTable, by_sample: Floats) -> Ints:
    """Those for samples with these factors on their α."""
    return np.searchsorted(table.factors[:-1] * table.factors[1:], by_sample * by_sample)


@inlined
def _place(log_mean: float) -> tuple[np.uint64, np.uint64, float]:
    """The grid points on either side, and the fraction of the way from the lower to the higher."""
    position = (log_mean - LOWEST_LOG_MEAN) / STEP
    position = min(position, POINTS - 1.000001) if position > 0.0 else 0.0
    below = np.int32(position)
    return np.uint64(below), np.uint64(below + 1), position - below


def corrected_deviance(
    table: MomentTable, by_sample: Floats, deviances: Floats, log_mean: Floats, one_minus_leverage: Floats
) -> tuple[Floats, Floats]:
    """Each gene's deviance and degrees of freedom."""
    deviance, df = np.zeros((2, deviances.shape[1]))
    _add_corrected(table, _rows(table, by_sample), deviances, log_mean, one_minus_leverage, deviance, df)
    return deviance, df


@kernel
def _add_corrected(
    table: MomentTable,
    rows: Ints,
    deviances: Floats,
    log_mean: Floats,
    one_minus_leverage: Floats,
    deviance: Floats,
    df: Floats,
) -> None:
    for i in range(len(rows)):
        scale, unit_df = table.deviance_scale[rows[i]], table.deviance_df[rows[i]]
        for g in range(len(df)):
            low, high, fraction = _place(log_mean[i, g])
            deviance[g] += deviances[i, g] * (scale[low] + fraction * (scale[high] - scale[low]))
            df[g] += one_minus_leverage[i, g] * (unit_df[low] + fraction * (unit_df[high] - unit_df[low]))


def centred_residuals(
    table: MomentTable, by_sample: Floats, counts: Floats, log_mean: Floats, deviances: Floats
) -> CentredResiduals:
    out = CentredResiduals(block_buffer(counts.shape), block_buffer(counts.shape))
    _fill_centred(table, _rows(table, by_sample), counts, log_mean, deviances, *out)
    return out


@kernel
def _fill_centred(
    table: MomentTable,
    rows: Ints,
    counts: Floats,
    log_mean: Floats,
    deviances: Floats,
    residuals: Floats,
    variances: Floats,
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        centre, scale, variance = table.residual_mean[row], table.residual_scale[row], table.residual_variance[row]
        for g in range(counts.shape[1]):
            size = np.sqrt(deviances[i, g])
            residuals[i, g] = size if counts[i, g] > exp(log_mean[i, g]) else -size
        for g in range(counts.shape[1]):
            low, high, fraction = _place(log_mean[i, g])
            shifted = residuals[i, g] - (centre[low] + fraction * (centre[high] - centre[low]))
            residuals[i, g] = shifted * (scale[low] + fraction * (scale[high] - scale[low]))
            variances[i, g] = variance[low] + fraction * (variance[high] - variance[low])
