"""The fit's tables of genes, samples and discoveries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from pbframe.data.display import Page
from pbframe.errors import counted
from pbframe.model.columns import COMPONENTS, FDR, SAMPLE_COLUMNS, beside, frame_of, plain, scattered, stacked
from pbframe.model.diagnostics import Diagnosis
from pbframe.model.plan import Plan
from pbframe.model.stratum_fit import StratumFit
from pbframe.numerics.genes import full_log_likelihood
from pbframe.numerics.residuals import GeneDiagnostics, gene_diagnostics

if TYPE_CHECKING:
    from pbframe.model.fit import Fit

TOP_GENES = 10


def summary(results: pl.DataFrame, verdicts: pl.DataFrame, stratum_keys: Sequence[str]) -> pl.DataFrame:
    keys, called = [*stratum_keys, "contrast"], pl.col("p_adj") < FDR
    tallies = {
        "n_tested": pl.col("p_value").is_not_null(),
        "n_discoveries": called,
        "n_up": called & (pl.col("log2_fc") > 0),
        "n_down": called & (pl.col("log2_fc") < 0),
        "n_influential": pl.col("status") == "influential",
    }
    # Every stratum and contrast has the same number of rows, in the order of the verdicts.
    flags = results.select(**{name: flag.fill_null(False) for name, flag in tallies.items()})
    counts = {flag.name: flag.to_numpy().reshape(verdicts.height, -1).sum(axis=1) for flag in flags}
    return beside(verdicts[[*keys, "status"]], pl.DataFrame(counts))


def genes(fit: StratumFit, annotation: pl.DataFrame) -> pl.DataFrame:
    tested, size = fit.exposure.tested, annotation.height
    found = dict.fromkeys(("dispersion_raw", "dispersion_trend", "dispersion"), np.full(len(tested), np.nan))
    diagnostics = GeneDiagnostics(*np.full((len(GeneDiagnostics._fields), len(tested)), np.nan))
    likelihood = np.full(len(tested), np.nan)
    if fit.model and fit.count_model:
        found = {**fit.count_model.columns, **fit.model.columns}
        diagnostics = GeneDiagnostics(*fit.count_model.genes.map(gene_diagnostics, None))
        (likelihood,) = fit.count_model.genes.map(full_log_likelihood, None)
    numbers = {**found, "log_likelihood": likelihood, **diagnostics._asdict()}
    table = frame_of(
        {"mean_log2_cpm": fit.exposure.abundance} | {k: scattered(v * 1.0, tested, size) for k, v in numbers.items()}
    )
    labels = pl.Series(fit.stratum.matrix.table.labels(fit.stratum.rows))
    table = table.with_columns(
        pl.col("zeros_observed").cast(pl.Int64),
        most_influential_sample=labels.gather(table["most_influential_sample"].cast(pl.UInt32)),
    ).insert_column(4, (pl.col("dispersion_raw") == 0).alias("at_boundary"))
    return fit.keyed(beside(annotation[["gene"]], table, annotation.drop("gene")))


def samples(plan: Plan, diagnoses: Sequence[Diagnosis]) -> pl.DataFrame:
    parts = []
    for found in diagnoses:
        exposure = found.fit.exposure
        values = (exposure.library_size, exposure.norm_factor, exposure.offset, *found.components.T)
        values += (found.residual_scale, found.outlier_score, found.outlier)
        parts.append(frame_of(dict(zip(SAMPLE_COLUMNS, values, strict=True))))
    own = stacked(parts)[np.argsort(np.concatenate([stratum.rows for stratum in plan.strata]))]
    if plan.bulk.sums().counts.dtype.kind == "i":
        own = own.with_columns(pl.col("library_size").cast(pl.Int64))
    table = plain(plan.table.frame)
    first = [name for name in (*plan.table.stratum_keys, *plan.table.sample_keys, "n_cells") if name in table.columns]
    repeated = ["offset"] * (plan.spec.offset == "offset")
    return beside(table[first], own, table.drop(*first, *repeated))


def components(diagnosis: Diagnosis) -> pl.DataFrame:
    return diagnosis.fit.keyed(frame_of({"component": COMPONENTS, "variance_share": diagnosis.component_shares}))


def page(fit: "Fit") -> Page:
    found, keys = fit.summary, [*fit.stratum_keys, "contrast"]
    keys = [key for key in keys if found[key].n_unique() > 1]
    top = fit.results.filter(pl.col("p_adj") < FDR).bottom_k(TOP_GENES, by="p_value").sort("p_value", "gene")
    shown = top[[*keys, "gene", "log2_fc", "conf_low", "conf_high", "p_value", "p_adj", "status"]]
    return Page(
        f"Fit of {fit.spec.formula} ({fit.spec.test})",
        f"Discoveries at a {FDR:.0%} false discovery rate: {found['n_discoveries'].sum():,}, "
        f"in {counted(int((found['status'] == 'ok').sum()), 'tested contrast')}.",
        [found, shown],
        fit.notices["message"].to_list(),
    )
