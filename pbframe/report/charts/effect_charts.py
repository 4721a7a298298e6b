"""Charts that set effects side by side."""

from dataclasses import replace

import polars as pl

from pbframe.design.settings import FDR
from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.gene_charts import CALLS, call_of
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import DASHED, GREEN, GREY, PADDED, WIDTH, colours, guide, tooltips
from pbframe.report.charts.thinning import Budget
from pbframe.report.charts.vega_lite import Spec, calculated, in_order, layers, mark, number, where
from pbframe.report.headings import heading

MOST_INTERVALS = 40


def intervals_frame(title: str) -> Figure:
    """The chart of `intervals` without its rows."""
    return Figure(title, Template(_interval_chart), pl.DataFrame(), ["Lines are 95% intervals."])


def intervals(title: str, results: pl.DataFrame) -> Figure:
    """`results` has a `name` for each row, in the order to draw."""
    rows = results.select("name", "log2_fc", "conf_low", "conf_high", "p_adj", call=call_of(FDR))
    return replace(intervals_frame(title), data=rows)


def _interval_chart() -> Spec:
    y, is_known = in_order("name", axis={"labelLimit": 140}), where("isValid(datum.log2_fc)")
    known = {
        "y": y,
        "color": colours(
            "call", {call: colour for call, colour in CALLS.items() if call != "changed"}, legend={"columns": 2}
        ),
        "tooltip": tooltips("name", "call", log2_fc=".3~g", conf_low=".3~g", conf_high=".3~g", p_adj=".2~e"),
    }
    absent = {"x": {"value": 4}, "y": y, "text": {"value": "no estimate"}}
    interval = known | {"x": number("conf_low", title=heading("log2_fc")), "x2": {"field": "conf_high"}}
    return layers(
        mark("text", absent, where("!isValid(datum.log2_fc)"), align="left", color="#666666", fontSize=10),
        mark("rule", interval, is_known, strokeWidth=2),
        mark("circle", known | {"x": number("log2_fc")}, is_known, size=55, opacity=1),
        guide(x={"datum": 0}),
        width=WIDTH - 90,
        height={"step": 18},
    )


def between(effects: pl.DataFrame, names: tuple[str, str], labels: int, budget: Budget) -> Figure:
    """`effects` has `gene`, its two effects as `x` and `y`, and the `p_adj` of their difference, strongest first."""
    differs = pl.col("p_adj") < FDR
    points = effects.with_columns(discovery=differs, pinned=differs & (pl.int_range(pl.len()) < labels))
    notes = [f"The two differ in {points['discovery'].sum():,} genes, at a {FDR:.0%} false discovery rate."]
    points, thinned = budget.thin(points)
    call = pl.when("discovery").then(pl.lit("differs")).otherwise(pl.lit("no clear difference"))
    places = label_places(points, "gene", points["pinned"].arg_true().to_list())
    data = points.select("gene", "x", "y", "p_adj", places, call=call).reverse()
    return Figure("Two effects", Template(_between_chart, names), data, [*notes, *thinned])


def _between_chart(a: str, b: str) -> Spec:
    titles = {"x": f"{heading('log2_fc')} in {a}", "y": f"{heading('log2_fc')} in {b}"}
    position = {axis: number(axis, title=title, scale=PADDED) for axis, title in titles.items()}
    points = position | {
        "color": colours("call", {"differs": GREEN, "no clear difference": GREY}),
        "tooltip": [
            *tooltips("gene", p_adj=".2~e"),
            *(number(axis, title=title, format=".2f") for axis, title in titles.items()),
        ],
    }
    ends = ("left", "min", "x"), ("right", "max", "x"), ("bottom", "min", "y"), ("top", "max", "y")
    equal = mark(
        "rule",
        {"x": number("start"), "y": number("start"), "x2": {"field": "end"}, "y2": {"field": "end"}},
        {"aggregate": [{"as": name, "op": operation, "field": axis} for name, operation, axis in ends]},
        calculated("start", "max(datum.left, datum.bottom)"),
        calculated("end", "min(datum.right, datum.top)"),
        **DASHED,
    )
    return layers(mark("circle", points, size=18, opacity=0.7), equal, label_layer(position, "gene"))
