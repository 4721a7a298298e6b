"""Charts that set effects side by side."""

from dataclasses import replace

import altair as alt
import polars as pl

from pbframe.design.settings import FDR
from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.gene_charts import CALLS, call_of
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import GREEN, GREY, INK, PADDING, WIDTH, colours, guide, tooltips
from pbframe.report.charts.thinning import Budget
from pbframe.report.headings import heading

MOST_INTERVALS = 40


def intervals_frame(title: str) -> Figure:
    """The chart of `intervals` without its rows."""
    return Figure(title, Template(_interval_chart), pl.DataFrame(), ["Lines are 95% intervals."])


def intervals(title: str, results: pl.DataFrame) -> Figure:
    """`results` has a `name` for each row, in the order to draw."""
    rows = results.select("name", "log2_fc", "conf_low", "conf_high", "p_adj", call=call_of(FDR))
    return replace(intervals_frame(title), data=rows)


def _interval_chart() -> Chart:
    base = alt.Chart().encode(y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelLimit=140)))
    known = base.transform_filter("isValid(datum.log2_fc)").encode(
        color=colours("call", {call: colour for call, colour in CALLS.items() if call != "changed"}).legend(columns=2),
        tooltip=tooltips("name", "call", log2_fc=".3~g", conf_low=".3~g", conf_high=".3~g", p_adj=".2~e"),
    )
    absent = base.transform_filter("!isValid(datum.log2_fc)").mark_text(align="left", color="#666666", fontSize=10)
    return alt.layer(
        absent.encode(x=alt.value(4), text=alt.value("no estimate")),
        known.mark_rule(strokeWidth=2).encode(x=alt.X("conf_low:Q", title=heading("log2_fc")), x2="conf_high:Q"),
        known.mark_circle(size=55, opacity=1).encode(x="log2_fc:Q"),
        guide(x=alt.datum(0)),
    ).properties(width=WIDTH - 90, height=alt.Step(18))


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


def _between_chart(a: str, b: str) -> Chart:
    titles, scale = [f"{heading('log2_fc')} in {name}" for name in (a, b)], alt.Scale(nice=False, padding=PADDING)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title=titles[0], scale=scale), y=alt.Y("y:Q", title=titles[1], scale=scale)
    )
    points = base.mark_circle(size=18, opacity=0.7).encode(
        color=colours("call", {"differs": GREEN, "no clear difference": GREY}),
        tooltip=[
            *tooltips("gene", p_adj=".2~e"),
            *(alt.Tooltip(f"{axis}:Q", title=title, format=".2f") for axis, title in zip("xy", titles, strict=True)),
        ],
    )
    ends = alt.Chart().transform_aggregate(left="min(x)", right="max(x)", bottom="min(y)", top="max(y)")
    equal = ends.transform_calculate(start="max(datum.left, datum.bottom)", end="min(datum.right, datum.top)")
    equal = equal.mark_rule(color=INK, strokeDash=[4, 3], opacity=0.6)
    return alt.layer(points, equal.encode(x="start:Q", y="start:Q", x2="end:Q", y2="end:Q"), label_layer(base, "gene"))
