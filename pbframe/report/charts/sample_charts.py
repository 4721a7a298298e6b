"""Charts with a point for each sample."""

from collections import Counter
from collections.abc import Sequence

import altair as alt
import polars as pl

from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import BLUE, GREY, INK, PALETTE, VERMILION, WIDTH, group_axis, label_angle, tooltips

OUTLIERS_NAMED, OTHER = 10, "(other)"
JITTER = 0.2  # of the width of a group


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


def _pca_chart(x: int, y: int, colour: str, levels: tuple[str, ...]) -> Chart:
    base = alt.Chart().encode(x=alt.X("x:Q", title=f"PC{x}"), y=alt.Y("y:Q", title=f"PC{y}"))
    shape = alt.expr("datum.outlier ? 'triangle' : 'circle'")
    points = base.mark_point(filled=True, size=alt.expr("datum.outlier ? 140 : 60"), opacity=0.8, shape=shape).encode(
        color=(alt.Color("colour:N").scale(domain=list(levels)) if levels else alt.Color("colour:Q")).title(colour),
        tooltip=tooltips("sample", "colour", library_size=",.0f"),
    )
    return alt.layer(points, label_layer(base, "sample"))


def expression(gene: str, samples: pl.DataFrame, x: pl.Series) -> Figure:
    """`samples` has `sample`, `unit`, `count`, `cpm` and `outlier`. Each row is drawn at its value of `x`."""
    continuous = is_continuous(x)
    points = samples.with_columns(
        x=x.cast(pl.Float64).fill_nan(None) if continuous else as_labels(x), y=(pl.col("cpm") + 1).log(2)
    )
    paired = points.select("unit", "x").unique()["unit"].is_duplicated().any()
    # A paired unit keeps its place in every group, so that the lines stay parallel.
    place = pl.col("unit").rank("dense")
    shift = JITTER * (2 * (place - 0.5) / place.max() - 1)
    points = points.with_columns(shift=shift if paired else shift.over("x")).drop("cpm")
    notes = ["Lines join the samples of one unit."] if paired else []
    if points["outlier"].any():
        notes.append("Red marks an outlier sample.")
    template = Template(_expression_chart, (x.name, continuous, paired, 0 if continuous else label_angle(points["x"])))
    return Figure("Expression", template, points, notes, gene)


def _expression_chart(x: str, continuous: bool, paired: bool, angle: int | None) -> Chart:
    base = alt.Chart().encode(y=alt.Y("y:Q", title="log2(CPM + 1)", scale=alt.Scale(zero=False)))
    if continuous:
        base = base.encode(x=alt.X("x:Q", title=x, scale=alt.Scale(zero=False)))
    else:
        base = base.encode(
            x=alt.X("x:N", title=x or None, sort=None, axis=group_axis(angle)),
            xOffset=alt.XOffset("shift:Q", scale=alt.Scale(domain=[-0.5, 0.5])),
        )
    points = base.mark_circle(size=50, opacity=0.8, stroke=INK, strokeWidth=0.3).encode(
        color=alt.when("datum.outlier").then(alt.value(VERMILION)).otherwise(alt.value(BLUE)),
        tooltip=[*tooltips("sample", "unit", count=",~f"), alt.Tooltip("x:N", title="at")],
    )
    lines = [base.mark_line(color=GREY, strokeWidth=1).encode(detail="unit:N")] if paired else []
    return alt.layer(*lines, points).properties(width=WIDTH - 40, height=180)
