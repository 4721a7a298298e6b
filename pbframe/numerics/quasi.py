"""Quasi-dispersions: deviance over degrees of freedom, both corrected for small counts (Chen et al. 2025)."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from pbframe.numerics.arrays import Floats, dense_floats
from pbframe.numerics.jit import kernel
from pbframe.numerics.likelihood import unit_deviances

LOWEST_LOG_MEAN, STEP, POINTS = -16.0, 0.25, 100
EVERY_COUNT_UP_TO, GROWTH = 100, 1.01
SATURATED_LEVERAGE = 1 - 1e-4


class MomentTable(NamedTuple):
    """On a grid of log means, from the mean m and variance v of a unit deviance."""

    scale: Floats  # 2m/v
    freedom: Floats  # 2m²/v


def _count_nodes(largest: float) -> tuple[Floats, Floats]:
    """Counts and trapezoid weights that stand for a sum over all counts."""
    steps = np.arange(np.log(largest / EVERY_COUNT_UP_TO) / np.log(GROWTH))
    nodes = np.concatenate([np.arange(EVERY_COUNT_UP_TO), EVERY_COUNT_UP_TO * GROWTH**steps])
    return nodes, np.gradient(nodes)


def moment_table(dispersion: float) -> MomentTable:
    log_mean = LOWEST_LOG_MEAN + STEP * np.arange(POINTS)
    mean = np.exp(log_mean)
    nodes, widths = _count_nodes(mean[-1] * (1.2 + 6 * np.sqrt(dispersion) + 25 * dispersion))
    size = 1 / max(dispersion, 1e-9)
    log_ways = -betaln(nodes + 1, size) - np.log(nodes + size) if size < 1e8 else nodes * np.log(size) - gammaln(nodes + 1)
    log_mass = np.outer(nodes, log_mean - np.log(size + mean))
    log_mass += (log_ways + np.log(widths))[:, None]
    log_mass -= size * np.log1p(mean / size)
    mass = np.exp(np.maximum(log_mass, -100, out=log_mass), out=log_mass)
    mass /= mass.sum(axis=0)
    counts, log_means = (dense_floats(part) for part in np.broadcast_arrays(nodes[:, None], log_mean))
    deviance = unit_deviances(counts, log_means, np.full(POINTS, float(dispersion)))
    mass *= deviance
    first = mass.sum(axis=0)
    scale = 2 * first / (np.einsum("yg,yg->g", mass, deviance) - first**2)
    return MomentTable(scale, scale * first)


@kernel
def corrected(table: MomentTable, deviances: Floats, log_mean: Floats, leverage: Floats) -> Floats:
    """Scale the unit deviances in place, and return the degrees of freedom that each carries."""
    scale, freedom = table
    out = np.empty_like(deviances)
    for i in range(len(deviances)):
        for g in range(deviances.shape[1]):
            position = (log_mean[i, g] - LOWEST_LOG_MEAN) / STEP
            position = min(position, POINTS - 1.000001) if position > 0.0 else 0.0
            below = np.uint32(position)
            above = below + np.uint32(1)
            part = position - below
            room = 1.0 - leverage[i, g] if leverage[i, g] < SATURATED_LEVERAGE else 0.0
            deviances[i, g] *= scale[below] + part * (scale[above] - scale[below])
            out[i, g] = room * (freedom[below] + part * (freedom[above] - freedom[below]))
    return out
