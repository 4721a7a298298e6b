"""Delimited text: CSV, TSV and their relatives, plain or compressed."""

import bz2
import csv
import gzip
import io
import lzma
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.files import reading
from pbframe.io.grid import PROBED_ROWS, Row, Table, assemble, find_header
from pbframe.io.numbers import Notation

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;,| "  # in order of trust: a comma also marks decimals, and spaces occur in names
_RAGGED = "Check that every row has as many fields as the header, and that every quote is closed."


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding or "utf-8")


def read_lines(path: Path, encoding: str | None, most: int | None = None) -> list[str]:
    remedy = 'Save it as UTF-8, or name its encoding, such as encoding="cp1252" or encoding="utf-16".'
    with reading(path), open_text(path, encoding) as file:
        try:
            lines = list(islice(file, most))
        except UnicodeError as error:
            raise PbframeError(f"{path} is not {encoding or 'UTF-8'} text. {remedy}") from error
    if any("\0" in line for line in lines[:PROBED_ROWS]):
        raise PbframeError(f"{path} is not {encoding or 'UTF-8'} text: it holds zero bytes. {remedy}")
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def read_text(path: Path, encoding: str | None, decimal: str | None, most_lines: int | None = None) -> Table:
    lines = read_lines(path, encoding, most_lines)
    with reading(path, _RAGGED):
        return parse_text(path.name, lines, decimal)


def parse_text(label: str, lines: list[str], decimal: str | None = None) -> Table:
    probes = {separator: _probe(lines, separator) for separator in _SEPARATORS}
    separator = _separator({separator: [row for _, row in probe] for separator, probe in probes.items()})
    if not probes[separator]:
        raise PbframeError(f"{label} is empty. It needs a header and at least one row.")
    ends, rows = map(list, zip(*probes[separator], strict=True))
    position, names = find_header(rows)
    width = max(len(names), *map(len, rows[position:]))
    body = _body(lines[ends[position] :], separator, width)
    return assemble(label, names, body, Notation(decimal, point_is_usual=separator != ";"))


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, after the number of the line on which it ends."""
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    for row in reader:
        if any(fields := [field.strip() for field in row]):
            yield reader.line_num, fields


def _probe(lines: list[str], separator: str) -> list[tuple[int, Row]]:
    try:
        return list(islice(_rows(lines, separator), PROBED_ROWS))
    except csv.Error:  # a wide table, split at a separator that it does not use, has one overlong field
        return []


def _separator(probes: dict[str, list[Row]]) -> str:
    """The first that cuts most of the later rows into the same number of fields."""
    for separator, rows in probes.items():
        later = [len(row) for row in rows[len(rows) // 2 :]]
        if not later:
            continue
        length, times = Counter(later).most_common(1)[0]
        headed = sum(len(row) >= max(length - 1, 2) for row in rows[: len(rows) // 2 + 1]) > 0
        if separator == " ":
            regular = times == len(later) and any(len(row) in (length, length - 1) for row in rows[: len(rows) // 2])
        else:
            regular = 2 * sum(fields > 1 for fields in later) >= len(later) and (headed or len(rows) < 3)
        if regular and (length > 1 or separator != " "):
            return separator
    return ","


def _body(lines: list[str], separator: str, width: int) -> pl.DataFrame:
    text = "".join(lines)
    if separator == " " or ' "' in text or '" ' in text:  # polars knows neither runs of spaces nor padded quotes
        rewritten = io.StringIO()
        csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(r for _, r in _rows(lines, separator))
        text = rewritten.getvalue()
    header = separator.join(map(str, range(width)))
    return pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema=False)
