"""Charts of one stratum's residuals: a frame of `sample`, `outlier`, `gene`, `fitted` and `residual`."""

import numpy as np
import polars as pl
from scipy.special import ndtri

from pbframe.errors import counted, listing
from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.style import BLUE, HEIGHT, INK, VERMILION, WIDTH, colours, guide, tooltips
from pbframe.report.charts.thinning import Budget
from pbframe.report.charts.vega_lite import Spec, in_order, layers, mark, number

AXIS = "Standardised quantile residual"
MOST_SAMPLES, QUANTILES = 24, 150
BOX = {"low": 0.025, "lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75, "high": 0.975}
QUARTILES = {"x": number("lower_quartile"), "x2": {"field": "upper_quartile"}}


def _basis(residuals: pl.DataFrame) -> str:
    return f"From {counted(residuals['gene'].n_unique(), 'gene')} across the range of abundance."


def by_sample(residuals: pl.DataFrame, samples: pl.Series) -> Figure:
    boxes = residuals.group_by("sample", "outlier", maintain_order=True).agg(
        **{name: pl.col("residual").quantile(share, "linear") for name, share in BOX.items()}
    )
    notes = ["Boxes hold half of the residuals, and lines 95%, which should reach about ±2.", _basis(residuals)]
    if exact := samples.filter(~samples.is_in(boxes["sample"].implode())).to_list():
        notes.append(
            f"The model fits {counted(len(exact), 'sample')} exactly, which leaves no residual: {listing(exact)}."
        )
    if boxes.height > MOST_SAMPLES:
        notes.append(f"Of {boxes.height:,} samples, {MOST_SAMPLES} are drawn: outliers first, then the widest.")
    boxes = boxes.sort("outlier", pl.col("high") - pl.col("low"), descending=True, maintain_order=True)
    kind = pl.when("outlier").then(pl.lit("outlier")).otherwise(pl.lit("typical"))
    data = boxes.head(MOST_SAMPLES).with_columns(kind=kind)
    return Figure("Residuals by sample", Template(_box_chart), data, notes)


def _box_chart() -> Spec:
    base = {
        "y": in_order("sample", axis={"labelLimit": 110}),
        "tooltip": tooltips("sample", **dict.fromkeys(BOX, ".2f")),
    }
    coloured = base | {"color": colours("kind", {"typical": BLUE, "outlier": VERMILION})}
    return layers(
        mark("rule", coloured | {"x": number("low", title=AXIS), "x2": {"field": "high"}}),
        mark("bar", coloured | QUARTILES, size=8),
        mark("tick", base | {"x": number("median")}, color="white", size=8, thickness=2, opacity=1),
        guide(x={"datum": 0}),
        width=WIDTH - 30,
        height=HEIGHT,
    )


def against_normal(residuals: pl.DataFrame) -> Figure:
    ordered = np.sort(residuals["residual"].to_numpy())
    normal = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    # Even steps along the axis keep both tails whole.
    chosen = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], QUANTILES)))
    data = pl.DataFrame({"normal": normal[chosen], "residual": ordered[chosen]})
    notes = ["Under a good model the points follow the line.", _basis(residuals)]
    return Figure("Residuals against the normal distribution", Template(_quantile_chart), data, notes)


def _quantile_chart() -> Spec:
    x = number("normal", title="Normal quantile")
    points = {"x": x, "y": number("residual", title=AXIS), "tooltip": tooltips(normal=".2f", residual=".2f")}
    return layers(
        mark("circle", points, color=BLUE, size=20),
        mark("line", {"x": x, "y": number("normal")}, color=INK, strokeDash=[4, 3], strokeWidth=1),
    )


def against_fitted(residuals: pl.DataFrame, budget: Budget) -> Figure:
    points = residuals.select("sample", "gene", "fitted", x=pl.col("fitted").log1p(), y="residual")
    points, notes = budget.thin(points, "residuals")
    return Figure("Residuals against fitted counts", Template(_fitted_chart), points, [_basis(residuals), *notes])


def _fitted_chart() -> Spec:
    ticks = {"values": [0, *(10**power for power in range(1, 10))], "format": ",d"}
    points = {
        "x": number("fitted", title="Fitted count", scale={"type": "symlog", "nice": False}, axis=ticks),
        "y": number("y", title=AXIS),
        "tooltip": [*tooltips("sample", "gene", fitted=",.1f"), number("y", title=AXIS, format=".2f")],
    }
    return layers(mark("circle", points, color=BLUE, size=10, opacity=0.4), guide(y={"datum": 0}))
