"""Charts across strata and contrasts. `summary` is `fit.summary` with a `name` for each row."""

import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.gene_charts import CALLS
from pbframe.report.charts.style import GREEN, INK, WIDTH, colours, diverging, tooltips
from pbframe.report.charts.vega_lite import Spec, in_order, label, layers, mark, number, where
from pbframe.report.headings import heading

MOST_BARS, SHORTEST_AXIS = 30, 10
WHOLE_NUMBERS = {"tickMinStep": 1, "format": ",d"}  # an axis
DEEPEST_SHADE = 5  # log2 fold change


def hits(summary: pl.DataFrame, fdr: float) -> Figure:
    ranked = summary.sort("n_discoveries", pl.col("n_tested") > 0, descending=True, maintain_order=True)
    notes = [f"At a {100 * fdr:g}% false discovery rate within each comparison."]
    if (rest := ranked.slice(MOST_BARS)).height:
        notes.append(
            f"The {MOST_BARS} with the most are drawn. The other {rest.height:,} have "
            f"{rest['n_discoveries'].sum():,} in all."
        )
    bars = ranked.head(MOST_BARS).select(
        "name",
        total="n_discoveries",
        tested="n_tested",
        text=pl.when(pl.col("n_tested") > 0)
        .then(pl.col("n_discoveries").cast(pl.String))
        .otherwise(pl.lit("not tested")),
        up="n_up",
        down="n_down",
        changed=pl.col("n_discoveries") - pl.col("n_up") - pl.col("n_down"),
    )
    calls = ("up", "down", "changed") if bars["changed"].sum() else ("up", "down")
    return Figure("Discoveries", Template(_hits_chart, (max([SHORTEST_AXIS, *bars["total"]]), calls)), bars, notes)


def _hits_chart(most: int, calls: tuple[str, ...]) -> Spec:
    y = in_order("name", axis={"labelLimit": 170})
    bars = {
        "x": number("genes", title="Genes", axis=WHOLE_NUMBERS, scale={"domain": [0, most]}),
        "y": y,
        "color": colours("call", {call: CALLS[call] for call in calls}),
        "tooltip": tooltips("name", "call", genes=",", tested=","),
    }
    return layers(
        mark("bar", bars, {"fold": list(calls), "as": ["call", "genes"]}),
        mark("text", {"x": number("total"), "y": y, "text": label("text")}, align="left", dx=4, color=INK),
        width=WIDTH - 70,
        height={"step": 15},
    )


def ranking(summary: pl.DataFrame) -> Figure:
    """Every tested row, where there are too many for a bar each."""
    tested = summary.filter(pl.col("n_tested") > 0).sort("n_discoveries", descending=True, maintain_order=True)
    points = tested.select("name", discoveries="n_discoveries").with_row_index("rank", 1)
    notes = [f"{(points['discoveries'] > 0).sum():,} of {points.height:,} tested contrasts have a discovery."]
    return Figure("Every contrast, ranked", Template(_ranking_chart), points, notes)


def _ranking_chart() -> Spec:
    points = {
        "x": number("rank", title="Rank"),
        "y": number("discoveries", title="Discoveries", axis=WHOLE_NUMBERS),
        "tooltip": tooltips("name", discoveries=","),
    }
    return mark("circle", points, color=GREEN, size=24)


def fold_changes(results: pl.DataFrame, fdr: float, shrunk: bool) -> Figure:
    """`results` has rows of `fit.results` in the order to draw, with the `name` of their stratum and contrast."""
    effect = "log2_fc_shrunk" if shrunk else "log2_fc"
    tiles = results.select("name", "gene", "log2_fc", "log2_fc_shrunk", "p_adj", discovery=pl.col("p_adj") < fdr)
    notes = ["A dot marks a discovery. A grey tile has no estimate."]
    # A scale that reaches at least twofold keeps trifles pale, and one that ends there keeps the rest visible.
    limit = min(max([1, *tiles[effect].drop_nulls().abs()]), DEEPEST_SHADE)
    return Figure("Fold changes", Template(_heatmap_chart, (effect, limit)), tiles, notes)


def _heatmap_chart(effect: str, limit: float) -> Spec:
    base = {
        "x": in_order("name", axis={"labelAngle": -45, "labelLimit": 170}),
        "y": in_order("gene", axis={"labelLimit": 130}),
        "tooltip": tooltips("gene", "name", **{effect: ".2f"}, p_adj=".2~e"),
    }
    shaded = base | {"color": number(effect, title=heading(effect), scale=diverging(limit))}
    return layers(
        mark("rect", base, color="#DDDDDD", stroke="white"),
        mark("rect", shaded, where(f"isValid(datum.{effect})"), stroke="white"),
        mark("circle", base, where("datum.discovery"), color=INK, size=14, opacity=1),
        width={"step": 18},
        height={"step": 14},
    )
