"""One sheet of a workbook."""

from pathlib import Path
from typing import Any

import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.files import reading
from pbframe.io.tables.grid import PROBED_ROWS, Table, assemble, find_header
from pbframe.io.tables.numbers import Notation

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_sheet(path: Path, sheet: str | None, decimal: str | None, keyword: str) -> Table:
    import fastexcel

    with reading(path):
        book = fastexcel.read_excel(path)
        grid = _cells(book, _choose(book, path, sheet, keyword))
    rows = [[(field or "").strip() for field in row] for row in grid.head(10 * PROBED_ROWS).rows()]
    numbers = [number for number, row in enumerate(rows) if any(row)][:PROBED_ROWS]
    if not numbers:
        raise PbframeError(f"{path.name} is empty. It needs a header and at least one row.")
    position, names = find_header([rows[number] for number in numbers])
    return assemble(path.name, names, grid.slice(numbers[position] + 1), Notation(decimal if decimal == "." else None))


def _choose(book: Any, path: Path, sheet: str | None, keyword: str) -> str:
    names: list[str] = book.sheet_names
    if sheet is not None and sheet not in names:
        raise unknown("sheet", sheet, names, path.name)
    if sheet is None and len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None) for name in names)
        names = [one.name for one in sheets if min(one.height, one.width) > 1] or names[:1]  # the others hold notes
        if len(names) > 1:
            raise PbframeError(f'{path.name} has the sheets {listing(names)}. Choose one: {keyword}="{names[0]}".')
    return sheet or names[0]


def _cells(book: Any, sheet: str) -> pl.DataFrame:
    """Every cell as text, so that ids stay as typed."""
    text, numbers = (book.load_sheet(sheet, header_row=None, dtypes=kind).to_polars() for kind in ("string", "float"))
    # fastexcel rounds a number that it turns into text.
    return pl.DataFrame(
        exact.cast(pl.String).zip_with((shown.cast(pl.Float64, strict=False) != exact).fill_null(False), shown)
        for shown, exact in zip(text, numbers, strict=True)
    )
