"""One table as parquet, CSV or xlsx. In each, the user's text stays text."""

import bz2
import gzip
import json
import lzma
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from pbframe.errors import PbframeError
from pbframe.progress import with_progress

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ROWS_PER_STEP = 10_000
_LARGEST_EXACT = 10**15  # Excel keeps 15 digits
# Leading apostrophes are matched too, so that taking one off always restores the text.
_FORMULA = r"^'*\s*[=+\-@]"
_HARMLESS = r"^[+-][0-9]*\.?[0-9]*$"


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    table.write_parquet(path, compression_level=1)  # numbers shrink no further at a slower level


def write_csv(table: pl.DataFrame, path: Path, separator: str = ",") -> None:
    columns = [_defused(column) if column.dtype == pl.String else column for column in map(_flat, table)]
    with _COMPRESSORS.get(path.suffix.lower(), open)(path, "wb") as file:
        header = _defused(pl.Series(table.columns, dtype=pl.String)).to_frame().transpose()
        for part in (header, *pl.DataFrame(columns).iter_slices(_ROWS_PER_STEP * 10)):
            file.write(part.write_csv(include_header=False, separator=separator).encode())


def _defused(text: pl.Series) -> pl.Series:
    """An apostrophe before whatever a spreadsheet would take for a formula."""
    distinct = text.unique()
    risky = distinct.filter(distinct.str.contains(_FORMULA) & ~distinct.str.contains(_HARMLESS))
    return text.replace(risky, "'" + risky) if len(risky) else text


def _flat(column: pl.Series) -> pl.Series:
    """Numbers and Booleans as they are, and all else as text."""
    if column.dtype.is_integer() or column.dtype.is_float() or column.dtype == pl.Boolean:
        return column
    if column.dtype.is_decimal():
        return column.cast(pl.Float64)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        show = (lambda value: json.dumps(value, default=str)) if column.dtype.is_nested() else str
        return pl.Series(column.name, [None if value is None else show(value) for value in column.to_list()], pl.String)
    return column.cast(pl.String)


def write_xlsx(table: pl.DataFrame, path: Path) -> None:
    """Rows beyond one sheet's limit continue on further sheets."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    table = pl.DataFrame([_for_excel(_flat(column)) for column in table])
    require_fit_for_excel(table, path.name)
    book = Workbook(path, {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent})
    name = re.sub(r"\W", "_", path.stem)[:25]  # what Excel allows a sheet
    bold = book.add_format({"bold": True})
    for number, part in enumerate(list(table.iter_slices(SHEET_ROWS - 1)) or [table], 1):
        _fill(book.add_worksheet(name if number == 1 else f"{name} {number}"), part, bold)
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from error


def _for_excel(column: pl.Series) -> pl.Series:
    too_long = column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= _LARGEST_EXACT).any()
    return column.cast(pl.String) if too_long else column


def require_fit_for_excel(table: pl.DataFrame, name: str) -> None:
    long = [text.name for text in table if text.dtype == pl.String and (text.str.len_chars() > CELL_CHARACTERS).any()]
    if long or table.width > SHEET_COLUMNS:
        fault = f"text in column {long[0]!r} is too long" if long else f"{table.width:,} columns are too many"
        raise PbframeError(f"Cannot write {name}: its {fault} for Excel. Choose the format parquet or csv.")


def _fill(sheet: Any, table: pl.DataFrame, bold: Any) -> None:
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, table.height, table.width - 1)
    for place, column in enumerate(table):
        sample = column.head(1000).drop_nulls().to_list() if column.dtype == pl.String else []
        sheet.set_column(place, place, min(60, max(12, len(column.name) + 2, *map(len, sample))) + 2)
        sheet.write_string(0, place, column.name, bold)
    writers = list(enumerate(_cell_writer(sheet, column) for column in table))
    starts = range(0, table.height, _ROWS_PER_STEP)
    for start in with_progress(starts, f"Writing the sheet {sheet.name}", len(starts)):
        for row, values in enumerate(table.slice(start, _ROWS_PER_STEP).rows(), start + 1):
            for (place, write), value in zip(writers, values, strict=True):
                if value is not None:
                    write(row, place, value)


def _cell_writer(sheet: Any, column: pl.Series) -> Callable[[int, int, Any], object]:
    """Chosen by type, never by value. Numbers keep the General format, which shows 1e-300 as 1E-300."""

    def text(row: int, place: int, value: str) -> None:
        # xlsxwriter would pass such text through as its own markup.
        if re.match(r"(?s)<r>.*</r>$", value):
            sheet.write_rich_string(row, place, value[0], value[1], value[2:])
        else:
            sheet.write_string(row, place, value)

    def any_float(row: int, place: int, value: float) -> None:
        if math.isfinite(value):
            sheet.write_number(row, place, value)
        else:
            sheet.write_string(row, place, str(value))

    if column.dtype == pl.String:
        return text if column.str.starts_with("<r>").any() else sheet.write_string
    if column.dtype == pl.Boolean:
        return sheet.write_boolean
    return sheet.write_number if column.is_finite().all() else any_float


WRITERS = {"parquet": write_parquet, "xlsx": write_xlsx, "csv": write_csv}
