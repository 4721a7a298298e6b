"""Charts with a point for each sample."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import INK, PALETTE, tooltips
from pbframe.report.charts.vega_lite import Spec, label, layers, mark, number

OUTLIERS_NAMED, OTHER = 10, "(other)"
_SHAPE = {"expr": "datum.outlier ? 'triangle' : 'circle'"}
SAMPLE_POINT: dict[str, Any] = {"filled": True, "shape": _SHAPE, "opacity": 0.7, "stroke": INK, "strokeWidth": 0.5}


def fits_palette(column: pl.Series) -> bool:
    return is_continuous(column) or column.n_unique() <= len(PALETTE)


def is_continuous(column: pl.Series) -> bool:
    return column.dtype.is_float() or (column.dtype.is_numeric() and column.n_unique() > len(PALETTE))


def as_labels(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).fill_null("(missing)")


def as_colour(column: pl.Series) -> pl.Series:
    """Numbers, or an Enum of no more levels than there are colours. A level has one colour in every stratum."""
    if is_continuous(column):
        return column.cast(pl.Float64).fill_nan(None)
    text, levels = as_labels(column), as_labels(column.unique().sort(nulls_last=True)).to_list()
    if not fits_palette(column):
        sizes = Counter(text)
        levels = [*sorted(levels, key=lambda level: -sizes[level])[: len(PALETTE) - 1], OTHER]
        text = pl.Series(column.name, [level if level in levels else OTHER for level in text])
    return text.cast(pl.Enum(list(dict.fromkeys(levels))))


def pca(samples: pl.DataFrame, colour: pl.Series, components: Sequence[int], shares: Sequence[float | None]) -> Figure:
    """`samples` has `sample`, `outlier`, `library_size`, and the two scores as `x` and `y`."""
    points = samples.with_columns(pl.col("x", "y").fill_null(0), colour=colour)
    outliers = points["outlier"].arg_true().to_list()
    one, other = (f"PC{number} holds {share or 0:.0%}" for number, share in zip(components, shares, strict=True))
    notes = [f"{one} and {other} of the variance."]
    if outliers:
        notes.append("Triangles are outliers by their residuals.")
    levels = tuple(colour.dtype.categories) if isinstance(colour.dtype, pl.Enum) else ()
    template = Template(_pca_chart, (*components, colour.name, levels))
    places = label_places(points, "sample", outliers[:OUTLIERS_NAMED])
    return Figure("Principal components", template, points.with_columns(places), notes)


def _pca_chart(x: int, y: int, colour: str, levels: tuple[str, ...]) -> Spec:
    position = {"x": number("x", title=f"PC{x}"), "y": number("y", title=f"PC{y}")}
    points = position | {
        "color": label("colour", title=colour, scale={"domain": list(levels)})
        if levels
        else number("colour", title=colour),
        "tooltip": [
            *tooltips("sample", library_size=",.0f"),
            label("colour", title=colour),
            number("x", title=f"PC{x}", format=".3~g"),
            number("y", title=f"PC{y}", format=".3~g"),
        ],
    }
    size = {"expr": "datum.outlier ? 140 : 60"}
    return layers(mark("point", points, size=size, **SAMPLE_POINT), label_layer(position, "sample"))
