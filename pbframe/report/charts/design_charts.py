"""Charts of how a contrast's groups differ in the other variables. `groups` names the group of each sample."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.charts.sample_charts import as_labels
from pbframe.report.charts.style import BLUE, SKY, WIDTH, group_axis, label_angle, shades, tooltips
from pbframe.report.charts.vega_lite import Spec, in_order, layers, mark, number

MOST_LEVELS, MOST_GROUPS, MOST_MARKS = 16, 12, 200


def _first_groups(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    names = frame["group"].unique(maintain_order=True)
    notes = [f"The first {MOST_GROUPS} of {len(names):,} groups are drawn."] if len(names) > MOST_GROUPS else []
    return frame.filter(pl.col("group").is_in(names.head(MOST_GROUPS).to_list())), notes


def balance(groups: pl.Series, factors: Sequence[pl.Series]) -> Figure:
    rows, notes = _crossed(groups, ["All samples"] * len(groups)), []
    for factor in factors:
        if (count := factor.n_unique()) > MOST_LEVELS:
            notes.append(f"Of {count:,} levels of {factor.name}, the {MOST_LEVELS} least balanced are drawn.")
        rows += _crossed(groups, [f"{factor.name} = {level}" for level in as_labels(factor)])
    data, left_out = _first_groups(pl.DataFrame(rows, ["level", "group", "samples", "share"], orient="row"))
    notes = ["Samples in each group, shaded by their share of it.", *notes, *left_out]
    return Figure("Design balance", Template(_balance_chart, (groups.name, label_angle(data["group"]))), data, notes)


def _crossed(groups: pl.Series, levels: Sequence[str]) -> list[tuple[str, str, int, float]]:
    sizes, crossed = Counter(groups), Counter(zip(levels, groups, strict=True))

    def imbalance(level: str) -> float:
        shares = [crossed[level, group] / size for group, size in sizes.items()]
        return max(shares) - min(shares)

    worst = sorted(set(levels), key=lambda level: (-imbalance(level), level))[:MOST_LEVELS]
    return [
        (level, group, crossed[level, group], crossed[level, group] / size)
        for level in sorted(worst)
        for group, size in sizes.items()
    ]


def _balance_chart(variable: str, angle: int | None) -> Spec:
    base = {
        "x": in_order("group", title=variable or None, axis=group_axis(angle)),
        "y": in_order("level", axis={"labelLimit": 150}),
        "tooltip": tooltips("group", "level", samples=",", share=".0%"),
    }
    tiles = mark("rect", base | {"color": number("share", legend=None, scale=shades(SKY))}, stroke="white")
    return layers(tiles, mark("text", base | {"text": number("samples")}), width=WIDTH - 70, height={"step": 20})


def overlap(groups: pl.Series, samples: pl.Series, covariate: pl.Series, share: float) -> Figure:
    points = pl.DataFrame({"group": groups, "sample": samples, "value": covariate.cast(pl.Float64)})
    points, notes = _first_groups(points)
    if points.height > MOST_MARKS:
        rank, size = pl.col("value").rank("ordinal").over("group"), pl.len().over("group")
        step = -(-points.height // MOST_MARKS)
        points = points.filter(((rank - 1) % step == 0) | (rank == size))
        notes.append(f"One in {step} samples is drawn, with the extremes of each group.")
    notes.insert(0, f"{share:.0%} of the samples lie in the range that every group reaches.")
    return Figure("Overlap", Template(_overlap_chart), points, notes, covariate.name)


def _overlap_chart() -> Spec:
    y = in_order("group", axis={"labelLimit": 130})
    reach = {
        "x": number("value", aggregate="min", title=None, scale={"zero": False}),
        "x2": {"field": "value", "aggregate": "max"},
        "y": y,
    }
    points = {"x": number("value", title=None), "y": y, "tooltip": tooltips("sample", value=".4~g")}
    return layers(
        mark("bar", reach, color=SKY, opacity=0.3, size=16),
        mark("circle", points, color=BLUE, size=40),
        width=WIDTH - 30,
        height={"step": 32},
    )
