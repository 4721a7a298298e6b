"""The report as one HTML file. Prose is in the page; charts and tables travel as data, for its script to draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import polars as pl

from pbframe.report.charts.figure import Figure, Template
from pbframe.report.headings import STATUSES, heading
from pbframe.report.packing import json_columns

MOST_ROWS = 25_000


@dataclass(frozen=True)
class ReportTable:
    """A table of the page."""

    title: str
    frame: pl.DataFrame
    note: str = ""


@dataclass(frozen=True)
class AnswerPart:
    """What a further answer shows for a stratum and a contrast. None stands for any."""

    stratum: str | None
    contrast: str | None
    table: ReportTable
    figures: Sequence[Figure]


@dataclass(frozen=True)
class AnswerSection:
    """One of `fit.answers`."""

    name: str
    title: str
    meaning: str
    parts: Sequence[AnswerPart]


@dataclass
class Drawings:
    """Turns figures and tables into JSON. Figures of one template share its Vega-Lite spec."""

    templates: dict[Template, int] = field(default_factory=dict)

    def figure(self, figure: Figure) -> dict[str, Any]:
        return {
            "title": figure.title,
            "panel": figure.panel,
            "notes": list(figure.notes),
            "template": self.templates.setdefault(figure.template, len(self.templates)),
            "columns": json_columns(figure.data),
        }

    def figures(self, figures: Sequence[Figure]) -> list[dict[str, Any]]:
        return [self.figure(figure) for figure in figures]

    def table(self, table: ReportTable) -> dict[str, Any]:
        rows, note = table.frame.head(MOST_ROWS), table.note
        if rows.height < table.frame.height:
            note += f" Only the first {MOST_ROWS:,} of {table.frame.height:,} rows are here."
        if "status" in rows.columns:
            rows = rows.with_columns(pl.col("status").cast(pl.String).replace(STATUSES))
        values = json_columns(rows)
        columns = [
            {"heading": heading(column.name), "numeric": column.dtype.is_numeric(), "values": values[column.name]}
            for column in rows
        ]
        return {"title": table.title, "note": note.strip(), "columns": columns}

    def specs(self) -> list[dict[str, Any]]:
        return [one.spec() | {"data": {"name": "rows"}} for one in self.templates]


def render(**content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pbframe.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(**content)
