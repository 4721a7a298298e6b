"""Each comparison's results and each stratum's counts, packed for the page. The strongest genes go in first."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.settings import FDR
from pbframe.report.charts import gene_charts
from pbframe.report.charts.labels import label_places
from pbframe.report.headings import STATUSES
from pbframe.report.packing import packed_numbers
from pbframe.report.views import LABELS, ContrastView, StratumView
from pbframe.tasks import ordered_map

MOST_RESULTS, MOST_PARTIAL_RESULTS = 800_000, 200_000  # rows, of whole comparisons and of all the others
EVIDENCE_STEPS = 1_000  # for each power of ten of a p-value
STEPS_IN_A_MARGIN = 30  # at least, for the typical interval
FRACTION_STEPS, OFFSET_STEPS = 100, 1_000
MOST_COUNTS, TRIED_STRATA = 16_000_000, 2


def result_blocks(ranked: Sequence[ContrastView], labelled: int) -> list[dict[str, Any]]:
    """Earlier comparisons are whole while there is room. The first `labelled` have names on their volcano plots."""
    genes = ranked[0].stratum.whole.genes.height
    whole = max(1, MOST_RESULTS // genes)
    some = max(1, MOST_PARTIAL_RESULTS // max(1, len(ranked) - whole))

    def block(rank: int) -> dict[str, Any]:
        return _results(ranked[rank], genes if rank < whole else some, rank < labelled) if ranked[rank].tested else {}

    return list(ordered_map(block, range(len(ranked)), label="Packing results"))


def _results(view: ContrastView, most: int, is_labelled: bool) -> dict[str, Any]:
    rows = view.rows
    if most < rows.height:
        rows = rows[rows["p_value"].arg_sort(nulls_last=True).head(most).sort()]
    margin = np.nan_to_num(np.array((rows["conf_high"] - rows["log2_fc"]).median(), dtype=float), nan=1, posinf=1)
    digits = int(np.clip(np.ceil(np.log10(STEPS_IN_A_MARGIN / max(float(margin), 1e-12))), 2, 12))
    effect, adjusted = pl.col("log2_fc") * 10.0**digits, EVIDENCE_STEPS * gene_charts.evidence_of("p_adj")
    # Rounding must not carry an adjusted p-value to the threshold, or across it.
    threshold = round(-np.log10(FDR) * EVIDENCE_STEPS)
    numbers = rows.select(
        step=pl.col("place").diff().fill_null(pl.col("place")),
        status=pl.col("status").cast(pl.String).cast(pl.Enum(list(STATUSES))).to_physical(),
        call=gene_charts.call_of(FDR).to_physical(),
        mean=pl.when(pl.col("p_value").is_not_null()).then(pl.col("mean_log2_cpm") * 20),
        effect=effect,
        below=effect.round() - pl.col("conf_low") * 10.0**digits,
        above=pl.col("conf_high") * 10.0**digits - effect.round(),
        evidence=EVIDENCE_STEPS * gene_charts.evidence_of("p_value"),
        adjusted=pl.when(pl.col("p_adj") < FDR)
        .then(adjusted.clip(lower_bound=threshold + 1))
        .otherwise(adjusted.clip(upper_bound=threshold - 1)),
    )
    block = packed_numbers(numbers.cast(pl.Float64).to_numpy().T)
    zeros = rows.filter(pl.col("p_value") == 0)["place"].to_list()
    return {"block": block, "held": rows.height, "digits": digits, "zeros": zeros, "labels": _labels(view, is_labelled)}


def _labels(view: ContrastView, is_labelled: bool) -> dict[int, int]:
    if not (is_labelled and view.discoveries):
        return {}
    axes = gene_charts.scatter_frame("", ("log2_fc", "evidence"), view.joint).template.options[:2]
    points = gene_charts.scatter_points(view.results, axes, FDR, LABELS)
    codes = label_places(points, "gene", points["pinned"].arg_true().to_list()).head(LABELS)
    return {place: code for place, code in zip(view.results["place"], codes, strict=False) if code}


def count_blocks(strata: Sequence[StratumView], room: int) -> list[dict[str, Any]]:
    """In at most `room` bytes. Where that is too little, every stratum keeps the same number of genes."""
    genes = strata[0].whole.genes.height
    most = min(genes, MOST_COUNTS // sum(stratum.samples.height for stratum in strata))
    # A few strata show how many genes will fit, so that all are seldom packed twice.
    for tried in [strata[:: len(strata) // TRIED_STRATA], strata] if len(strata) >= 2 * TRIED_STRATA else [strata]:
        while most:
            blocks = list(ordered_map(partial(_counts, most=most), tried))
            size = sum(len(block[name]) for block in blocks for name in ("places", "counts", "offsets"))
            size = size * sum(one.samples.height for one in strata) // sum(one.samples.height for one in tried)
            if size <= room * (1 if tried is strata else 0.97):
                break
            most = int(0.93 * most * max(room, 0) / size)
    return blocks if most else [{} for _ in strata]


def _counts(stratum: StratumView, most: int) -> dict[str, Any]:
    sums, rows = stratum.whole.fit.pseudobulk.sums(), stratum.samples["row"].to_numpy()
    counts = sums.counts[rows]
    totals = counts.sum(axis=0)
    places = np.arange(len(totals))
    if most < len(totals):
        best = stratum.whole.rows("results", stratum.key)["p_value"].fill_null(2).to_numpy().reshape(-1, len(totals))
        places = np.sort(np.lexsort((-totals, best.min(axis=0)))[:most])
    # Genes of like abundance, side by side, compress better. The page sorts by the same key.
    size_class = np.rint(np.log2(totals[places] + 1))
    order = places[np.argsort(size_class, kind="stable")]
    steps, offsets = 1 if counts.dtype.kind == "i" else FRACTION_STEPS, ""
    if sums.gene_offsets is not None:
        own = sums.gene_offsets[np.ix_(rows, order)]
        offsets = packed_numbers(OFFSET_STEPS * (own - own.mean(axis=0)).T)
    return {
        "rows": rows.tolist(),
        "held": len(places),
        "steps": steps,
        "places": packed_numbers(np.stack([np.diff(places, prepend=0), size_class])),
        "counts": packed_numbers((counts if steps == 1 else steps * counts).take(order, axis=1).T),
        "offsets": offsets,
    }
