"""Delimited text: CSV, TSV and their relatives, plain or compressed."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.files import reading
from pbframe.io.plain_text import read_all
from pbframe.io.tables.grid import PROBED_ROWS, Row, Table, assemble, find_header
from pbframe.io.tables.numbers import Notation

_SEPARATORS = "\t;,| "  # in order of trust: a comma also marks decimals, and spaces occur in names
_RAGGED = "Check that every row has as many fields as the header, and that every quote is closed."


def read_text(path: Path, encoding: str | None, decimal: str | None, most_lines: int | None = None) -> Table:
    text = read_all(path, encoding, most_lines)
    with reading(path, _RAGGED):
        return _parse(path.name, text, decimal)


def _parse(label: str, text: str, decimal: str | None) -> Table:
    probes = {separator: _probe(text, separator) for separator in _SEPARATORS}
    separator = _separator({separator: [row for _, row in probe] for separator, probe in probes.items()})
    if not probes[separator]:
        raise PbframeError(f"{label} is empty, or is no table. It needs a header and at least one row.")
    ends, rows = map(list, zip(*probes[separator], strict=True))
    position, names = find_header(rows)
    width = max(len(names), *map(len, rows[position:]))
    start = sum(map(len, islice(_lines(text), ends[position])))
    body = _regular(text[start:], separator)
    header = separator.join(map(str, range(width)))
    frame = pl.read_csv(f"{header}\n{body}".encode(), separator=separator, infer_schema=False)
    return assemble(label, names, frame, Notation(decimal, point_is_usual=separator != ";"))


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, after the number of the line on which it ends."""
    lines = map(str.strip, _lines(text)) if separator == " " else _lines(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(fields := [field.strip() for field in row]):
            yield reader.line_num, fields


def _probe(text: str, separator: str) -> list[tuple[int, Row]]:
    try:
        return list(islice(_rows(text, separator), PROBED_ROWS))
    except csv.Error:  # a wide table, split at a separator that it does not use, has one overlong field
        return []


def _separator(probes: dict[str, list[Row]]) -> str:
    """The one that cuts the most rows on end. One that occurs only inside values leaves the header whole."""
    runs = {
        separator: max((len(list(run)) for cut, run in groupby(len(row) > 1 for row in rows) if cut), default=0)
        for separator, rows in probes.items()
    }
    best, spaced = max(_SEPARATORS.strip(" "), key=runs.__getitem__), probes[" "]
    regular = len({len(row) for row in spaced[len(spaced) // 2 :]}) == 1
    return " " if regular and 2 * runs[best] < runs[" "] else best


def _regular(text: str, separator: str) -> str:
    """polars misreads runs of spaces and quotes inside fields, so the slower csv module respells such text."""
    padded = separator == " " and any(run in f"\n{text}\n" for run in ("  ", " \n", "\n "))
    if not padded and _quotes_enclose_fields(text, separator):
        return text
    *rows, last = (row for _, row in _rows(f"{text}\nend", separator))
    if last != ["end"]:
        raise ValueError(f"a quote is never closed, in the row that starts with {last[0][:30]!r}")
    regular = io.StringIO()
    csv.writer(regular, delimiter=separator, lineterminator="\n").writerows(rows)
    return regular.getvalue()


def _quotes_enclose_fields(text: str, separator: str) -> bool:
    if '"' not in text:
        return True
    mark = re.escape(separator)
    return '"' not in re.sub(rf'"(?<![^{mark}\n]")[^"\n]*"(?![^{mark}\n])', "", text)
