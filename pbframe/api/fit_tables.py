"""The fit's tables of discoveries, genes, samples and methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.display import Page
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.sums import Sums
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.settings import FDR
from pbframe.design.study import Study
from pbframe.design.verdicts import judge_all
from pbframe.diagnostics.examination import Examination
from pbframe.errors import counted
from pbframe.fitting.columns import COMPONENTS, SAMPLE_COLUMNS, beside, frame_of, keyed, plain, scattered, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.protocol import Description
from pbframe.numerics.residuals import GeneDiagnostics

TOP_GENES = 10


def summary(results: pl.DataFrame, verdicts: pl.DataFrame, stratum_keys: Sequence[str]) -> pl.DataFrame:
    keys, called = [*stratum_keys, "contrast"], pl.col("p_adj") < FDR
    flags = {
        "n_tested": pl.col("p_value").is_not_null(),
        "n_discoveries": called,
        "n_up": called & (pl.col("log2_fc") > 0),
        "n_down": called & (pl.col("log2_fc") < 0),
        "n_influential": pl.col("status") == "influential",
    }
    counts = results.lazy().group_by(keys).agg(**{name: flag.sum().cast(pl.Int64) for name, flag in flags.items()})
    return verdicts[[*keys, "status"]].join(counts.collect(), on=keys, maintain_order="left")


def genes(fit: StratumFit, annotation: pl.DataFrame) -> pl.DataFrame:
    nothing = np.full(len(fit.tested), np.nan)
    names = ("dispersion_raw", "dispersion_trend", "dispersion", *GeneDiagnostics._fields)
    numbers: dict[str, Any] = dict.fromkeys(names, nothing)
    if fit.method:
        own = fit.method.gene_columns()
        numbers = own if own.keys() >= numbers.keys() else numbers | own
    for_all_genes = {
        name: scattered(values.astype(float), fit.tested, annotation.height) for name, values in numbers.items()
    }
    table = frame_of({"mean_log2_cpm": fit.mean_log2_cpm, **for_all_genes})
    labels = pl.Series(fit.stratum.matrix.table.labels(fit.stratum.rows))
    table = table.with_columns(
        pl.col("zeros_observed").cast(pl.Int64),
        most_influential_sample=labels.gather(table["most_influential_sample"].cast(pl.UInt32)),
    ).insert_column(table.get_column_index("dispersion") + 1, (pl.col("dispersion_raw") == 0).alias("at_boundary"))
    return keyed(fit.stratum, beside(annotation[["gene"]], table, annotation.drop("gene")))


def samples(study: Study, fits: Sequence[StratumFit], found: Sequence[Examination], whole_counts: bool) -> pl.DataFrame:
    rows = np.concatenate([fit.stratum.rows for fit in fits])
    own = stacked(map(_sample_columns, fits, found))[np.argsort(rows)]
    if whole_counts:
        own = own.with_columns(pl.col("library_size").cast(pl.Int64))
    table = plain(study.table.frame)
    first = [name for name in (*study.table.stratum_keys, *study.table.sample_keys, "n_cells") if name in table.columns]
    repeated = ["offset"] if study.settings.offset == "offset" else []
    return beside(table[first], own, table.drop(*first, *repeated))


def _sample_columns(fit: StratumFit, found: Examination) -> pl.DataFrame:
    columns, stratum = (
        {**vars(fit.depths), "weight": fit.data.exposure.prior_weights, **found.sample_columns},
        fit.stratum,
    )
    hidden = {f"hidden_{number}": values for number, values in enumerate(stratum.extra_columns[stratum.rows].T, 1)}
    return frame_of({name: columns[name] for name in SAMPLE_COLUMNS} | hidden)


def components(fit: StratumFit, found: Examination) -> pl.DataFrame:
    shares = frame_of({"component": COMPONENTS, "variance_share": found.component_shares})
    return keyed(fit.stratum, shares)


def methods(fit: StratumFit, hypotheses: Sequence[Hypothesis]) -> pl.DataFrame:
    described: dict[str, Any] = fit.method.describe()._asdict() if fit.method else dict.fromkeys(Description._fields)
    if fit.method:
        described["test"] += fit.method.describe_unit_scores(judge_all(fit.stratum, hypotheses))
    schema: dict[str, Any] = {"n_genes": pl.Int64, "n_kept": pl.Int64, **dict.fromkeys(Description._fields, pl.String)}
    return keyed(
        fit.stratum, pl.DataFrame([{"n_genes": len(fit.gene_names), "n_kept": len(fit.tested), **described}], schema)
    )


def counts(study: Study, sums: Sums, places: np.ndarray) -> pl.DataFrame:
    profiles = study.table.frame.height
    rows = np.tile(np.arange(profiles), len(places))
    keys = plain(study.table.frame[[*study.table.stratum_keys, *study.table.sample_keys]])
    found = {
        "row": rows,
        "gene": sums.genes["gene"].gather(np.repeat(places, profiles)),
        "count": sums.counts[:, places].T.ravel(),
    }
    if sums.gene_offsets is not None:
        found["gene_offset"] = sums.gene_offsets[:, places].T.ravel()
    own = beside(frame_of(found), keys[rows])
    return own[[*own.columns[len(found) :], *found]]


def page(
    model: str, summary: pl.DataFrame, results: pl.DataFrame, notices: pl.DataFrame, stratum_keys: Sequence[str]
) -> Page:
    keys = [key for key in (*stratum_keys, "contrast") if summary[key].n_unique() > 1]
    names = results.columns[len(stratum_keys) + 1 : results.get_column_index("mean_log2_cpm")]  # and any symbol
    top = results.filter(pl.col("p_adj") < FDR).bottom_k(TOP_GENES, by="p_value").sort("p_value", names[0])
    shown = top[[*keys, *names, "log2_fc", "conf_low", "conf_high", "p_value", "p_adj", "status"]]
    return Page(
        f"Fit of {model}",
        f"Discoveries at a {FDR:.0%} false discovery rate: {summary['n_discoveries'].sum():,}, "
        f"in {counted(int((summary['status'] == 'ok').sum()), 'tested contrast')}.",
        [summary, shown],
        notices["message"].to_list(),
    )


def without_symbols(results: pl.DataFrame, bulk: Pseudobulk) -> pl.DataFrame:
    """Public results as a fit holds them."""
    symbols = results.columns[len(bulk.stratum_keys) + 2 : results.get_column_index("mean_log2_cpm")]
    return results.drop(symbols).rename({bulk.feature: "gene"})
