"""Charts of one stratum's rows of `pb.variance`, `pb.covariates` and `fit.power`."""

import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.residual_charts import BOX, QUARTILES
from pbframe.report.charts.style import BLUE, SKY, WIDTH, shades, tooltips
from pbframe.report.charts.vega_lite import Spec, in_order, label, layers, mark, number
from pbframe.report.headings import heading

SHARES = {"axis": {"format": ".0%"}, "scale": {"domain": [0, 1]}}


def variance(shares: pl.DataFrame) -> Figure:
    known = shares.drop_nulls("share").group_by("term", maintain_order=True)
    boxes = known.agg(**{name: pl.col("share").quantile(level, "linear") for name, level in BOX.items()})
    data = boxes.with_columns(pl.col("term").cast(pl.String).replace("counting_noise", "counting noise"))
    return Figure("Variance by term", Template(_variance_chart), data, ["Boxes hold half of the genes, and lines 95%."])


def _variance_chart() -> Spec:
    base = {"y": in_order("term"), "tooltip": tooltips("term", **dict.fromkeys(BOX, ".1%"))}
    across = number("low", title="Share of a gene's variance", **SHARES)
    return layers(
        mark("rule", base | {"x": across, "x2": {"field": "high"}}, color=BLUE),
        mark("bar", base | QUARTILES, color=SKY, size=14),
        mark("tick", base | {"x": number("median")}, color=BLUE, size=14, thickness=2, opacity=1),
        width=WIDTH - 50,
        height={"step": 26},
    )


def covariates(pairs: pl.DataFrame) -> Figure:
    data = pairs.select("covariate", "other", "association", "by_chance", "p_value")
    notes = ["From 0 for none to 1. Bold numbers are beyond chance, at p < 0.01."]
    return Figure("Associations between columns", Template(_association_chart), data, notes)


def _association_chart() -> Spec:
    base = {
        "x": in_order("other", axis={"labelAngle": -45, "labelLimit": 130}),
        "y": in_order("covariate", axis={"labelLimit": 130}),
        "tooltip": tooltips("covariate", "other", association=".2f", by_chance=".2f", p_value=".2~e"),
    }
    weight = {"expr": "datum.p_value < 0.01 ? 'bold' : 'normal'"}
    return layers(
        mark("rect", base | {"color": number("association", legend=None, scale=shades(SKY))}, stroke="white"),
        mark("text", base | {"text": number("association", format=".2f")}, fontSize=10, fontWeight=weight),
        width={"step": 30},
        height={"step": 22},
    )


def power(scenarios: pl.DataFrame) -> Figure:
    data = scenarios.select("units", "power", "log2_fc", pl.col("cells").round()).drop_nulls("power")
    return Figure("Power", Template(_power_chart, (data["cells"].n_unique() > 1,)), data)


def _power_chart(by_cells: bool) -> Spec:
    base = {
        "x": number("units", title=heading("units"), axis={"tickMinStep": 1}),
        "y": number("power", title="Share of such genes found", **SHARES),
        "color": label("log2_fc", title=heading("log2_fc")),
    }
    dashes = {"strokeDash": label("cells", title="Cells in a sample")} if by_cells else {}
    points = base | {"tooltip": tooltips(units="d", log2_fc="~g", cells=",d", power=".0%")}
    return layers(mark("line", base | dashes), mark("circle", points, opacity=1))
