"""Moments of deviance residuals under the NB, which are far from the normal ones where counts are small."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from pbframe.numerics.arrays import Floats, dense_floats
from pbframe.numerics.elementary import exp
from pbframe.numerics.jit import inlined, kernel
from pbframe.numerics.likelihood import unit_deviances

LOWEST_LOG_MEAN, STEP, POINTS = -16.0, 0.25, 100
EVERY_COUNT_UP_TO, GROWTH = 100, 1.01


class MomentTable(NamedTuple):
    """On a grid of log means. A unit deviance has mean m and variance v (Chen et al. 2025)."""

    scale: Floats  # 2m/v
    freedom: Floats  # 2m²/v
    residual_mean: Floats
    residual_scale: Floats  # brings the residual's variance down to one
    residual_variance: Floats  # once scaled


def _count_nodes(largest: float) -> tuple[Floats, Floats]:
    """Counts and trapezoid weights that stand for a sum over all counts."""
    steps = np.arange(np.log(largest / EVERY_COUNT_UP_TO) / np.log(GROWTH))
    nodes: Floats = np.concatenate([np.arange(EVERY_COUNT_UP_TO), EVERY_COUNT_UP_TO * GROWTH**steps])
    return nodes, np.gradient(nodes)


def moment_table(dispersion: float) -> MomentTable:
    log_mean = LOWEST_LOG_MEAN + STEP * np.arange(POINTS)
    mean = np.exp(log_mean)
    nodes, widths = _count_nodes(mean[-1] * (1.2 + 6 * np.sqrt(dispersion) + 25 * dispersion))
    size = 1 / max(dispersion, 1e-9)
    log_ways = (
        -betaln(nodes + 1, size) - np.log(nodes + size) if size < 1e8 else nodes * np.log(size) - gammaln(nodes + 1)
    )
    log_mass = np.outer(nodes, log_mean - np.log(size + mean))
    log_mass += (log_ways + np.log(widths))[:, None]
    log_mass -= size * np.log1p(mean / size)
    mass = np.exp(np.maximum(log_mass, -100, out=log_mass), out=log_mass)
    mass /= mass.sum(axis=0)
    counts, log_means = (dense_floats(part) for part in np.broadcast_arrays(nodes[:, None], log_mean))
    deviance = unit_deviances(counts, log_means, np.full(POINTS, float(dispersion)))
    residual_mean = np.einsum("yg,yg->g", mass, np.copysign(np.sqrt(deviance), counts - mean))
    mass *= deviance
    first = mass.sum(axis=0)
    scale = 2 * first / (np.einsum("yg,yg->g", mass, deviance) - first**2)
    variance = first - residual_mean**2
    return MomentTable(scale, scale * first, residual_mean, np.maximum(variance, 1) ** -0.5, np.minimum(variance, 1))


@inlined
def _place(log_mean: float) -> tuple[np.uint64, np.uint64, float]:
    position = (log_mean - LOWEST_LOG_MEAN) / STEP
    position = min(position, POINTS - 1.000001) if position > 0.0 else 0.0
    below = np.int32(position)
    return np.uint64(below), np.uint64(below + 1), position - below


@kernel
def corrected_deviance(table: MomentTable, deviances: Floats, log_mean: Floats, room: Floats) -> tuple[Floats, Floats]:
    """Each gene's deviance and degrees of freedom. `room` is one minus the leverage."""
    scale, freedom = table.scale, table.freedom
    samples, genes = deviances.shape
    deviance, df = np.zeros(genes), np.zeros(genes)
    for i in range(samples):
        for g in range(genes):
            low, high, part = _place(log_mean[i, g])
            deviance[g] += deviances[i, g] * (scale[low] + part * (scale[high] - scale[low]))
            df[g] += room[i, g] * (freedom[low] + part * (freedom[high] - freedom[low]))
    return deviance, df


@kernel
def centred_residuals(table: MomentTable, counts: Floats, log_mean: Floats, deviances: Floats) -> tuple[Floats, Floats]:
    """Deviance residuals with mean zero and variance at most one, and that variance."""
    centre, scale, variance = table.residual_mean, table.residual_scale, table.residual_variance
    residuals, variances = np.empty_like(counts), np.empty_like(counts)
    for i in range(len(counts)):
        for g in range(counts.shape[1]):
            size = np.sqrt(deviances[i, g])
            residuals[i, g] = size if counts[i, g] > exp(log_mean[i, g]) else -size
        for g in range(counts.shape[1]):
            low, high, part = _place(log_mean[i, g])
            shifted = residuals[i, g] - (centre[low] + part * (centre[high] - centre[low]))
            residuals[i, g] = shifted * (scale[low] + part * (scale[high] - scale[low]))
            variances[i, g] = variance[low] + part * (variance[high] - variance[low])
    return residuals, variances
