"""Maximise many small objectives at once over log variances, by Newton steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, Ints

Objective = Callable[[Floats], Floats]  # parameters x problems -> problems
# From some problems, their points and their lower bounds: the value, the slope and minus the second derivatives.
Derivatives = Callable[[Ints, Floats, Floats], tuple[Floats, Floats, Floats]]

DIFFERENCE_STEP = 2e-3
LONGEST_STEP = 1.5
MOST_ROUNDS = 150


class Optimum(NamedTuple):
    """Where each search ended."""

    point: Floats  # parameters x problems
    slope: Floats  # parameters x problems: zero unless the point is at a bound
    curvature: Floats  # parameters x parameters x problems: minus the second derivatives
    converged: Flags


def maximise(
    objective_for: Callable[[Ints], Objective], start: Floats, low: Floats, high: Floats, tolerance: float
) -> Optimum:
    """One or two parameters. `objective_for(problems)` gives the objective of those not yet settled."""
    return climb(
        lambda problems, point, floor: _derivatives(objective_for(problems), point, floor), start, low, high, tolerance
    )


def climb(derivatives: Derivatives, start: Floats, low: Floats, high: Floats, tolerance: float) -> Optimum:
    size, count = start.shape
    best = Optimum(
        np.clip(start, low, high), np.zeros((size, count)), np.zeros((size, size, count)), np.zeros(count, bool)
    )
    best_so_far, best_value = best.point.copy(), np.full(count, -np.inf)
    active = np.arange(count)
    for _ in range(MOST_ROUNDS):
        point, floor, ceiling = best.point[:, active], low[:, active], high[:, active]
        value, slope, curvature = derivatives(active, point, floor)
        at_bound = ((point <= floor) & (slope <= 0)) | ((point >= ceiling) & (slope >= 0))
        target = _within_bounds(point, _step(slope, curvature, at_bound), floor, ceiling)
        worse = value < best_value[active] - 1e-6
        # After a step that lost, go halfway back.
        target = np.where(worse, (point + best_so_far[:, active]) / 2, target)
        better = active[~worse]
        best_so_far[:, better], best_value[better] = point[:, ~worse], value[~worse]
        best.point[:, active], best.slope[:, active], best.curvature[..., active] = target, slope * at_bound, curvature
        settled = (np.abs(target - point).max(axis=0) < tolerance) | (~worse & (np.abs(slope).max(axis=0) < 1e-6))
        best.converged[active] = settled
        active = active[~settled]
        if not len(active):
            break
    return best


def _within_bounds(point: Floats, step: Floats, floor: Floats, ceiling: Floats) -> Floats:
    """Shorten the whole step to the first bound that it meets. Clipping each parameter alone would zigzag."""
    to_bound = np.where(step < 0, point - floor, ceiling - point)
    share = np.where(to_bound > DIFFERENCE_STEP, np.minimum(to_bound / (np.abs(step) + 1e-100), 1), 1).min(axis=0)
    return np.clip(point + share * (1 + 1e-9) * step, floor, ceiling)


def _derivatives(objective: Objective, point: Floats, floor: Floats) -> tuple[Floats, Floats, Floats]:
    """Central differences around a point that is moved just inside the floor, then carried back to it."""
    centre = np.maximum(point, floor + DIFFERENCE_STEP)
    moves = DIFFERENCE_STEP * np.eye(len(point))[:, :, None]
    value = objective(centre)
    up, down = (np.array([objective(centre + side * move) for move in moves]) for side in (1, -1))
    curvature = np.eye(len(point))[:, :, None] * ((2 * value - up - down) / DIFFERENCE_STEP**2)
    if len(point) == 2:
        curvature[0, 1] = curvature[1, 0] = (
            up[0] + up[1] - value - objective(centre + DIFFERENCE_STEP)
        ) / DIFFERENCE_STEP**2
    slope = (up - down) / (2 * DIFFERENCE_STEP)
    back = point - centre
    return value + (slope * back).sum(axis=0), slope - (curvature * back).sum(axis=1), curvature


def _step(slope: Floats, curvature: Floats, at_bound: Flags) -> Floats:
    slope = slope * ~at_bound
    # Where the objective is flat or convex, this floor keeps the step short and uphill.
    diagonal = np.maximum(np.einsum("kkg->kg", curvature), np.abs(slope) / 4 + 1e-12)
    step = slope / diagonal
    if len(slope) == 2:
        limit = 0.95 * np.sqrt(diagonal[0] * diagonal[1])
        cross = np.clip(curvature[0, 1], -limit, limit) * ~at_bound.any(axis=0)
        step = (slope * diagonal[::-1] - cross * slope[::-1]) / (diagonal[0] * diagonal[1] - cross**2)
    # Exact for a chi-square likelihood of a log variance, where Newton's own step falls short or overshoots.
    return np.clip(-np.log1p(-np.minimum(step, 0.75)), -LONGEST_STEP, LONGEST_STEP)
