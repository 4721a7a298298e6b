"""Charts of genes' expression in samples."""

import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.sample_charts import SAMPLE_POINT, as_labels
from pbframe.report.charts.style import (
    BLUE,
    GREY,
    INK,
    PADDED,
    VERMILION,
    WIDTH,
    diverging,
    group_axis,
    label_angle,
    shades,
    tooltips,
)
from pbframe.report.charts.vega_lite import Spec, calculated, in_order, label, layers, mark, number, where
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


def _by_sample_chart(x: str, continuous: bool, paired: bool, angle: int | None, scale: str, series: str) -> Spec:
    position = {"y": number("y", title=scale, scale={"zero": scale == SHARE})}
    if continuous:
        position["x"] = number("x", title=x, scale={"zero": False, **PADDED})
    else:
        position["x"] = in_order("x", title=x or None, axis=group_axis(angle))
        position["xOffset"] = number("shift", scale={"domain": [-0.5, 0.5]})
    height, by_series = calculated("y", SCALES[scale]), label("series", title=series)
    observed, lines = (where("isValid(datum.count) && datum.size > 0"), height), []
    if paired:
        units = position | {"detail": [label("unit"), *[label("series")] * bool(series)]}
        lines.append(mark("line", units, *observed, color=GREY, strokeWidth=1))
    if continuous:
        fitted = where("isValid(datum.fitted)"), calculated("count", "datum.fitted"), height
        lines.append(
            mark("line", position | {"color": by_series if series else {"value": INK}}, *fitted, strokeWidth=2)
        )
    points = position | {
        "color": by_series if series else {"condition": [{"test": "datum.outlier", "value": VERMILION}], "value": BLUE},
        "tooltip": [
            *tooltips("sample", "unit", count=",~f"),
            label("x", title=x or "Group"),
            number("y", title=scale, format=".2f"),
        ],
    }
    return layers(*lines, mark("point", points, *observed, size=55, **SAMPLE_POINT), width=WIDTH - 40, height=200)


def heatmap(values: pl.DataFrame, variable: str) -> Figure:
    """`values` has `gene`, `sample`, `group` and `log2_cpm`, in the order to draw."""
    level = pl.col("log2_cpm")
    tiles = values.with_columns(z=((level - level.mean()) / level.std()).over("gene").fill_nan(0).fill_null(0))
    step = max(2, min(16, 600 // values["sample"].n_unique()))
    return Figure("Expression by sample", Template(_heatmap_chart, (variable, step)), tiles)


def _heatmap_chart(variable: str, step: int) -> Spec:
    x = in_order("sample", axis={"labels": step >= 8, "ticks": False, "labelLimit": 110})
    tiles = {
        "x": x,
        "y": in_order("gene", axis={"labelLimit": 130}),
        "fill": number("z", title=heading("z"), scale=diverging(2.5)),
        "tooltip": tooltips("gene", "sample", "group", log2_cpm=".2f", z=".2f"),
    }
    groups = {"x": x, "y": {"value": -7}, "color": in_order("group", title=variable or None)}
    return layers(
        mark("rect", tiles),
        mark("tick", groups, orient="horizontal", size=step, thickness=7, opacity=1),
        width={"step": step},
        height={"step": 13},
    )


def dots(means: pl.DataFrame, of_cells: bool) -> Figure:
    """`means` has `gene`, `group`, `log2_cpm` and `detected`, in the order to draw."""
    cpm = 2 ** pl.col("log2_cpm")
    data = means.with_columns(relative_expression=(cpm / cpm.max()).over("gene"))
    return Figure("Markers", Template(_dot_chart, ("cells" if of_cells else "samples",)), data)


def _dot_chart(seen_in: str) -> Spec:
    dots = {
        "x": in_order("gene", axis={"labelAngle": -60, "labelLimit": 130}),
        "y": in_order("group"),
        "color": number("relative_expression", title="Expression over its highest", scale=shades(BLUE)),
        "size": number(
            "detected",
            title=f"Seen in this share of the {seen_in}",
            legend={"format": ".0%", "values": [0.1, 0.5, 1]},
            scale={"domain": [0, 1.001], "range": [0, 260]},  # legends of one domain would be merged
        ),
        "tooltip": tooltips("gene", "group", log2_cpm=".2f", detected=".0%"),
    }
    return mark("circle", dots, opacity=1, stroke=GREY, strokeWidth=0.5) | {
        "width": {"step": 20},
        "height": {"step": 22},
    }
