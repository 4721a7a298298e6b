"""`fit.report`: choose what the page holds, within a size that opens quickly and can be mailed."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from pbframe.design.settings import FDR
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.files import PathLike, is_path
from pbframe.io.frames import free_name
from pbframe.io.output.drafts import drafted
from pbframe.report.charts import gene_charts, overview_charts, residual_charts
from pbframe.report.charts.figure import Figure
from pbframe.report.charts.thinning import Budget
from pbframe.report.methods_text import methods_text
from pbframe.report.page import MOST_ROWS, ContrastSection, Report, ReportTable, StratumSection, render
from pbframe.report.panels import most_discoveries
from pbframe.report.public_tables import FitTables
from pbframe.report.vega import vega_script
from pbframe.report.views import LABELS, ContrastView, FitView, StratumView, heatmap, named_summary

MOST_STRATA, MOST_CONTRASTS, CONTRASTS_IN_A_STRATUM = 40, 60, 30  # drawn; the tables hold all of them
POINTS_IN_ALL, POINTS_IN_A_CHART = 90_000, 10_000
GENES_BY_SAMPLE, SAMPLE_POINTS_IN_ALL = 4, 20_000
TOP_GENES = 2_000  # of one contrast


def write_report(fit: FitTables, path: PathLike) -> Path:
    if not is_path(path):
        raise PbframeError(f"The report needs a path, such as 'report.html', not {path!r}.")
    target = Path(path).expanduser()
    if target.is_dir():
        raise PbframeError(f"{target} is a folder. Name the report's file, such as {target / 'report.html'}.")
    html = report_text(fit)
    with drafted(target) as draft:
        draft.write_text(html, encoding="utf-8")
    return target


def report_text(fit: FitTables) -> str:
    return render(_report(fit), vega_script())


def _report(fit: FitTables) -> Report:
    strata = FitView(fit).strata
    contrasts = [contrast for stratum in strata for contrast in stratum.contrasts]
    drawn = most_discoveries(strata, MOST_STRATA)
    return Report(
        formula=fit.spec.formula,
        verdict=_verdict(fit, contrasts),
        facts=_facts(fit),
        notices=fit.notices,
        overview=_overview(contrasts),
        summary=ReportTable("", fit.summary.sort("n_discoveries", descending=True, maintain_order=True)),
        design=_design(fit),
        dropped=_dropped(fit),
        strata_note=(
            f"Of {len(strata):,} strata, the {len(drawn)} with the most discoveries are drawn. fit.plot draws any."
            if len(drawn) < len(strata)
            else ""
        ),
        strata=_sections(fit, drawn),
        top_genes=_top_genes(fit, contrasts),
        methods=methods_text(fit),
        spec=fit.spec.to_toml(),
    )


def _discoveries(number: int) -> str:
    return {0: "no discoveries", 1: "1 discovery"}.get(number, f"{number:,} discoveries")


def _verdict(fit: FitTables, contrasts: Sequence[ContrastView]) -> str:
    tested, found = [view for view in contrasts if view.tested], sum(view.discoveries for view in contrasts)
    if not tested:
        return "No gene could be tested. The notices say why."
    among = f"in {sum(view.discoveries > 0 for view in tested):,} of {counted(len(tested), 'tested comparison')}"
    if not found:
        among = f"in any of {len(tested):,} tested comparisons"
    if len(tested) == 1:
        among = f"among {counted(tested[0].tested, 'tested gene')}"
    sentences = [f"{_discoveries(found).capitalize()} at a {FDR:.0%} false discovery rate, {among}."]
    if len(tested) > 1 and found:
        overall = int((fit.results["p_adj_global"] < FDR).sum())
        sentences.append(f"Adjusting over all comparisons at once gives {overall:,}.")
    if untested := len(contrasts) - len(tested):
        sentences.append(f"{counted(untested, 'comparison')} could not be tested.")
    if notices := fit.notices.height:
        sentences.append(f"Read the {'notice' if notices == 1 else f'{notices:,} notices'} before relying on this.")
    return " ".join(sentences)


def _facts(fit: FitTables) -> dict[str, str]:
    units, labels = fit.check.units, fit.summary["contrast"].unique(maintain_order=True)
    strata = {"Strata": f"{fit.check.strata.height:,}, by {listing(fit.stratum_keys)}"} if fit.stratum_keys else {}
    return {
        "Formula": fit.spec.formula,
        "Contrast" if len(labels) == 1 else "Contrasts": listing(labels, 2),
        "Test": fit.spec.test,
        "Unit of replication": f"{fit.check.unit} ({units[free_name('unit', fit.stratum_keys)].n_unique():,})",
        "Profiles": f"{units.height:,}",
        **strata,
    }


def _overview(contrasts: Sequence[ContrastView]) -> list[Figure]:
    if len(contrasts) == 1 or not any(view.discoveries for view in contrasts):
        return []
    summary = named_summary(contrasts)
    ranked = [overview_charts.ranking(summary)] if overview_charts.MOST_BARS < len(contrasts) <= MOST_ROWS else []
    return [overview_charts.hits(summary, FDR), *ranked, *filter(None, [heatmap(contrasts)])]


def _design(fit: FitTables) -> list[ReportTable]:
    check = fit.check
    contrasts = check.contrasts.drop("joint").sort(pl.col("status") == "ok", maintain_order=True)
    tables = [
        ReportTable("Size of the model", check.strata),
        ReportTable(
            "Contrasts",
            contrasts if contrasts["reason"].count() else contrasts.drop("reason"),
            "variance_inflation is how many times the adjustment for other variables multiplies the variance.",
        ),
        ReportTable(
            "Groups",
            check.groups.drop(free_name("level", fit.stratum_keys)),
            "n_units counts the units that inform the contrast, such as complete pairs.",
        ),
        ReportTable("Overlap of numeric covariates", check.overlap),
    ]
    return [table for table in tables if table.frame.height]


def _dropped(fit: FitTables) -> list[ReportTable]:
    left_out = pl.col("n_genes") - pl.col("n_kept")
    genes = fit.methods.select(*fit.stratum_keys, "n_genes", left_out.alias("n_untested"), "n_kept")
    dropped = fit.check.dropped
    return [
        ReportTable("Cells and samples", dropped, "" if dropped.height else "No cell or sample was dropped."),
        ReportTable(
            "Genes",
            genes,
            f"Genes that fail the expression filter (min_count = {fit.spec.min_count}) are not tested.",
        ),
    ]


def _sections(fit: FitTables, strata: Sequence[StratumView]) -> list[StratumSection]:
    each = min(CONTRASTS_IN_A_STRATUM, MOST_CONTRASTS // len(strata))
    chosen = [
        sorted((view for view in stratum.contrasts if view.tested), key=lambda view: -view.discoveries)[:each]
        for stratum in strata
    ]
    count = max(1, sum(map(len, chosen)))
    budget = Budget(min(POINTS_IN_A_CHART, POINTS_IN_ALL // (2 * count + len(strata))), keeps_discoveries=False)
    colour = strata[0].whole.sample_colour()
    return [
        StratumSection(
            stratum.name if fit.stratum_keys else "All samples",
            f"{counted(stratum.samples.height, 'sample')}, "
            + ("not tested" if stratum.untested else _discoveries(stratum.discoveries)),
            _remarks(stratum, drawn),
            [_contrast_section(view, budget, SAMPLE_POINTS_IN_ALL // count) for view in drawn],
            [stratum.pca(colour), *_model_figures(stratum, budget)],
        )
        for stratum, drawn in zip(strata, chosen, strict=True)
    ]


def _remarks(stratum: StratumView, drawn: Sequence[ContrastView]) -> list[str]:
    if stratum.untested:
        return [stratum.untested]
    remarks = []
    if rest := [view for view in stratum.contrasts if view.tested and view not in drawn]:
        remarks.append(
            f"Of {len(drawn) + len(rest):,} tested contrasts, the {len(drawn)} with the most discoveries are drawn "
            f"here. The other {len(rest):,}, with {_discoveries(sum(view.discoveries for view in rest))} in all, are "
            "only in the tables; fit.plot draws any of them."
        )
    if untested := [view.label for view in stratum.contrasts if not view.tested]:
        remarks.append(f"Not tested, so not drawn: {listing(untested)}. The design check says why.")
    return remarks


def _model_figures(stratum: StratumView, budget: Budget) -> list[Figure]:
    if stratum.untested:
        return []
    residuals = stratum.residuals
    if residuals.is_empty():
        return [stratum.dispersion(budget)]
    return [stratum.dispersion(budget), residual_charts.by_sample(residuals), residual_charts.against_normal(residuals)]


def _contrast_section(view: ContrastView, budget: Budget, sample_points: int) -> ContrastSection:
    results = view.results
    ma = [] if view.joint else [gene_charts.ma(results, FDR, 0, budget)]
    figures = [gene_charts.volcano(results, FDR, LABELS, budget), *ma, view.p_values()]
    genes = results["gene"].head(min(GENES_BY_SAMPLE, sample_points // view.members.samples.height))
    return ContrastSection(
        view.label,
        _discoveries(view.discoveries),
        [*figures, view.balance(), *view.overlap()],
        [view.gene(gene) for gene in genes],
    )


def _top_genes(fit: FitTables, contrasts: Sequence[ContrastView]) -> ReportTable:
    """The strongest genes of each contrast. Discoveries have first call on the rows."""
    tested = [view for view in contrasts if view.tested]
    if not tested:
        return ReportTable("", pl.DataFrame(), "No gene was tested.")
    keys = [key for key in (*fit.stratum_keys, "contrast") if fit.summary[key].n_unique() > 1]
    numbers = ["mean_log2_cpm", "log2_fc", "conf_low", "conf_high", "log2_fc_shrunk", "p_value", "p_adj"]
    most = TOP_GENES
    while most > 1 and sum(_top_gene_count(view, most) for view in tested) > MOST_ROWS:
        most = most * 9 // 10
    key_types = fit.summary[[*fit.stratum_keys, "contrast"]].schema
    quotas = pl.DataFrame(
        [(*view.stratum.key, view.label, _top_gene_count(view, most)) for view in tested],
        schema={**key_types, "quota": pl.Int64},
        orient="row",
    )
    results = fit.results.lazy().drop_nulls("p_value").join(quotas.lazy(), on=list(key_types), maintain_order="left")
    strongest = pl.col("p_value").rank("ordinal").over(list(key_types)) <= pl.col("quota")
    top = results.filter(strongest).select(*keys, "gene", *numbers, "status").collect()
    top = top.sort("p_value", maintain_order=True).head(MOST_ROWS)
    found, listed = sum(view.discoveries for view in tested), int((top["p_adj"] < FDR).sum())
    held = "every discovery" if listed == found else f"{listed:,} of the {found:,} discoveries"
    note = f"The genes with the smallest p-values in each comparison{f', including {held}' if found else ''}."
    top = top.drop(name for name in numbers if not top[name].count())
    return ReportTable("", top, f"{note} fit.results has every gene.")


def _top_gene_count(view: ContrastView, most: int) -> int:
    return min(view.tested, most, max(view.discoveries, most // 2, 1))
