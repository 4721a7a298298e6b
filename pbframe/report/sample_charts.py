"""Charts with a point for each sample."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from pbframe.report.figure import Chart, Figure, Template
from pbframe.report.labels import label_layer, label_sides
from pbframe.report.style import BLUE, GREY, INK, PALETTE, VERMILION, tooltips

OUTLIERS_NAMED = 10
JITTER = 0.2  # of the width of a group


def fits_palette(column: pl.Series) -> bool:
    return is_continuous(column) or column.n_unique() <= len(PALETTE)


def is_continuous(column: pl.Series) -> bool:
    return column.dtype.is_float() or (column.dtype.is_numeric() and column.n_unique() > len(PALETTE))


def as_text(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).fill_null("(missing)")


def as_colour(column: pl.Series) -> pl.Series:
    """Numbers, or no more levels than there are colours."""
    if is_continuous(column):
        return column.cast(pl.Float64).fill_nan(None)
    text = as_text(column)
    if fits_palette(column):
        return text
    sizes = text.alias("level").value_counts().sort("count", "level", descending=[True, False])
    common = pl.col(pl.String).is_in(sizes["level"].head(len(PALETTE) - 1).to_list())
    return (
        text.to_frame("level")
        .select(pl.when(common).then("level").otherwise(pl.lit("(other)")))["level"]
        .alias(column.name)
    )


def pca(samples: pl.DataFrame, colour: pl.Series, components: Sequence[int], shares: Sequence[float | None]) -> Figure:
    """`samples` has `sample`, `outlier`, `library_size`, and the two scores as `x` and `y`."""
    points = samples.with_columns(pl.col("x", "y").fill_null(0), colour=colour)
    outliers = points["outlier"].arg_true().to_list()
    one, other = (f"PC{number} holds {share or 0:.0%}" for number, share in zip(components, shares, strict=True))
    notes = [f"{one} and {other} of the variance.", *["Triangles are outliers by their residuals."] * bool(outliers)]
    template = Template(_pca_chart, (*components, colour.name, colour.dtype.is_float()))
    sides = label_sides(points, "sample", outliers[:OUTLIERS_NAMED])
    return Figure("Principal components", template, points.with_columns(sides), notes)


def _pca_chart(x: int, y: int, colour: str, continuous: bool) -> Chart:
    base = alt.Chart().encode(x=alt.X("x:Q", title=f"PC{x}"), y=alt.Y("y:Q", title=f"PC{y}"))
    shape = alt.expr("datum.outlier ? 'triangle' : 'circle'")
    points = base.mark_point(filled=True, size=60, opacity=0.8, shape=shape).encode(
        color=alt.Color(f"colour:{'Q' if continuous else 'N'}", title=colour),
        tooltip=tooltips("sample", "colour", library_size=",.0f"),
    )
    return alt.layer(points, label_layer(base, "sample"))


def expression(gene: str, samples: pl.DataFrame, x: pl.Series) -> Figure:
    """`samples` has `sample`, `unit`, `count`, `cpm` and `outlier`. Each row is drawn at its value of `x`."""
    continuous = is_continuous(x)
    points = samples.with_columns(
        x=x.cast(pl.Float64).fill_nan(None) if continuous else as_text(x), y=(pl.col("cpm") + 1).log(2)
    )
    # A unit keeps its place in every group, so that the lines of pairs stay parallel.
    place = pl.col("unit").rank("dense")
    points = points.with_columns(shift=JITTER * (2 * (place - 0.5) / place.max() - 1)).drop("cpm")
    paired = points.select("unit", "x").unique()["unit"].is_duplicated().any()
    notes = ["Lines join the samples of one unit."] * paired + ["Red marks an outlier sample."] * points[
        "outlier"
    ].any()
    return Figure("Expression", Template(_expression_chart, (x.name, continuous, paired)), points, notes, gene)


def _expression_chart(x: str, continuous: bool, paired: bool) -> Chart:
    base = alt.Chart().encode(y=alt.Y("y:Q", title="log2(CPM + 1)", scale=alt.Scale(zero=False)))
    if continuous:
        base = base.encode(x=alt.X("x:Q", title=x, scale=alt.Scale(zero=False)))
    else:
        base = base.encode(
            x=alt.X("x:N", title=x or None, sort=None, axis=alt.Axis(labelAngle=-25, labelLimit=150)),
            xOffset=alt.XOffset("shift:Q", scale=alt.Scale(domain=[-0.5, 0.5])),
        )
    points = base.mark_circle(size=50, opacity=0.8, stroke=INK, strokeWidth=0.3).encode(
        color=alt.when("datum.outlier").then(alt.value(VERMILION)).otherwise(alt.value(BLUE)),
        tooltip=tooltips("sample", "unit", count=",~f"),
    )
    lines = [base.mark_line(color=GREY, strokeWidth=1).encode(detail="unit:N")] * paired
    return alt.layer(*lines, points).properties(width=220, height=180)
