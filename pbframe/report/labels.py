"""Name points on a chart without letting the names cover each other."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from pbframe.report.style import HEIGHT, INK, WIDTH
from pbframe.report.thinning import unit_range

LETTER_WIDTH, LINE_HEIGHT, GAP = 7.5, 12, 6  # pixels
LEFT, RIGHT = -1, 1


def label_sides(points: pl.DataFrame, field: str, rows: Sequence[int], insist: bool = False) -> pl.Series:
    """The side of its point on which each row is named, or 0. Earlier rows choose first."""
    across, up = unit_range(points["x"]) * WIDTH, unit_range(points["y"]) * HEIGHT
    sides = np.zeros(points.height, dtype=np.int8)
    taken = [(across[row] - 2, across[row] + 2, up[row]) for row in rows]
    for row in rows:
        x, y, length = across[row], up[row], LETTER_WIDTH * len(points[field][row])
        boxes = {RIGHT: (x + GAP, x + GAP + length, y), LEFT: (x - GAP - length, x - GAP, y)}
        inside = [side for side, (start, end, _) in boxes.items() if start > -2 * GAP and end < WIDTH + 8 * GAP]
        free = [side for side in inside if not any(_collide(boxes[side], other) for other in taken)]
        if free or insist:
            sides[row] = side = (free or inside or [RIGHT])[0]
            taken.append(boxes[side])
    return pl.Series("label_side", sides)


def _collide(one: tuple[float, float, float], other: tuple[float, float, float]) -> bool:
    return one[0] < other[1] and other[0] < one[1] and abs(one[2] - other[2]) < LINE_HEIGHT


def label_layer(base: Any, field: str) -> Any:
    text = base.transform_filter("datum.label_side != 0").mark_text(
        align=alt.expr("datum.label_side > 0 ? 'left' : 'right'"),
        dx=alt.expr(f"datum.label_side * {GAP}"),
        fontSize=10,
        color=INK,
    )
    return text.encode(text=f"{field}:N")
