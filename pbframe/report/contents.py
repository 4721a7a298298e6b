"""`fit.report`: choose what the page holds, within a size that opens quickly and can be mailed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pbframe.design.settings import FDR
from pbframe.errors import PbframeError
from pbframe.io.files import PathLike, is_path
from pbframe.io.frames import free_name
from pbframe.io.output.drafts import drafted
from pbframe.report import gene_figures, headlines
from pbframe.report.charts import effect_charts, gene_charts, overview_charts, residual_charts
from pbframe.report.charts.figure import Figure
from pbframe.report.charts.style import CONFIG
from pbframe.report.charts.thinning import Budget
from pbframe.report.further_answers import answer_sections
from pbframe.report.gene_blocks import count_blocks, result_blocks
from pbframe.report.headings import STATUSES, heading, noun
from pbframe.report.methods_text import methods_text
from pbframe.report.notice_groups import notice_groups
from pbframe.report.packing import packed_json
from pbframe.report.page import Drawings, ReportTable, render
from pbframe.report.public_tables import FitTables
from pbframe.report.vega import vega_script
from pbframe.report.views import ContrastView, FitView, StratumView, named_summary
from pbframe.tasks import ordered_map

MOST_BYTES, BYTES_OF_PROSE = 14_500_000, 100_000
MOST_STRATA, MOST_COMPARISONS = 40, 120  # with plots by sample and diagnostics
DISPERSIONS_IN_ALL, DISPERSIONS_IN_A_CHART = 20_000, 2_500
BLOCKS = ("block", "places", "counts", "offsets")  # packed already, so they stay out of the packed content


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
    whole, drawings, blocks = FitView(fit), Drawings(), list[str]()

    def set_aside(packed: dict[str, Any]) -> dict[str, Any]:
        """Each block is replaced by its place, so that the page unpacks only those that it shows."""
        for name in filter(packed.get, BLOCKS):
            blocks.append(packed[name])
            packed[name] = len(blocks)
        return packed

    ranked = sorted(whole.contrasts, key=lambda view: (-view.discoveries, not view.tested))
    strata = list(dict.fromkeys(view.stratum for view in ranked))[:MOST_STRATA]
    in_full = _drawn_in_full(ranked, strata)
    results = dict(zip(ranked, map(set_aside, result_blocks(ranked, MOST_COMPARISONS)), strict=True))
    notices, answers = notice_groups(whole), list(answer_sections(whole, in_full))
    budget, colour = Budget(min(DISPERSIONS_IN_A_CHART, DISPERSIONS_IN_ALL // len(strata))), whole.sample_colour()
    whole.rows("genes", strata[0].key)  # once, before each thread would compute the table for itself
    figures = ordered_map(lambda one: [one.pca(colour), *_model_figures(one, budget)], strata)
    diagnostics = {one.name: drawings.figures(own) for one, own in zip(strata, figures, strict=True)}
    content = {
        **_vocabulary(whole),
        "comparisons": [_comparison(view, view in in_full, drawings) | results[view] for view in whole.contrasts],
        "strata": [{"name": one.name, "figures": diagnostics.get(one.name)} for one in whole.strata],
        "intervals": drawings.figure(effect_charts.intervals_frame("Effect")),
        "overview": drawings.figures(_overview(whole.contrasts)),
        "evidence": [[drawings.table(table) for table in group.evidence] for group in notices],
        "design": [drawings.table(table) for table in _design(fit)],
        "answers": [
            [
                vars(part) | {"table": drawings.table(part.table), "figures": drawings.figures(part.figures)}
                for part in one.parts
            ]
            for one in answers
        ],
    }
    packed, vega = packed_json(content | {"templates": drawings.specs(), "config": CONFIG}), vega_script()
    prose = BYTES_OF_PROSE + sum(len(message) for group in notices for message in group.messages)
    room = MOST_BYTES - prose - len(packed) - len(vega) - sum(map(len, blocks))
    counts = [[one.name, set_aside(block)] for one, block in zip(strata, count_blocks(strata, room), strict=True)]
    return render(
        compared=headlines.what_was_compared(whole),
        studied=headlines.who_was_studied(whole),
        found=headlines.what_was_found(whole),
        words=content["words"],
        fdr=f"{FDR:.0%}",
        notices=notices,
        answers=answers,
        methods=methods_text(fit),
        spec=fit.spec.to_toml(),
        payload=json.dumps({"content": packed, "counts": packed_json(counts), "blocks": blocks}),  # only base64
        vega=vega,
    )


def _drawn_in_full(ranked: Sequence[ContrastView], strata: Sequence[StratumView]) -> list[ContrastView]:
    """Each stratum's best comparison, and then the best of the rest."""
    eligible = [view for view in ranked if view.stratum in strata]
    best = {view.stratum: view for view in reversed(eligible)}
    return list(dict.fromkeys([*best.values(), *eligible[:MOST_COMPARISONS]]))[:MOST_COMPARISONS]


def _vocabulary(whole: FitView) -> dict[str, Any]:
    fit, feature = whole.fit, noun(whole.fit.feature)
    stratum = whole.stratum_noun if fit.stratum_keys else ""
    return {
        "words": {"feature": feature, "stratum": stratum, "unit": whole.unit_noun},
        "headings": {name: heading(name) for name in ("log2_fc", "conf_low", "conf_high", "mean_log2_cpm", "p_adj")},
        "statuses": list(STATUSES.values()),
        "calls": list(gene_charts.CALLS),
        "genes": whole.gene_names.to_list(),
        "ids": whole.genes["gene"].to_list() if whole.genes.width > 1 else None,
        "mostIntervals": effect_charts.MOST_INTERVALS,
    }


def _comparison(view: ContrastView, in_full: bool, drawings: Drawings) -> dict[str, Any]:
    facts = {"stratum": view.stratum.name, "contrast": view.label, "untested": view.untested, "joint": view.joint}
    facts |= {name: view.summary[f"n_{name}"] for name in ("tested", "discoveries", "up", "down")}
    if in_full:
        layout = gene_figures.samples_frame(view)
        facts["samples"] = drawings.figure(layout) if layout.data.height else None
    if not view.tested:
        return facts
    scatters = [gene_charts.scatter_frame("Volcano plot", ("log2_fc", "evidence"), view.joint)]
    scatters += [gene_charts.scatter_frame("MA plot", ("mean_log2_cpm", "log2_fc"), False)] * (not view.joint)
    return facts | {
        "replicates": headlines.replicates([view]),
        "outcome": headlines.outcome(view),
        "scatters": drawings.figures(scatters),
        "figures": drawings.figures([view.p_values(), view.balance(), *view.overlap()]) if in_full else None,
    }


def _overview(contrasts: Sequence[ContrastView]) -> list[Figure]:
    if len(contrasts) == 1 or not any(view.discoveries for view in contrasts):
        return []
    summary = named_summary(contrasts)
    ranked = [overview_charts.ranking(summary)] if len(contrasts) > 3 * overview_charts.MOST_BARS else []
    heatmap = gene_figures.fold_changes(contrasts, None, shrunk=False)
    return [overview_charts.hits(summary, FDR), *ranked, *filter(None, [heatmap])]


def _design(fit: FitTables) -> list[ReportTable]:
    check, left_out = fit.check, pl.col("n_genes") - pl.col("n_kept")
    contrasts = check.contrasts.drop("joint").sort(pl.col("status") == "ok", maintain_order=True)
    tables = [
        ReportTable(
            "What could be tested",
            contrasts if contrasts["reason"].count() else contrasts.drop("reason"),
            "Variance inflation is how many times the adjustment for other variables multiplies the variance.",
        ),
        ReportTable(
            "The compared groups",
            check.groups.drop(free_name("level", fit.stratum_keys)),
            "Replicates count only if they inform the comparison, as complete pairs do.",
        ),
        ReportTable("Overlap of numeric covariates", check.overlap),
        ReportTable("Size of the model", check.strata),
        ReportTable("Cells and samples that were left out", check.dropped),
        ReportTable(
            "Genes that were left out",
            fit.methods.select(*fit.stratum_keys, "n_genes", left_out.alias("too_few_counts"), "n_kept"),
        ),
    ]
    return [table for table in tables if table.frame.height]


def _model_figures(stratum: StratumView, budget: Budget) -> list[Figure]:
    if stratum.untested:
        return []
    if stratum.whole.fit.is_per_cell or (residuals := stratum.residuals).is_empty():
        return [stratum.dispersion(budget)]
    by_sample = residual_charts.by_sample(residuals, stratum.samples["sample"])
    return [stratum.dispersion(budget), by_sample, residual_charts.against_normal(residuals)]
