"""Charts across strata and contrasts. `summary` is `fit.summary` with a `name` for each row."""

import altair as alt
import polars as pl

from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.gene_charts import CALLS
from pbframe.report.charts.style import GREEN, INK, WIDTH, colours, diverging, tooltips
from pbframe.report.headings import heading

MOST_BARS, SHORTEST_AXIS = 30, 10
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


def _hits_chart(most: int, calls: tuple[str, ...]) -> Chart:
    base = alt.Chart().encode(y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelLimit=170)))
    bars = base.transform_fold(list(calls), as_=["call", "genes"]).mark_bar()
    bars = bars.encode(
        x=alt.X("genes:Q", title="Genes", axis=alt.Axis(tickMinStep=1, format=",d"), scale=alt.Scale(domain=[0, most])),
        color=colours("call", {call: CALLS[call] for call in calls}),
        tooltip=tooltips("name", "call", genes=",", tested=","),
    )
    totals = base.mark_text(align="left", dx=4, color=INK).encode(x="total:Q", text="text:N")
    return alt.layer(bars, totals).properties(width=WIDTH - 70, height=alt.Step(15))


def ranking(summary: pl.DataFrame) -> Figure:
    """Every tested row, where there are too many for a bar each."""
    tested = summary.filter(pl.col("n_tested") > 0).sort("n_discoveries", descending=True, maintain_order=True)
    points = tested.select("name", discoveries="n_discoveries").with_row_index("rank", 1)
    notes = [f"{(points['discoveries'] > 0).sum():,} of {points.height:,} tested contrasts have a discovery."]
    return Figure("Every contrast, ranked", Template(_ranking_chart), points, notes)


def _ranking_chart() -> Chart:
    points = alt.Chart().mark_circle(color=GREEN, size=24)
    return points.encode(
        x=alt.X("rank:Q", title="Rank"),
        y=alt.Y("discoveries:Q", title="Discoveries", axis=alt.Axis(tickMinStep=1, format=",d")),
        tooltip=tooltips("name", discoveries=","),
    )


def fold_changes(results: pl.DataFrame, fdr: float, shrunk: bool) -> Figure:
    """`results` has rows of `fit.results` in the order to draw, with the `name` of their stratum and contrast."""
    effect = "log2_fc_shrunk" if shrunk else "log2_fc"
    tiles = results.select("name", "gene", "log2_fc", "log2_fc_shrunk", "p_adj", discovery=pl.col("p_adj") < fdr)
    notes = ["A dot marks a discovery. A grey tile has no estimate."]
    # A scale that reaches at least twofold keeps trifles pale, and one that ends there keeps the rest visible.
    limit = min(max([1, *tiles[effect].drop_nulls().abs()]), DEEPEST_SHADE)
    return Figure("Fold changes", Template(_heatmap_chart, (effect, limit)), tiles, notes)


def _heatmap_chart(effect: str, limit: float) -> Chart:
    base = alt.Chart().encode(
        x=alt.X("name:N", title=None, sort=None, axis=alt.Axis(labelAngle=-45, labelLimit=170)),
        y=alt.Y("gene:N", title=None, sort=None, axis=alt.Axis(labelLimit=130)),
        tooltip=tooltips("gene", "name", **{effect: ".2f"}, p_adj=".2~e"),
    )
    tiles = base.transform_filter(f"isValid(datum.{effect})").mark_rect(stroke="white")
    return alt.layer(
        base.mark_rect(color="#DDDDDD", stroke="white"),
        tiles.encode(color=alt.Color(f"{effect}:Q", title=heading(effect), scale=diverging(limit))),
        base.transform_filter("datum.discovery").mark_circle(color=INK, size=14, opacity=1),
    ).properties(width=alt.Step(18), height=alt.Step(14))
