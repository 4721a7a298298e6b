"""Charts of one stratum's rows of `pb.variance`, `pb.covariates` and `fit.power`."""

import altair as alt
import polars as pl

from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.residual_charts import BOX
from pbframe.report.charts.style import BLUE, SKY, WIDTH, tooltips
from pbframe.report.headings import heading


def variance(shares: pl.DataFrame) -> Figure:
    known = shares.drop_nulls("share").group_by("term", maintain_order=True)
    boxes = known.agg(**{name: pl.col("share").quantile(level, "linear") for name, level in BOX.items()})
    data = boxes.with_columns(pl.col("term").cast(pl.String).replace("counting_noise", "counting noise"))
    return Figure("Variance by term", Template(_variance_chart), data, ["Boxes hold half of the genes, and lines 95%."])


def _variance_chart() -> Chart:
    base = alt.Chart().encode(
        y=alt.Y("term:N", title=None, sort=None), tooltip=tooltips("term", **dict.fromkeys(BOX, ".1%"))
    )
    across = alt.X("low:Q", title="Share of a gene's variance").axis(format=".0%").scale(domain=[0, 1])
    return alt.layer(
        base.mark_rule(color=BLUE).encode(x=across, x2="high:Q"),
        base.mark_bar(color=SKY, size=14).encode(x="lower_quartile:Q", x2="upper_quartile:Q"),
        base.mark_tick(color=BLUE, size=14, thickness=2, opacity=1).encode(x="median:Q"),
    ).properties(width=WIDTH - 50, height=alt.Step(26))


def covariates(pairs: pl.DataFrame) -> Figure:
    data = pairs.select("covariate", "other", "association", "by_chance", "p_value")
    notes = ["From 0 for none to 1. Bold numbers are beyond chance, at p < 0.01."]
    return Figure("Associations between columns", Template(_association_chart), data, notes)


def _association_chart() -> Chart:
    base = alt.Chart().encode(
        x=alt.X("other:N", title=None, sort=None, axis=alt.Axis(labelAngle=-45, labelLimit=130)),
        y=alt.Y("covariate:N", title=None, sort=None, axis=alt.Axis(labelLimit=130)),
        tooltip=tooltips("covariate", "other", association=".2f", by_chance=".2f", p_value=".2~e"),
    )
    shade = alt.Color("association:Q", legend=None).scale(domain=[0, 1], range=["white", SKY], interpolate="rgb")
    numbers = base.mark_text(fontSize=10, fontWeight=alt.expr("datum.p_value < 0.01 ? 'bold' : 'normal'"))
    return alt.layer(
        base.mark_rect(stroke="white").encode(color=shade), numbers.encode(text=alt.Text("association:Q", format=".2f"))
    ).properties(width=alt.Step(30), height=alt.Step(22))


def power(scenarios: pl.DataFrame) -> Figure:
    data = scenarios.select("units", "power", "log2_fc", pl.col("cells").round()).drop_nulls("power")
    return Figure("Power", Template(_power_chart, (data["cells"].n_unique() > 1,)), data)


def _power_chart(by_cells: bool) -> Chart:
    base = alt.Chart().encode(
        x=alt.X("units:Q", title=heading("units"), axis=alt.Axis(tickMinStep=1)),
        y=alt.Y("power:Q", title="Share of such genes found").axis(format=".0%").scale(domain=[0, 1]),
        color=alt.Color("log2_fc:N", title=heading("log2_fc")),
    )
    dashes = {"strokeDash": alt.StrokeDash("cells:N", title="Cells in a sample")} if by_cells else {}
    points = base.mark_circle(opacity=1).encode(tooltip=tooltips(units="d", log2_fc="~g", cells=",d", power=".0%"))
    return alt.layer(base.mark_line().encode(**dashes), points)
