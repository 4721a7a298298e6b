"""A few tables and notices, for a terminal or a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import polars as pl

MOST_ROWS, MOST_NOTICES, WIDTH = 30, 20, 100


@dataclass(frozen=True)
class Page:
    title: str
    verdict: str
    tables: Sequence[pl.DataFrame]
    notices: Sequence[str]

    def text(self) -> str:
        notes = [fill(notice, WIDTH, initial_indent="Note: ", subsequent_indent="      ") for notice in self._notices()]
        parts = [f"{self.title}\n{self.verdict}", *map(_aligned, self.tables), "\n".join(notes)]
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        tables = "".join(
            f"<table><tr>{_cells('th', table.columns)}</tr>"
            + "".join(f"<tr>{_cells('td', row)}</tr>" for row in _rows(table))
            + f"</table>{_omitted(table)}"
            for table in self.tables
        )
        notices = "".join(f"<li>{escape(notice)}</li>" for notice in self._notices())
        return f"<div><p><b>{escape(self.title)}</b><br>{escape(self.verdict)}</p>{tables}<ul>{notices}</ul></div>"

    def _notices(self) -> list[str]:
        more = len(self.notices) - MOST_NOTICES
        return [*self.notices[:MOST_NOTICES], *[f"There are {more:,} more in the table of notices."] * (more > 0)]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _rows(table: pl.DataFrame) -> list[list[str]]:
    return [[_shown(value) for value in row] for row in table.head(MOST_ROWS).iter_rows()]


def _omitted(table: pl.DataFrame) -> str:
    return f"... and {table.height - MOST_ROWS:,} more rows" * (table.height > MOST_ROWS)


def _cells(tag: str, values: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(value)}</{tag}>" for value in values)


def _aligned(table: pl.DataFrame) -> str:
    if not table.height:
        return ""
    rows = [table.columns, *_rows(table)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if dtype.is_numeric() else str.ljust for dtype in table.dtypes]
    lines = [
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    ]
    return "\n".join([*lines, _omitted(table)]).rstrip()
