"""Sizes, and Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pbframe.report.charts.vega_lite import Spec, label, mark, number
from pbframe.report.headings import heading

WIDTH, HEIGHT, PADDING = 290, 260, 10  # pixels
LETTERS_ACROSS, MOST_NAMES_ACROSS = 36, 24
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY = "#222222", "#AAAAAA"
PALETTE = [BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INK, GREY]

DASHED: dict[str, Any] = {"color": INK, "strokeDash": [4, 3], "opacity": 0.6}
PADDED = {"nice": False, "padding": PADDING}  # a scale

CONFIG: dict[str, Any] = {
    "aria": False,  # its descriptions splice titles, and so users' labels, into expressions
    "view": {"continuousWidth": WIDTH, "continuousHeight": HEIGHT, "stroke": None},
    "axis": {"gridColor": "#EEEEEE", "titleFontWeight": "normal", "titleFontSize": 12, "labelLimit": 220},
    "axisQuantitative": {"tickCount": 6},
    "legend": {
        "orient": "bottom",
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "columns": 4,
        "columnPadding": 6,
        "symbolOpacity": 1,
    },
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": WIDTH},
    "font": "Helvetica, Arial, sans-serif",
    "title": {"anchor": "start", "subtitleColor": "#555555", "subtitleFontSize": 11, "offset": 10},
    "range": {"category": PALETTE, "ramp": {"scheme": "viridis"}},
}


def colours(field: str, meanings: Mapping[str, str], **options: Any) -> Spec:
    return label(field, title=None, scale={"domain": list(meanings), "range": list(meanings.values())}, **options)


def tooltips(*texts: str, **numbers: str) -> list[Spec]:
    """Text fields, then numeric ones with their formats."""
    return [
        *(label(name, title=heading(name)) for name in texts),
        *(number(name, title=heading(name), format=form) for name, form in numbers.items()),
    ]


def diverging(limit: float) -> Spec:
    return {"range": [BLUE, "white", VERMILION], "domain": [-limit, 0, limit], "interpolate": "rgb", "clamp": True}


def shades(darkest: str) -> Spec:
    """For a share."""
    return {"domain": [0, 1], "range": ["white", darkest], "interpolate": "rgb"}


def group_axis(angle: int | None) -> Spec:
    return {"labels": False, "ticks": False} if angle is None else {"labelAngle": angle, "labelLimit": 130}


def label_angle(names: pl.Series) -> int | None:
    """None where no angle would make so many names legible; tooltips still give them."""
    distinct = names.unique().to_list()
    if len(distinct) > MOST_NAMES_ACROSS:
        return None
    return -45 if len(distinct) * (max(map(len, distinct)) + 1) > LETTERS_ACROSS else 0


def guide(**position: Spec) -> Spec:
    """One dashed line, however many rows the chart has."""
    return mark("rule", position, {"sample": 1}, **DASHED)
