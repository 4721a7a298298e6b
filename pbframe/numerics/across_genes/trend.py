"""A smooth trend on abundance: local linear regression over bins of genes."""

import numpy as np

from pbframe.numerics.arrays import Floats, Ints

BINS = 60
GENES_FOR_A_TREND = 50
GENES_IN_A_WINDOW = 500  # windows hold at least about this many, or all


class Smoother:
    """Holds what depends on the covariate alone, so that repeated fits are cheap."""

    def __init__(self, covariate: Floats, span: float | None = None) -> None:
        # Rounded, so that summing in another order cannot move a gene to another bin.
        self._centre = covariate.mean().round()
        self._x = x = (covariate - self._centre).round(8)
        ordered = np.sort(x)
        self._knots = np.unique(ordered[np.linspace(0, len(x) - 1, BINS + 1).round().astype(int)])
        self._ordered = ordered
        self._flat = len(x) < GENES_FOR_A_TREND or len(self._knots) < 4
        if self._flat:
            return
        self._bin = np.minimum(self._knots.searchsorted(x, "right"), len(self._knots) - 1) - 1
        self._fraction = (x - self._knots[self._bin]) / np.diff(self._knots)[self._bin]
        sizes = np.bincount(self._bin)
        distance = np.abs(self._knots[:, None] - np.bincount(self._bin, x) / sizes)
        # Each knot weighs the nearest bins by the tricube of their distance. Fewer genes need a wider span.
        share = span or min(1.0, 0.3 + 0.7 * (GENES_IN_A_WINDOW / len(x)) ** (1 / 3))
        bandwidth = np.sort(distance, axis=1)[:, [max(2, int(share * (len(sizes) - 1)))]]
        self._window = np.maximum(1 - (distance / (1.001 * bandwidth)) ** 3, 0) ** 3

    def __call__(self, values: Floats, weights: Floats) -> Floats:
        at_knots = self._at_knots(values, weights)
        if self._flat:
            return np.full(len(values), at_knots[0])
        return at_knots[self._bin] + self._fraction * np.diff(at_knots)[self._bin]

    def tiers(self, top: int) -> tuple[Ints, Floats]:
        """Each gene's tier, and a smooth version of it. Tiers double in size from the `top` most abundant down."""
        count = max(1, int(np.log2(len(self._x) / top + 1)))
        edges = np.unique(self._ordered[len(self._x) - top * (2 ** np.arange(1, count) - 1)])
        tier = edges[edges > self._ordered[0]].searchsorted(self._x, "right")
        sizes = np.bincount(tier)
        return tier, np.interp(self._x, np.bincount(tier, self._x) / sizes, np.arange(len(sizes)))

    def resistant_curve(self, values: Floats) -> tuple[Floats, Floats]:
        """Points to interpolate, after three rounds of Tukey's biweight."""
        weights = np.ones(len(values))
        for _ in range(3):
            residual = np.abs(values - self(values, weights))
            weights = np.square(np.maximum(1 - np.square(residual / (6 * np.median(residual) + 1e-12)), 0))
        return self._knots + self._centre, self._at_knots(values, weights)

    def _at_knots(self, values: Floats, weights: Floats) -> Floats:
        if self._flat:
            return np.full(len(self._knots), np.average(values, weights=weights))
        # A weighted straight line for each knot, from the weighted sums in its window.
        by_x = weights * self._x
        parts = (weights + 1e-12, by_x, by_x * self._x, weights * values, by_x * values)
        total, x, xx, y, xy = (self._window @ np.bincount(self._bin, part) for part in parts)
        mean_x, mean_y = x / total, y / total
        slope = (xy / total - mean_x * mean_y) / (xx / total - mean_x * mean_x + 1e-6)
        return mean_y + slope * (self._knots - mean_x)
