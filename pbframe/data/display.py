"""A few tables and notices, for a terminal or a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import polars as pl

from pbframe.errors import counted, listing

MOST_NOTICES, WIDTH = 20, 100
PREVIEW_ROWS, PREVIEW_COLUMNS = 8, 12


@dataclass(frozen=True)
class Page:
    """What `print` and a notebook show of an object."""

    title: str
    verdict: str
    tables: Sequence[pl.DataFrame]
    notices: Sequence[str]
    most_rows: int = 30
    digits: int = 3

    def text(self) -> str:
        notes = [fill(notice, WIDTH, initial_indent="Note: ", subsequent_indent="      ") for notice in self._notices()]
        parts = [f"{self.title}\n{self.verdict}", *map(self._aligned, self.tables), "\n".join(notes)]
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        tables = "".join(
            f"<table><tr>{_html_row('th', table.columns)}</tr>"
            + "".join(f"<tr>{_html_row('td', row)}</tr>" for row in self._rows(table))
            + f"</table>{self._omitted(table)}"
            for table in self.tables
        )
        notices = "".join(f"<li>{escape(notice)}</li>" for notice in self._notices())
        return f"<div><p><b>{escape(self.title)}</b><br>{escape(self.verdict)}</p>{tables}<ul>{notices}</ul></div>"

    def _notices(self) -> list[str]:
        more = len(self.notices) - MOST_NOTICES
        return (
            [*self.notices[:MOST_NOTICES], f"There are {more:,} more in .notices."] if more > 0 else list(self.notices)
        )

    def _shown(self, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{self.digits}g}"
        return "" if value is None else printable(str(value))

    def _rows(self, table: pl.DataFrame) -> list[list[str]]:
        return [[self._shown(value) for value in row] for row in table.head(self.most_rows).iter_rows()]

    def _omitted(self, table: pl.DataFrame) -> str:
        more = table.height - self.most_rows
        return f"... and {counted(more, 'more row')}" if more > 0 else ""

    def _aligned(self, table: pl.DataFrame) -> str:
        if not table.height:
            return ""
        rows = [list(map(printable, table.columns)), *self._rows(table)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.rjust if dtype.is_numeric() else str.ljust for dtype in table.dtypes]
        lines = [
            "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)).rstrip()
            for row in rows
        ]
        return "\n".join([*lines, self._omitted(table)]).rstrip()


def preview(title: str, metadata: pl.DataFrame, notices: Sequence[str]) -> Page:
    """The first rows and columns of a table of cells or samples."""
    shown = metadata[:, :PREVIEW_COLUMNS]
    extent = counted(metadata.width, "column")
    if shown.width < metadata.width:
        extent = f"The first {shown.width} of {extent}"
        notices = [f"The other columns are {listing(metadata.columns[shown.width :], 100)}.", *notices]
    return Page(title, f"{extent} of metadata:", [shown], notices, PREVIEW_ROWS, digits=6)


def printable(text: str) -> str:
    """With line breaks and control characters spelled out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _html_row(tag: str, values: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(value)}</{tag}>" for value in values)
