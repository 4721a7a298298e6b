"""Charts of how a contrast's groups differ in the other variables. `groups` names the group of each sample."""

from collections import Counter
from collections.abc import Sequence

import altair as alt
import polars as pl

from pbframe.report.charts.figure import Chart, Figure, Template
from pbframe.report.charts.sample_charts import as_labels
from pbframe.report.charts.style import BLUE, SKY, WIDTH, group_axis, label_angle, tooltips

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


def _balance_chart(variable: str, angle: int | None) -> Chart:
    base = alt.Chart().encode(
        x=alt.X("group:N", title=variable or None, sort=None, axis=group_axis(angle)),
        y=alt.Y("level:N", title=None, sort=None, axis=alt.Axis(labelLimit=150)),
        tooltip=tooltips("group", "level", samples=",", share=".0%"),
    )
    shade = alt.Color("share:Q", legend=None, scale=alt.Scale(domain=[0, 1], range=["white", SKY], interpolate="rgb"))
    tiles = base.mark_rect(stroke="white").encode(color=shade)
    return alt.layer(tiles, base.mark_text().encode(text="samples:Q")).properties(width=WIDTH - 70, height=alt.Step(20))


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


def _overlap_chart() -> Chart:
    base = alt.Chart().encode(y=alt.Y("group:N", title=None, sort=None, axis=alt.Axis(labelLimit=130)))
    reach = base.mark_bar(color=SKY, opacity=0.3, size=16).encode(
        x=alt.X("min(value):Q", title=None, scale=alt.Scale(zero=False)), x2="max(value):Q"
    )
    points = base.mark_circle(color=BLUE, size=40).encode(
        x=alt.X("value:Q", title=None), tooltip=tooltips("sample", value=".4~g")
    )
    return alt.layer(reach, points).properties(width=WIDTH - 30, height=alt.Step(32))
