"""Draw fewer points where they cover each other, and say so."""

from dataclasses import dataclass

import numpy as np
import polars as pl

DISCOVERY_SHARE = 0.7  # of the points, where discoveries must be thinned too


@dataclass(frozen=True)
class Budget:
    """How many points a chart may draw."""

    points: int
    keeps_discoveries: bool = True

    def thin(self, points: pl.DataFrame, noun: str = "genes") -> tuple[pl.DataFrame, list[str]]:
        """`points` has `x` and `y`, and may flag rows as `discovery`, or as `pinned` to keep them in any case."""
        if points.height <= self.points:
            return points, []
        called, pinned = (_flag(points, name) for name in ("discovery", "pinned"))
        most_discoveries = (
            points.height
            if self.keeps_discoveries
            else max(DISCOVERY_SHARE * self.points, self.points - (~called).sum())
        )
        kept = pinned | _sparsest(points, called, int(most_discoveries))
        kept |= _sparsest(points, ~called, int(max(self.points - kept.sum(), (1 - DISCOVERY_SHARE) * self.points)))
        if kept.all():
            return points, []
        note = f"Crowded areas are thinned: {kept.sum():,} of {points.height:,} {noun} are drawn"
        if hidden := int((called & ~kept).sum()):
            note += f", and {hidden:,} of the {called.sum():,} discoveries are not"
        elif called.any():
            note += ", with every discovery"
        return points.filter(kept), [f"{note}."]


def _flag(points: pl.DataFrame, name: str) -> np.ndarray:
    return points[name].to_numpy() if name in points.columns else np.zeros(points.height, dtype=bool)


def unit_range(values: pl.Series) -> np.ndarray:
    numbers = values.to_numpy()
    return (numbers - numbers.min()) / (np.ptp(numbers) or 1)


def _sparsest(points: pl.DataFrame, among: np.ndarray, most: int) -> np.ndarray:
    """Take points from each square of a grid in turn. It has at most `most` squares, so a lone point always stays."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(among))
    side = max(int(most**0.5), 1)
    across, up = (np.minimum(unit_range(points[axis])[rows] * side, side - 1).astype(int) for axis in "xy")
    squares = across * side + up
    order = np.argsort(squares.astype(np.min_scalar_type(side * side)), kind="stable")  # a narrow type sorts faster
    turn = np.empty(len(rows), dtype=int)
    turn[order] = np.arange(len(rows)) - np.searchsorted(squares[order], squares[order])
    kept = np.zeros(points.height, dtype=bool)
    kept[rows[np.argsort(turn, kind="stable")[:most]]] = True
    return kept
