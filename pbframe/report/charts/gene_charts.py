"""Charts with a point for each gene. `results` holds one contrast's tested rows of `fit.results`, strongest first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from pbframe.errors import counted
from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.labels import label_layer, label_places
from pbframe.report.charts.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PADDED,
    VERMILION,
    colours,
    guide,
    tooltips,
)
from pbframe.report.charts.thinning import Budget
from pbframe.report.charts.vega_lite import Spec, layers, mark, number, where
from pbframe.report.headings import heading

COLUMNS = ["gene", "mean_log2_cpm", "log2_fc", "log2_fc_shrunk", "p_value", "p_adj", "status"]
CALLS = {"up": VERMILION, "down": BLUE, "changed": GREEN, "rests on a few samples": INK, "not significant": GREY}
HISTOGRAM_BINS, TREND_BINS = 20, 25
LEAST_DISPERSION = 1e-4  # a log axis has no zero

Labels = int | Sequence[str]  # how many of the top discoveries to name, or which genes


def volcano(results: pl.DataFrame, fdr: float, labels: Labels, budget: Budget) -> Figure:
    return _gene_scatter("Volcano plot", results, ("log2_fc", "evidence"), fdr, labels, budget)


def ma(results: pl.DataFrame, fdr: float, labels: Labels, budget: Budget, shrunk: bool = False) -> Figure:
    effect = "log2_fc_shrunk" if shrunk else "log2_fc"
    return _gene_scatter("MA plot", results, ("mean_log2_cpm", effect), fdr, labels, budget)


def is_joint(results: pl.DataFrame) -> bool:
    return results["log2_fc"].null_count() == results.height


def scatter_frame(title: str, axes: tuple[str, str], joint: bool) -> Figure:
    """A volcano or MA plot without its points."""
    if joint:
        template = Template(_scatter_chart, ("mean_log2_cpm", "evidence", True))
        return Figure("Evidence against abundance", template, pl.DataFrame(), ["A joint test has no fold change."])
    return Figure(title, Template(_scatter_chart, (*axes, False)), pl.DataFrame())


def _gene_scatter(
    title: str, results: pl.DataFrame, axes: tuple[str, str], fdr: float, labels: Labels, budget: Budget
) -> Figure:
    figure = scatter_frame(title, axes, is_joint(results))
    axes, notes = figure.template.options[:2], list(figure.notes)
    points = scatter_points(results, axes, fdr, labels)
    notes.append(f"Discoveries at a {100 * fdr:g}% false discovery rate: {points['discovery'].sum():,}.")
    if points["zero_group"].any():
        notes.append("Triangles are genes with no count in one group.")
    if "evidence" in axes and (zeros := int((results["p_value"] == 0).sum())):
        notes.append(f"The top row holds {counted(zeros, 'p-value')} of 0.")
    points, thinned = budget.thin(points)
    places = label_places(points, "gene", points["pinned"].arg_true().to_list(), insist=not isinstance(labels, int))
    data = points.select("gene", "x", "y", "p_adj", "call", pl.col("zero_group").cast(pl.Int8), places)
    # Later points cover earlier ones, so the strongest come last.
    return replace(figure, data=data.reverse(), notes=[*notes, *thinned])


def call_of(fdr: float) -> pl.Expr:
    """One of `CALLS` for each row of results."""
    called = pl.col("p_adj") < fdr
    return (
        pl.when(called & pl.col("log2_fc").is_null()).then(pl.lit("changed"))
        .when(called & (pl.col("log2_fc") > 0)).then(pl.lit("up"))
        .when(called).then(pl.lit("down"))
        .when(pl.col("status") == "influential").then(pl.lit("rests on a few samples"))
        .otherwise(pl.lit("not significant"))
        .cast(pl.Enum(list(CALLS)))
    )  # fmt: skip


def evidence_of(column: str) -> pl.Expr:
    """-log10 of some p-values. Zeros come just above the strongest of the others."""
    evidence = -pl.col(column).log10()
    return evidence.clip(upper_bound=1.05 * evidence.filter(pl.col(column) > 0).max().fill_null(300) + 1)


def scatter_points(results: pl.DataFrame, axes: Sequence[str], fdr: float, labels: Labels) -> pl.DataFrame:
    called = pl.col("p_adj") < fdr
    pinned = called & (pl.int_range(pl.len()) < labels) if isinstance(labels, int) else pl.col("gene").is_in(labels)
    return results.with_columns(evidence=evidence_of("p_value")).select(
        "gene",
        "p_adj",
        x=axes[0],
        y=axes[1],
        call=call_of(fdr),
        zero_group=pl.col("status") == "zero_group",
        discovery=called,
        pinned=pinned,
    )


def _scatter_chart(x: str, y: str, joint: bool) -> Spec:
    position = {
        "x": number("x", title=heading(x), scale={"zero": x == "log2_fc", **PADDED}),
        "y": number("y", title=heading(y), scale=PADDED),
    }
    absent = ("up", "down") if joint else ("changed",)
    calls = colours(
        "call", {call: colour for call, colour in CALLS.items() if call not in absent}, legend={"columns": 2}
    )
    tooltip = [
        *tooltips("gene", "call", p_adj=".2~e"),
        number("x", title=heading(x), format=".2f"),
        number("y", title=heading(y), format=".2f"),
    ]
    shape, size = {"expr": "datum.zero_group ? 'triangle' : 'circle'"}, {"expr": "datum.zero_group ? 50 : 20"}
    points = mark(
        "point", position | {"color": calls, "tooltip": tooltip}, filled=True, size=size, opacity=0.7, shape=shape
    )
    no_change = [] if joint else [guide(**{"x" if x == "log2_fc" else "y": {"datum": 0}})]
    return layers(points, *no_change, label_layer(position, "gene"))


def p_values(results: pl.DataFrame) -> Figure:
    counts, edges = np.histogram(results["p_value"].to_numpy(), HISTOGRAM_BINS, (0, 1))
    data = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "genes": counts})
    notes = ["With no effect the bars follow the dashed line. Real effects add a peak at the left."]
    return Figure("P-values", Template(_histogram_chart), data.with_columns(even=counts.mean()), notes)


def _histogram_chart() -> Spec:
    bars = {
        "x": number("low", bin="binned", title="p-value", axis={"format": ".1f", "values": [0, 0.2, 0.4, 0.6, 0.8, 1]}),
        "x2": {"field": "high"},
        "y": number("genes", title="Genes"),
        "tooltip": [number("low", title="From"), number("high", title="To"), *tooltips(genes=",")],
    }
    return layers(mark("bar", bars, color=BLUE), guide(y=number("even")))


def dispersion(genes: pl.DataFrame, budget: Budget) -> Figure:
    """`genes` holds the tested rows of one stratum of `fit.genes`."""
    own, final = (pl.col(column).clip(LEAST_DISPERSION) for column in ("dispersion_raw", "dispersion"))
    points = genes.select("gene", x="mean_log2_cpm", own=own, final=final).drop_nulls("own")
    low = int((points["own"] <= LEAST_DISPERSION).sum())
    points, notes = budget.thin(points.with_columns(y=pl.col("own").log()))
    if low:
        notes.append(f"The bottom row holds {counted(low, 'gene')} with an estimate of {LEAST_DISPERSION:g} or less.")
    # The trend allows for each gene's own counting noise, so genes of one abundance differ in it. Their mean is drawn.
    bins = pl.col("mean_log2_cpm").rank("ordinal") * TREND_BINS // (pl.len() + 1)
    trend = genes.group_by(bins).agg(x=pl.col("mean_log2_cpm").mean(), trend=pl.col("dispersion_trend").mean())
    trend = trend.select("x", "trend").drop_nulls().sort("x")
    if (unseen := trend.filter(pl.col("trend") <= LEAST_DISPERSION)).height:
        notes.append("The trend is left out where counting noise explains all the variation.")
    trend = trend.filter(pl.col("x") > unseen["x"].max()) if unseen.height else trend
    return Figure(
        "Dispersion", Template(_dispersion_chart), pl.concat([points.drop("y"), trend], how="diagonal"), notes
    )


def _dispersion_chart() -> Spec:
    folded = {"fold": ["own", "final", "trend"], "as": ["estimate", "dispersion"]}, where("isValid(datum.dispersion)")
    powers = {"format": "~g", "values": [10.0**power for power in range(-4, 5)]}
    base = {
        "x": number("x", title=heading("mean_log2_cpm"), scale={"zero": False}),
        "y": number("dispersion", title="NB dispersion", scale={"type": "log"}, axis=powers),
        "color": colours("estimate", {"own": GREY, "final": BLUE, "trend": ORANGE}),
    }
    dots = base | {"tooltip": tooltips("gene", own=".3~g", final=".3~g")}
    return layers(
        *(
            mark("circle", dots, *folded, where(f"datum.estimate == '{name}'"), size=10, opacity=0.5)
            for name in ("own", "final")
        ),
        mark("line", base, *folded, where("datum.estimate == 'trend'"), strokeWidth=2),
    )
