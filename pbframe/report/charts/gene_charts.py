"""Charts with a point for each gene. `results` holds one contrast's tested rows of `fit.results`, strongest first."""

from collections.abc import Sequence

import altair as alt
import numpy as np
import polars as pl

from pbframe.errors import counted
from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import BLUE, GREEN, GREY, INK, ORANGE, PADDING, VERMILION, colours, guide, tooltips
from pbframe.report.charts.thinning import Budget

COLUMNS = ["gene", "mean_log2_cpm", "log2_fc", "log2_fc_shrunk", "p_value", "p_adj", "status"]
CALLS = {"up": VERMILION, "down": BLUE, "changed": GREEN, "influential": INK, "not significant": GREY}
AXES = {
    "log2_fc": "log2 fold change",
    "log2_fc_shrunk": "Shrunk log2 fold change",
    "mean_log2_cpm": "Mean log2 CPM",
    "evidence": "−log10 p-value",
}
HISTOGRAM_BINS = 20
LEAST_DISPERSION = 1e-4  # a log axis has no zero

Labels = int | Sequence[str]  # how many of the top discoveries to name, or which genes


def volcano(results: pl.DataFrame, fdr: float, labels: Labels, budget: Budget) -> Figure:
    return _gene_scatter("Volcano plot", results, ("log2_fc", "evidence"), fdr, labels, budget)


def ma(results: pl.DataFrame, fdr: float, labels: Labels, budget: Budget, shrunk: bool = False) -> Figure:
    effect = "log2_fc_shrunk" if shrunk else "log2_fc"
    return _gene_scatter("MA plot", results, ("mean_log2_cpm", effect), fdr, labels, budget)


def is_joint(results: pl.DataFrame) -> bool:
    return results["log2_fc"].null_count() == results.height


def _gene_scatter(
    title: str, results: pl.DataFrame, axes: tuple[str, str], fdr: float, labels: Labels, budget: Budget
) -> Figure:
    notes, joint = [], is_joint(results)
    if joint:
        title, axes = "Evidence against abundance", ("mean_log2_cpm", "evidence")
        notes.append("A joint test has no fold change.")
    points = _points(results, axes, fdr, labels)
    notes.append(f"Discoveries at a {100 * fdr:g}% false discovery rate: {points['discovery'].sum():,}.")
    if points["zero_group"].any():
        notes.append("Triangles are genes with no count in one group.")
    if "evidence" in axes and (zeros := int((results["p_value"] == 0).sum())):
        notes.append(f"The top row holds {counted(zeros, 'p-value')} of 0.")
    points, thinned = budget.thin(points)
    places = label_places(points, "gene", points["pinned"].arg_true().to_list(), insist=not isinstance(labels, int))
    data = points.select("gene", "x", "y", "p_adj", "call", pl.col("zero_group").cast(pl.Int8), places)
    # Later points cover earlier ones, so the strongest come last.
    return Figure(title, Template(_scatter_chart, (*axes, joint)), data.reverse(), [*notes, *thinned])


def _points(results: pl.DataFrame, axes: tuple[str, str], fdr: float, labels: Labels) -> pl.DataFrame:
    called, evidence = pl.col("p_adj") < fdr, -pl.col("p_value").log10()
    ceiling = 1.05 * evidence.filter(pl.col("p_value") > 0).max().fill_null(300) + 1
    call = (
        pl.when(called & pl.col("log2_fc").is_null()).then(pl.lit("changed"))
        .when(called & (pl.col("log2_fc") > 0)).then(pl.lit("up"))
        .when(called).then(pl.lit("down"))
        .when(pl.col("status") == "influential").then(pl.lit("influential"))
        .otherwise(pl.lit("not significant"))
    )  # fmt: skip
    pinned = called & (pl.int_range(pl.len()) < labels) if isinstance(labels, int) else pl.col("gene").is_in(labels)
    return results.with_columns(evidence=pl.min_horizontal(evidence, ceiling)).select(
        "gene",
        "p_adj",
        x=axes[0],
        y=axes[1],
        call=call.cast(pl.Enum(list(CALLS))),
        zero_group=pl.col("status") == "zero_group",
        discovery=called,
        pinned=pinned,
    )


def _scatter_chart(x: str, y: str, joint: bool) -> Chart:
    base = alt.Chart().encode(
        x=alt.X("x:Q", title=AXES[x], scale=alt.Scale(zero=x == "log2_fc", nice=False, padding=PADDING)),
        y=alt.Y("y:Q", title=AXES[y], scale=alt.Scale(nice=False, padding=PADDING)),
    )
    absent = ("up", "down") if joint else ("changed",)
    shape, size = alt.expr("datum.zero_group ? 'triangle' : 'circle'"), alt.expr("datum.zero_group ? 50 : 20")
    points = base.mark_point(filled=True, size=size, opacity=0.7, shape=shape).encode(
        color=colours("call", {call: colour for call, colour in CALLS.items() if call not in absent}),
        tooltip=[
            *tooltips("gene", "call", p_adj=".2~e"),
            alt.Tooltip("x:Q", title=AXES[x], format=".2f"),
            alt.Tooltip("y:Q", title=AXES[y], format=".2f"),
        ],
    )
    no_change = [] if joint else [guide(**{"x" if x == "log2_fc" else "y": alt.datum(0)})]
    return alt.layer(points, *no_change, label_layer(base, "gene"))


def p_values(results: pl.DataFrame) -> Figure:
    counts, edges = np.histogram(results["p_value"].to_numpy(), HISTOGRAM_BINS, (0, 1))
    data = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "genes": counts})
    notes = ["With no effect the bars follow the dashed line. Real effects add a peak at the left."]
    return Figure("P-values", Template(_histogram_chart), data.with_columns(even=counts.mean()), notes)


def _histogram_chart() -> Chart:
    bars = alt.Chart().mark_bar(color=BLUE)
    bars = bars.encode(
        x=alt.X("low:Q", bin="binned", title="p-value", axis=alt.Axis(format=".1f", values=[0, 0.2, 0.4, 0.6, 0.8, 1])),
        x2="high:Q",
        y=alt.Y("genes:Q", title="Genes"),
        tooltip=tooltips(low=".2f", high=".2f", genes=","),
    )
    return alt.layer(bars, guide(y="even:Q"))


def dispersion(genes: pl.DataFrame, budget: Budget) -> Figure:
    """`genes` holds the tested rows of one stratum of `fit.genes`."""
    estimates = {"y": "dispersion_raw", "trend": "dispersion_trend", "final": "dispersion"}
    floored = {name: pl.col(column).clip(LEAST_DISPERSION) for name, column in estimates.items()}
    points = genes.select("gene", x="mean_log2_cpm", **floored).drop_nulls("y")
    low = int((points["y"] <= LEAST_DISPERSION).sum())
    points, notes = budget.thin(points.with_columns(own="y", y=pl.col("y").log()))
    if low:
        notes.append(f"The bottom row holds {counted(low, 'gene')} with an estimate of {LEAST_DISPERSION:g} or less.")
    return Figure("Dispersion", Template(_dispersion_chart), points.drop("y"), notes)


def _dispersion_chart() -> Chart:
    base = (
        alt.Chart()
        .transform_fold(["own", "final", "trend"], as_=["estimate", "dispersion"])
        .transform_filter("isValid(datum.dispersion)")
        .encode(
            x=alt.X("x:Q", title=AXES["mean_log2_cpm"], scale=alt.Scale(zero=False)),
            y=alt.Y(
                "dispersion:Q",
                title="NB dispersion",
                scale=alt.Scale(type="log"),
                axis=alt.Axis(format="~g", values=[10.0**power for power in range(-4, 5)]),
            ),
            color=colours("estimate", {"own": GREY, "final": BLUE, "trend": ORANGE}),
        )
    )
    dots = base.mark_circle(size=10, opacity=0.5).encode(tooltip=tooltips("gene", own=".3~g", final=".3~g"))
    return alt.layer(
        dots.transform_filter("datum.estimate == 'own'"),
        dots.transform_filter("datum.estimate == 'final'"),
        base.transform_filter("datum.estimate == 'trend'").mark_line(strokeWidth=2),
    )
