"""The report as one HTML file. Charts and tables travel as data, and the browser draws those in view."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import polars as pl

from pbframe.report.charts.figure import Figure, Template, joined
from pbframe.report.charts.style import CONFIG

MOST_ROWS = 10_000


@dataclass(frozen=True)
class ReportTable:
    """A table of the page."""

    title: str
    frame: pl.DataFrame
    note: str = ""


@dataclass(frozen=True)
class ContrastSection:
    """The part of the page for one contrast in one stratum."""

    name: str
    outcome: str
    figures: Sequence[Figure]
    genes: Sequence[Figure]


@dataclass(frozen=True)
class StratumSection:
    """The part of the page for one stratum."""

    name: str
    outcome: str
    remarks: Sequence[str]
    contrasts: Sequence[ContrastSection]
    figures: Sequence[Figure]


@dataclass(frozen=True)
class Report:
    """All that the page shows."""

    formula: str
    verdict: str
    facts: Mapping[str, str]
    notices: pl.DataFrame
    overview: Sequence[Figure]
    summary: ReportTable
    design: Sequence[ReportTable]
    dropped: Sequence[ReportTable]
    strata_note: str
    strata: Sequence[StratumSection]
    top_genes: ReportTable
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

    def add_table(self, table: ReportTable) -> int:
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
        return {"values": [_rounded(number) for number in column.to_list()]}
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return {"values": column.to_list()}
    texts = [value if value is None else str(value) for value in column.to_list()]
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    if 2 * len(codes) > len(texts):
        return {"values": texts}
    return {"levels": list(codes), "values": [codes[text] for text in texts]}


def _rounded(number: float | None) -> float | None:
    """Short in JSON, which has no infinity. Large numbers, such as years and library sizes, keep their units."""
    if number is None or not math.isfinite(number):
        return None
    return round(number, 2) if abs(number) >= 100 else float(f"{number:.4g}")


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
