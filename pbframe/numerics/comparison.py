"""The null model that a contrast is tested against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations, Design

# A contrast between a few of many levels is tested on their samples alone, with the other coefficients held at the
# full fit. That needs those coefficients to be known so well that they add little to the contrast's variance.
MANY_LEVELS = 20
LEAST_OWN_VARIANCE = 0.9


@dataclass(frozen=True, eq=False)
class Comparison:
    full: Design
    null: Design
    weights: Combinations  # on `full`
    direction: Floats  # the change in log means that moves a single contrast by one
    samples: Ints | None = None  # where the test is local
    levels: Ints | None = None
    own_variance: float = 1.0  # the share of the contrast's variance that those samples explain
    share_left_out: float = 0.0  # of the samples

    @property
    def df(self) -> int:
        return self.full.columns - self.null.columns

    def with_random_levels(self, codes: Ints, levels: int) -> "Comparison":
        full, null = (Design(codes, design.dense, levels) for design in (self.full, self.null))
        return Comparison(full, null, self.weights, self.direction)


def compare(design: Design, members: Sequence[Ints], weights: Combinations, on_levels_alone: bool) -> Comparison:
    """`design` has orthogonal columns, and `members` holds the samples of each of its levels.

    `on_levels_alone` says that the contrast gives no covariate a weight.
    """
    levels = np.unique(weights.levels)
    if on_levels_alone and weights.size == 1 and design.levels >= max(MANY_LEVELS, 4 * len(levels)):
        own = np.sum(weights.weights**2 / [len(members[level]) for level in weights.levels])
        share = float(own / (own + np.square(weights.dense).sum()))
        if share >= LEAST_OWN_VARIANCE:
            samples = np.concatenate([members[level] for level in levels])
            local = Design(levels.searchsorted(design.codes[samples]), np.empty((len(samples), 0)), len(levels))
            inner = Combinations(weights.starts, levels.searchsorted(weights.levels), weights.weights, np.empty((1, 0)))
            scope = samples, levels, share, 1 - len(samples) / len(design.codes)
            return Comparison(local, _restricted(local, inner), inner, _direction(local, inner), *scope)
    return Comparison(design, _restricted(design, weights), weights, _direction(design, weights))


def _direction(design: Design, weights: Combinations) -> Floats:
    direction = design.directions(weights)[:, 0]
    return direction / np.square(direction).sum()


def _restricted(design: Design, weights: Combinations) -> Design:
    """The design in which every combination is zero. The levels that they use become dense columns."""
    used = np.unique(weights.levels)
    roots = np.sqrt(design.sizes[used])
    columns = np.hstack([(design.codes[:, None] == used) / roots, design.dense])
    rows = np.hstack([weights.level_matrix(used) / roots, weights.dense])
    _, singular, right = np.linalg.svd(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    free = right[np.count_nonzero(singular > 1e-9) :].T
    others = np.ones(design.levels + 1, dtype=bool)
    others[used] = others[-1] = False
    codes = np.where(others, np.cumsum(others) - 1, -1)[design.codes]
    return Design(codes, np.ascontiguousarray(columns @ free), design.levels - len(used))
