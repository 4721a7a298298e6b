"""Charts of genes' expression in samples."""

import altair as alt
import polars as pl

from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.sample_charts import as_labels
from pbframe.report.charts.style import BLUE, GREY, INK, VERMILION, WIDTH, diverging, group_axis, label_angle, tooltips
from pbframe.report.headings import heading

JITTER = 0.3  # of the width of a group, to either side
# Each axis title with its value, from a sample's `count` and the `size` that it is relative to.
SCALES = {
    "log2(CPM + 1)": "log(1e6 * datum.count / datum.size + 1) / LN2",
    "Share of the cells (%)": "100 * datum.count / datum.size",
}
CPM, SHARE = SCALES


def by_sample(samples: pl.DataFrame, x: pl.Series, continuous: bool, scale: str, series: str = "") -> Figure:
    """`samples` has `sample`, `unit`, `outlier` and `size`, and needs a `count` before it is drawn at its value of `x`.

    With the name of a `series`, its column of that name colours the points. Rows with a `fitted` value make curves.
    """
    points = samples.with_columns(x=x.cast(pl.Float64).fill_nan(None) if continuous else as_labels(x))
    paired = points.select("unit", "x").unique()["unit"].is_duplicated().any()
    # Every sample has a place of its own in its group, and a paired unit keeps it, so that the lines stay parallel.
    place = pl.struct("unit", turn=pl.col("sample").cum_count().over("unit", "x"))
    points = points.with_columns(shift=place).with_columns(
        shift=pl.col("shift").rank("dense") if paired else pl.col("shift").rank("dense").over("x")
    )
    widest = pl.col("shift").max() if paired else pl.col("shift").max().over("x")
    points = points.with_columns(shift=JITTER * (2 * (pl.col("shift") - 0.5) / widest - 1))
    notes = ["Lines join the samples of one replicate."] if paired else []
    if points["outlier"].any():
        notes.append("Triangles are outlier samples.")
    angle = 0 if continuous else label_angle(points["x"])
    template = Template(_by_sample_chart, (x.name, continuous, paired, angle, scale, series))
    return Figure("Expression" if scale == CPM else "Proportion", template, points, notes)


def _by_sample_chart(x: str, continuous: bool, paired: bool, angle: int | None, scale: str, series: str) -> Chart:
    base = alt.Chart().encode(y=alt.Y("y:Q", title=scale, scale=alt.Scale(zero=scale == SHARE)))
    if continuous:
        base = base.encode(x=alt.X("x:Q", title=x, scale=alt.Scale(zero=False, nice=False, padding=10)))
    else:
        base = base.encode(
            x=alt.X("x:N", title=x or None, sort=None, axis=group_axis(angle)),
            xOffset=alt.XOffset("shift:Q", scale=alt.Scale(domain=[-0.5, 0.5])),
        )
    observed = base.transform_filter("isValid(datum.count) && datum.size > 0").transform_calculate(y=SCALES[scale])
    by_series = alt.Color("series:N", title=series)
    shape = alt.expr("datum.outlier ? 'triangle' : 'circle'")
    points = observed.mark_point(filled=True, shape=shape, size=55, opacity=0.7, stroke=INK, strokeWidth=0.5).encode(
        color=by_series if series else alt.when("datum.outlier").then(alt.value(VERMILION)).otherwise(alt.value(BLUE)),
        tooltip=[
            *tooltips("sample", "unit", count=",~f"),
            alt.Tooltip("x:N", title=x or "Group"),
            alt.Tooltip("y:Q", title=scale, format=".2f"),
        ],
    )
    layers = (
        [observed.mark_line(color=GREY, strokeWidth=1).encode(detail=["unit:N", *["series:N"] * bool(series)])]
        if paired
        else []
    )
    if continuous:
        curves = base.transform_filter("isValid(datum.fitted)").transform_calculate(count="datum.fitted")
        curves = curves.transform_calculate(y=SCALES[scale]).mark_line(strokeWidth=2)
        layers.append(curves.encode(color=by_series if series else alt.value(INK)))
    return alt.layer(*layers, points).properties(width=WIDTH - 40, height=200)


def heatmap(values: pl.DataFrame, variable: str) -> Figure:
    """`values` has `gene`, `sample`, `group` and `log2_cpm`, in the order to draw."""
    level = pl.col("log2_cpm")
    tiles = values.with_columns(z=((level - level.mean()) / level.std()).over("gene").fill_nan(0).fill_null(0))
    step = max(2, min(16, 600 // values["sample"].n_unique()))
    return Figure("Expression by sample", Template(_heatmap_chart, (variable, step)), tiles)


def _heatmap_chart(variable: str, step: int) -> Chart:
    axis = alt.Axis(labels=step >= 8, ticks=False, labelLimit=110)
    base = alt.Chart().encode(x=alt.X("sample:N", title=None, sort=None, axis=axis))
    tiles = base.mark_rect().encode(
        y=alt.Y("gene:N", title=None, sort=None, axis=alt.Axis(labelLimit=130)),
        fill=alt.Fill("z:Q", title=heading("z"), scale=diverging(2.5)),
        tooltip=tooltips("gene", "sample", "group", log2_cpm=".2f", z=".2f"),
    )
    groups = base.mark_tick(orient="horizontal", size=step, thickness=7, opacity=1).encode(
        y=alt.value(-7), color=alt.Color("group:N", title=variable or None, sort=None)
    )
    return alt.layer(tiles, groups).properties(width=alt.Step(step), height=alt.Step(13))


def dots(means: pl.DataFrame, of_cells: bool) -> Figure:
    """`means` has `gene`, `group`, `log2_cpm` and `detected`, in the order to draw."""
    cpm = 2 ** pl.col("log2_cpm")
    data = means.with_columns(relative_expression=(cpm / cpm.max()).over("gene"))
    return Figure("Markers", Template(_dot_chart, ("cells" if of_cells else "samples",)), data)


def _dot_chart(seen_in: str) -> Chart:
    size = alt.Size(
        "detected:Q",
        title=f"Seen in this share of the {seen_in}",
        legend=alt.Legend(format=".0%", values=[0.1, 0.5, 1]),
    )
    # Legends of one domain would be merged, so that of the sizes is a little wider.
    points = alt.Chart().mark_circle(opacity=1, stroke=GREY, strokeWidth=0.5)
    return points.encode(
        x=alt.X("gene:N", title=None, sort=None, axis=alt.Axis(labelAngle=-60, labelLimit=130)),
        y=alt.Y("group:N", title=None, sort=None),
        color=alt.Color("relative_expression:Q", title="Expression over its highest").scale(
            domain=[0, 1], range=["white", BLUE], interpolate="rgb"
        ),
        size=size.scale(domain=[0, 1.001], range=[0, 260]),
        tooltip=tooltips("gene", "group", log2_cpm=".2f", detected=".0%"),
    ).properties(width=alt.Step(20), height=alt.Step(22))
