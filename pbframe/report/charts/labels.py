"""Name points on a chart without letting the names cover each other."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pbframe.report.charts.style import HEIGHT, INK, PADDING, WIDTH
from pbframe.report.charts.thinning import unit_range
from pbframe.report.charts.vega_lite import Spec, label, mark, where

LETTER_WIDTH, LINE_HEIGHT, GAP = 7, 10, 5  # pixels
# A name's place beside its point, as (side, lift), best first. Code 0 is for no name.
PLACES = dict(enumerate([(1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)], start=1))

Box = tuple[float, float, float]  # left, right and the height of its middle


def label_places(points: pl.DataFrame, field: str, rows: Sequence[int], insist: bool = False) -> pl.Series:
    """A code of `PLACES` for each point. Earlier `rows` choose first.

    The first is always named. Another with no room is named only if we `insist`.
    """
    codes = np.zeros(points.height, dtype=np.int8)
    across, up = (
        PADDING + unit_range(points[axis]) * (size - 2 * PADDING) for axis, size in (("x", WIDTH), ("y", HEIGHT))
    )
    taken = [(across[row] - 2, across[row] + 2, up[row]) for row in rows]
    for row in rows:
        boxes = {code: _box(across[row], up[row], points[field][row], *place) for code, place in PLACES.items()}
        inside = [code for code, (left, right, _) in boxes.items() if left > 0 and right < WIDTH + 4 * GAP]
        free = (code for code in inside if not any(_collide(boxes[code], other) for other in taken))
        if code := next(free, (insist or row == rows[0]) and (inside or [1])[0]):
            codes[row] = code
            taken.append(boxes[code])
    return pl.Series("label_place", codes)


def _box(x: float, y: float, text: str, side: int, lift: int) -> Box:
    near, far = x + side * GAP, x + side * (GAP + LETTER_WIDTH * len(text))
    return min(near, far), max(near, far), y + lift * GAP


def _collide(one: Box, other: Box) -> bool:
    return one[0] < other[1] and other[0] < one[1] and abs(one[2] - other[2]) < LINE_HEIGHT


def label_layer(position: Spec, field: str) -> Spec:
    side, lift = (f"{[0, *values]}[datum.label_place]" for values in zip(*PLACES.values(), strict=True))
    return mark(
        "text",
        position | {"text": label(field)},
        where("datum.label_place > 0"),
        align={"expr": f"{side} > 0 ? 'left' : 'right'"},
        dx={"expr": f"{side} * {GAP}"},
        dy={"expr": f"{lift} * -{GAP}"},
        fontSize=10,
        color=INK,
    )
