"""The report as one HTML file. Charts and tables travel as data, and the browser draws those in view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import polars as pl

from pbframe.report.figure import Figure, Template, joined
from pbframe.report.style import CONFIG

DIGITS = 4
MOST_ROWS = 10_000


@dataclass(frozen=True)
class Table:
    title: str
    frame: pl.DataFrame
    note: str = ""


@dataclass(frozen=True)
class ContrastSection:
    name: str
    outcome: str
    figures: Sequence[Figure]
    genes: Sequence[Figure]


@dataclass(frozen=True)
class StratumSection:
    name: str
    outcome: str
    remarks: Sequence[str]
    contrasts: Sequence[ContrastSection]
    figures: Sequence[Figure]


@dataclass(frozen=True)
class Report:
    formula: str
    verdict: str
    facts: Mapping[str, str]
    notices: pl.DataFrame
    overview: Sequence[Figure]
    summary: Table
    design: Sequence[Table]
    dropped: Sequence[Table]
    strata_note: str
    strata: Sequence[StratumSection]
    top_genes: Table
    methods: str
    spec: str


@dataclass
class _Payload:
    """What the page's script reads. The HTML refers to each item by its place."""

    templates: dict[Template, int] = field(default_factory=dict)
    figures: list[dict[str, Any]] = field(default_factory=list)
    tables: list[list[dict[str, Any]]] = field(default_factory=list)

    def add_figure(self, figure: Figure) -> int:
        template = self.templates.setdefault(figure.template, len(self.templates))
        self.figures.append({"template": template, "columns": _columns(figure.data)})
        return len(self.figures) - 1

    def add_table(self, table: Table) -> int:
        self.tables.append(_columns(table.frame.head(MOST_ROWS)))
        return len(self.tables) - 1

    def content(self) -> dict[str, Any]:
        named = {"name": "rows"}
        specs = [template.chart().properties(data=named).to_dict(validate=False) for template in self.templates]
        return {"config": CONFIG, "templates": specs, "figures": self.figures, "tables": self.tables}


def _columns(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return [{"name": column.name, "numeric": column.dtype.is_numeric(), **_values(column)} for column in frame]


def _values(column: pl.Series) -> dict[str, Any]:
    if column.dtype.is_float():
        return {"values": _rounded(column).to_list()}
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return {"values": column.to_list()}
    text = column.cast(pl.String)
    if 2 * text.n_unique() > len(text):
        return {"values": text.to_list()}
    return {"levels": text.drop_nulls().unique().sort().to_list(), "values": (text.rank("dense") - 1).to_list()}


def _rounded(column: pl.Series) -> pl.Series:
    """Short in JSON, which has no infinity. Large numbers, such as years and library sizes, keep their units."""
    number = pl.first().cast(pl.Float64)
    short = pl.when(number.abs() >= 100).then(number.round(2)).otherwise(number.round_sig_figs(DIGITS))
    return column.to_frame("number").select(pl.when(number.is_finite()).then(short)).to_series()


def render(report: Report, vega: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pbframe.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html")
    return page.render(report=report, payload=_Payload(), vega=vega, joined=joined, most_rows=MOST_ROWS)
