"""A summary for the terminal or a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import polars as pl

_ROWS, _COLUMNS = 8, 12


@dataclass(frozen=True)
class Summary:
    title: str
    table: pl.DataFrame
    notices: Sequence[str]

    def text(self) -> str:
        with pl.Config(tbl_rows=_ROWS, tbl_cols=_COLUMNS, tbl_hide_dataframe_shape=True, tbl_width_chars=120):
            return "\n".join([self.title, str(self.table), *(f"Note: {notice}" for notice in self.notices)])

    def html(self) -> str:
        shown = self.table[:_ROWS, :_COLUMNS]
        rows = [_row("th", shown.columns), *(_row("td", row) for row in shown.iter_rows())]
        extent = f"{shown.height} of {self.table.height:,} rows, {shown.width} of {self.table.width:,} columns"
        notices = "".join(f"<li>{escape(notice)}</li>" for notice in self.notices)
        return (
            f"<div><p><b>{escape(self.title)}</b></p><table>{''.join(rows)}</table>"
            f"<small>{extent}</small><ul>{notices}</ul></div>"
        )


def _row(tag: str, values: Sequence[object]) -> str:
    texts = (
        "null" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value) for value in values
    )
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"
