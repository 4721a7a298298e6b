"""Figures of chosen genes, which are given by their places among the fit's genes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.settings import FDR
from pbframe.errors import PbframeError
from pbframe.report.charts import effect_charts, expression_charts, overview_charts
from pbframe.report.charts.figure import Figure
from pbframe.report.charts.sample_charts import as_labels, fits_palette, is_continuous
from pbframe.report.headings import STATUSES
from pbframe.report.ranking import most_discoveries
from pbframe.report.views import ContrastView, FitView

HEATMAP_GENES, HEATMAP_COLUMNS = 30, 30
CURVE_POINTS, MOST_BACKGROUNDS = 40, 25


def samples_frame(view: ContrastView, x: str | None = None) -> Figure:
    """A plot by sample that lacks only a gene's `count` in each `row` of `fit.samples`."""
    (samples, across), compared, whole = view.members, view.variables("compared"), view.stratum.whole
    if x is None and len(compared) > 1:  # a difference between slopes is drawn along their variable
        x = next(
            (name for name in compared if name in whole.numeric_variables and name in whole.fit.samples.columns), None
        )
    if x is not None or (compared and across.n_unique() < 2):
        samples = view.stratum.samples
        across = view.metadata(compared[0], samples) if x is None else whole.column(x).gather(samples["row"])
        order = across.arg_sort()
        samples, across = samples[order], across.gather(order)
    continuous = is_continuous(across) or (across.dtype.is_numeric() and across.name in whole.numeric_variables)
    groups = [name for name in compared if continuous and name not in whole.numeric_variables]
    series = groups[0] if groups and fits_palette(view.metadata(groups[0], samples)) else ""
    if series:
        samples = samples.with_columns(series=as_labels(view.metadata(series, samples)))
    if whole.fit.feature == "gene":
        return expression_charts.by_sample(samples, across, continuous, expression_charts.CPM, series)
    of_all_cells = samples.with_columns(size=pl.col("library_size").cast(pl.Float64))
    return expression_charts.by_sample(of_all_cells, across, continuous, expression_charts.SHARE, series)


def by_sample(view: ContrastView, place: int, x: str | None = None) -> Figure:
    figure, whole = samples_frame(view, x), view.stratum.whole
    sums, rows = whole.fit.pseudobulk.sums(), figure.data["row"].to_numpy()
    points = figure.data.with_columns(count=sums.counts[rows, place])
    if sums.gene_offsets is not None:
        offsets = sums.gene_offsets[:, place]
        points = points.with_columns(
            pl.col("size") * np.exp(offsets[rows] - offsets[view.stratum.samples["row"]].mean())
        )
    notes = [_outcome(view.rows.row(place, named=True)), *figure.notes]
    if reference := whole.fit.pseudobulk.reference:
        notes.append(f"Points are shares of all cells, and the fold change is relative to {reference}.")
    variable, *_, series = figure.template.options
    if variable in whole.numeric_variables:
        try:
            points = pl.concat([points, _curves(view, place, variable, series)], how="diagonal_relaxed")
            notes.append("Curves are the fitted means, averaged over the other variables.")
        except PbframeError as error:
            notes.append(f"There is no fitted curve. {error}")
    return replace(figure, data=points, notes=notes, panel=whole.gene_names[place])


def _curves(view: ContrastView, place: int, x: str, series: str) -> pl.DataFrame:
    """The model's expected count along `x`, within the range of each series, for a sample of the typical `size`."""
    stratum, fit = view.stratum, view.stratum.whole.fit
    table = fit.check.samples[stratum.samples["row"]]
    others = [name for name in fit.spec.model.variables if name not in (x, series, fit.check.unit, *fit.stratum_keys)]
    backgrounds = table.select(others).gather_every(-(-table.height // MOST_BACKGROUNDS))
    size, curves = float(np.exp(np.log(stratum.samples["size"].to_numpy()).mean())), []
    for part in table.partition_by(series) if series else [table]:
        grid = np.linspace(part[x].min(), part[x].max(), CURVE_POINTS)  # type: ignore[arg-type]
        fixed = [name for name in (*fit.stratum_keys, series) if name]
        profiles = pl.DataFrame({x: grid}).with_columns(pl.lit(part[name][0]).alias(name) for name in fixed)
        profiles = profiles.join(backgrounds, how="cross", maintain_order="left_right") if others else profiles
        profiles = profiles.with_columns(offset=fit.samples["offset"].gather(stratum.samples["row"]).mean())
        expected = fit.predict(profiles, [stratum.whole.genes["gene"][place]])["expected_count"].to_numpy()
        fitted = np.exp(np.log(expected).reshape(CURVE_POINTS, -1).mean(axis=1))
        name = as_labels(part[series])[0] if series else None
        curves.append(
            pl.DataFrame({"x": grid, "fitted": fitted}).with_columns(size=size, series=pl.lit(name, pl.String))
        )
    return pl.concat(curves).filter(pl.col("fitted").is_finite())


def _outcome(result: Mapping[str, Any]) -> str:
    if result["p_value"] is None:
        return f"{STATUSES[result['status']].capitalize()}."
    change = "" if result["log2_fc"] is None else f"log2 fold change {result['log2_fc']:.3g}, "
    return f"{change}adjusted p-value {result['p_adj']:.3g}."


def effects(views: Sequence[ContrastView], place: int) -> Figure:
    single = [view for view in views if not view.joint]
    if not single:
        raise PbframeError("A joint test has no fold change. Use fit.retest with versus, or fit.plot.gene.")
    labelled = len({view.label for view in single}) > 1 or len(single) == 1
    rows = pl.concat(
        view.rows[place].with_columns(name=pl.lit(view.name if labelled else view.stratum.name)) for view in single
    )
    figure = effect_charts.intervals("Effect", rows)
    if rows.height > (most := effect_charts.MOST_INTERVALS):
        strongest = rows["p_value"].arg_sort(nulls_last=True).head(most).sort()
        note = f"Of {rows.height:,}, the {most} with the smallest p-values are drawn."
        figure = replace(figure, data=figure.data[strongest], notes=[*figure.notes, note])
    return replace(figure, panel=rows["gene"][0])


def fold_changes(views: Sequence[ContrastView], places: Sequence[int] | None, shrunk: bool) -> Figure | None:
    single = [view for view in views if view.tested and not view.joint]
    if not single:
        return None
    drawn, notes = most_discoveries(single, HEATMAP_COLUMNS), []
    if len(drawn) < len(single):
        notes.append(f"Of {len(single):,} columns, the {len(drawn)} with the most discoveries are drawn.")
    if places is None:
        best = pl.concat(
            view.results.select("place", rank=pl.int_range(pl.len())).head(HEATMAP_GENES) for view in drawn
        )
        chosen = best.sort("rank", maintain_order=True)["place"].unique(maintain_order=True).head(HEATMAP_GENES)
        places = best.filter(pl.col("place").is_in(chosen.to_list()))["place"].unique(maintain_order=True).to_list()
        notes.append("The genes are those with the smallest p-values in each column.")
    tiles = pl.concat(view.rows[list(places)].with_columns(name=pl.lit(view.name)) for view in drawn)
    figure = overview_charts.fold_changes(tiles, FDR, shrunk)
    return replace(figure, notes=[*figure.notes, *notes])


def _expression(whole: FitView, places: Sequence[int], members: pl.DataFrame, adjust: Any) -> pl.DataFrame:
    """Of some genes in the `row`s of `members`, in the order of both."""
    genes = whole.genes[list(places), ["gene"]]
    values = whole.fit.expression(adjust).filter(pl.col("gene").is_in(genes["gene"].to_list()))
    found = values.select("gene", "row", "log2_cpm", "^fraction_detected$").collect()
    wanted = genes.join(members, how="cross", maintain_order="left_right")
    return whole.named(wanted.join(found, on=["gene", "row"], maintain_order="left"))


def heatmap(view: ContrastView, places: Sequence[int] | None, adjust: Any) -> Figure:
    frame = samples_frame(view)
    variable, continuous, *_ = frame.template.options
    chosen = []
    if places is None:
        strongest = view.results.head(HEATMAP_GENES)
        places = strongest.sort("log2_fc", descending=True)["place"].to_list()
        found = (strongest["p_adj"] < FDR).sum()
        chosen = [
            f"The {len(places)} genes with the smallest p-values. Discoveries among them: {found}.",
            "Genes that are chosen in this way separate the groups even by chance.",
        ]
    members = frame.data.select("row", "sample", group=pl.lit("all") if continuous else "x")
    figure = expression_charts.heatmap(_expression(view.stratum.whole, places, members, adjust), variable)
    notes = [f"Samples are in the order of {variable}."] * continuous + ["Other terms are removed."] * bool(adjust)
    return replace(figure, notes=[*chosen, *notes])


def markers(views: Sequence[ContrastView], places: Sequence[int] | int) -> Figure:
    """`views` are one stratum's, and `places` may be how many of each one's strongest markers to draw."""
    stratum, compared = views[0].stratum, views[0].variables("compared")
    if len(compared) != 1 or compared[0] in stratum.whole.numeric_variables:
        raise PbframeError('A dot plot needs contrasts of one factor, such as pb.markers("cell_type").')
    if isinstance(places, int):
        raised = [view.results.filter(pl.col("p_adj") < FDR, pl.col("log2_fc") > 0).head(places) for view in views]
        places = pl.concat(raised)["place"].unique(maintain_order=True).to_list()
    if not places:
        raise PbframeError("No gene is a marker at a 5% false discovery rate. Name the genes to draw.")
    level = views[0].metadata(compared[0], stratum.samples)
    members = stratum.samples.select("row", group=as_labels(level))[level.arg_sort()]
    values = _expression(stratum.whole, places, members, False)
    if not (of_cells := "fraction_detected" in values.columns):
        counts = stratum.whole.fit.pseudobulk.sums().counts[np.ix_(members["row"].to_numpy(), np.array(places))]
        values = values.with_columns(fraction_detected=counts.T.ravel() > 0)
    means = values.group_by("gene", "group", maintain_order=True).agg(
        pl.col("log2_cpm").mean(), detected=pl.col("fraction_detected").mean()
    )
    return expression_charts.dots(means, of_cells)
