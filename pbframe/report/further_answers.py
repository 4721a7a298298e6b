"""The page's parts for `fit.answers`. Each follows the selection by whichever of its keys the table has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from pbframe.report.charts import effect_charts, planning_charts
from pbframe.report.charts.figure import Figure
from pbframe.report.headings import heading
from pbframe.report.page import AnswerPart, AnswerSection, ReportTable
from pbframe.report.public_tables import KeyedRows
from pbframe.report.views import ContrastView, FitView

MOST_ROWS_IN_ALL, MOST_ROWS_IN_A_PART, FEWEST_ROWS = 12_000, 2_000, 20
EFFECT = ("log2_fc", "conf_low", "conf_high", "p_adj")
NOT_ALWAYS_STORED = {"weighted_log2_fc"}  # the answers of a loaded fit are as they were written


def _proportions(rows: pl.DataFrame) -> Figure:
    tested = rows.drop_nulls("log2_fc").head(effect_charts.MOST_INTERVALS)
    return effect_charts.intervals("Change in share", tested.with_columns(name=pl.nth(0).cast(pl.String)))


@dataclass(frozen=True)
class AnswerKind:
    """How to show the table of one question."""

    title: str
    meaning: str = ""
    columns: tuple[str, ...] = ()  # after those that name the row; none for all
    draw: Callable[[pl.DataFrame], Figure] | None = None
    order: str = "p_value"


KINDS = {
    "average": AnswerKind(
        "The shared response",
        "Each gene's change, averaged over all the separate fits, and a test of whether they differ.",
        (*EFFECT, "n_strata", "heterogeneity_p_adj"),
    ),
    "specific": AnswerKind(
        "What is specific here",
        "The change here less the average change elsewhere. A discovery here and none there is no such difference.",
        EFFECT,
    ),
    "between": AnswerKind("Differences between two responses", "The change in A less that in B.", EFFECT),
    "borrowed": AnswerKind(
        "Changes that borrow strength",
        "Estimates that also use the other fits. An s-value below 0.05 marks a discovery.",
        ("log2_fc", "std_error", "lfsr", "s_value"),
        order="lfsr",
    ),
    "ambient": AnswerKind(
        "Changes that ambient RNA could explain",
        "These genes are far more abundant in other cells of the same samples, and change there in the same way.",
        ("log2_fc", "p_adj", "source", "source_ratio", "source_log2_fc"),
        order="p_adj",
    ),
    "abundance": AnswerKind(
        "Proportions of cells",
        "The change in each type's share of the cells. One type's rise lowers the shares of the others.",
        EFFECT,
        _proportions,
    ),
    "gene_sets": AnswerKind(
        "Gene sets",
        "Whether the genes of a set change together, judged by how the replicates vary. The direction is that of the "
        "weighted mean, in which precise genes count more.",
        ("n_genes", "direction", "weighted_log2_fc", "log2_fc", "p_value", "p_adj", "leading_genes"),
    ),
    "power": AnswerKind(
        "Planning the next study",
        "The share of changed genes that a study like this one would find.",
        draw=planning_charts.power,
    ),
    "variance": AnswerKind("What explains the variation", draw=planning_charts.variance, order="share"),
    "covariates": AnswerKind("How the samples' columns relate", draw=planning_charts.covariates),
}


def answer_sections(whole: FitView, views: list[ContrastView]) -> Iterator[AnswerSection]:
    """`views` are the comparisons that the page draws in full."""
    for name, table in whole.fit.answers.items():
        if name == "expression":  # the page's plots of genes by sample
            continue
        kind, keys = KINDS.get(name, AnswerKind(heading(name))), whole.fit.stratum_keys
        if not set(kind.columns) - NOT_ALWAYS_STORED <= set(table.columns):  # another table under a known name
            kind = AnswerKind(heading(name))
        by_stratum = bool(keys) and tuple(table.columns[: len(keys)]) == keys
        by_contrast = "contrast" in table.columns and set(table["contrast"]) <= set(whole.fit.summary["contrast"])
        indexed = KeyedRows(table, [*keys * by_stratum, *["contrast"] * by_contrast])
        places = {
            (*view.stratum.key * by_stratum, *[view.label] * by_contrast): (
                view.stratum.name if by_stratum else None,
                view.label if by_contrast else None,
            )
            for view in views
        }
        most = min(MOST_ROWS_IN_A_PART, max(FEWEST_ROWS, MOST_ROWS_IN_ALL // len(places)))
        parts = [AnswerPart(*place, *_shown(whole, name, kind, indexed[key], most)) for key, place in places.items()]
        yield AnswerSection(name, kind.title, kind.meaning, parts)


def _shown(
    whole: FitView, name: str, kind: AnswerKind, rows: pl.DataFrame, most: int
) -> tuple[ReportTable, list[Figure]]:
    figures = [figure for figure in ([kind.draw(rows)] if kind.draw else []) if figure.data.height]
    if "ambient" in rows.columns:
        rows = rows.filter("ambient")
    if kind.order in rows.columns:
        if kind.order == "share":
            rows = rows.filter(~pl.col("term").cast(pl.String).is_in(["counting_noise", "residual"]))
        rows = rows.drop_nulls(kind.order).sort(kind.order, descending=kind.order == "share", maintain_order=True)
    if kind.columns:
        naming = [column for column in rows.columns[:4] if rows[column].dtype == pl.String or column == rows.columns[0]]
        rows = rows.select(*dict.fromkeys([*naming, *filter(rows.columns.__contains__, kind.columns)]))
    table = ReportTable("", rows.head(most), "" if rows.height else "There is nothing to list here.")
    if rows.height > most:
        table = replace(table, note=f"The first {most:,} of {rows.height:,} rows. The analyst has the whole table.")
    return table, figures
