"""Charts of the tables that need no fit. A fit's own are under `fit.plot`."""

import polars as pl

from pbframe.errors import PbframeError
from pbframe.report.charts import planning_charts
from pbframe.report.charts.altair_charts import Chart
from pbframe.report.panels import table_facets


def variance(table: pl.DataFrame) -> Chart:
    """The table of `pb.variance`: how much of the genes' variance each term explains, with a panel for each stratum."""
    _require(table, "variance", "term", "share")
    # The columns between the strata's and `term` name the gene.
    names = table.columns[: table.get_column_index("term")]
    genes = names[names.index("gene") :] if "gene" in names else names[-1:]
    return table_facets(table.drop(genes), "term", planning_charts.variance)


def covariates(table: pl.DataFrame) -> Chart:
    """The table of `pb.covariates`: how strongly each pair of columns is related, with a panel for each stratum."""
    _require(table, "covariates", "covariate", "other", "association", "by_chance", "p_value")
    return table_facets(table, "covariate", planning_charts.covariates)


def _require(table: pl.DataFrame, name: str, *columns: str) -> None:
    if not isinstance(table, pl.DataFrame) or not set(columns) <= set(table.columns):
        raise PbframeError(f"pb.plot.{name} draws the table that pb.{name} returns.")
