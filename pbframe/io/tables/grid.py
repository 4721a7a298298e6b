"""Find the header and the body in a grid of text, as a delimited file or a spreadsheet holds it."""

from dataclasses import dataclass, replace
from statistics import median_high

import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.frames import as_text
from pbframe.io.missing import MISSING
from pbframe.io.tables.numbers import Notation, looks_numeric, typed

PROBED_ROWS = 60

Row = list[str]

_FIRST_NAMES = ("", "gene", "geneid", "gene_id", "sample", "cell", "barcode")


@dataclass(frozen=True)
class Table:
    """Columns beside their names, which may be empty or repeat."""

    label: str
    names: list[str]
    columns: list[pl.Series]
    notation: Notation | None = None  # set where every column is still text

    @classmethod
    def of(cls, label: str, frame: pl.DataFrame) -> "Table":
        return cls(label, frame.columns, frame.get_columns())

    @property
    def height(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find(self, *wanted: str) -> int | None:
        """The position of the first of these names that a column has, in any letter case."""
        folded = [name.casefold() for name in self.names]
        for name in wanted:
            if name.casefold() in folded:
                return self.names.index(name) if name in self.names else folded.index(name.casefold())
        return None

    def pick(self, positions: list[int]) -> "Table":
        return replace(self, names=[self.names[i] for i in positions], columns=[self.columns[i] for i in positions])

    def text(self, position: int) -> pl.Series:
        """A column of names, as written."""
        column = self.columns[position]
        return column.str.strip_chars() if self.notation else as_text(column)

    def value(self, position: int, *, key: bool = False) -> pl.Series:
        column = self.columns[position].alias(self.names[position])
        return typed(column, self.notation, self.label, key=key) if self.notation else column

    def require_distinct_names(self) -> None:
        if len(set(self.names)) < len(self.names):
            names = pl.Series(self.names)
            repeated = listing(map(repr, names.filter(names.is_duplicated()).unique(maintain_order=True)))
            raise PbframeError(f"{self.label} has more than one column named {repeated}. Give each its own name.")


def find_header(rows: list[Row]) -> tuple[int, Row]:
    """Among the first rows that are not empty, the position of the header and its names."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = median_high(filled[len(rows) // 2 :])
    for position, row in enumerate(rows):
        complete = filled[position] + (not row[0]) >= usual and not row[0].startswith("#")
        may_be_header = 2 * filled[position] > usual or (usual == 2 and _lacks_row_name(row, rows[position + 1 :]))
        if complete or (may_be_header and not _header_follows(rows[position + 1 :], usual)):
            return position, ["", *row] if _lacks_row_name(row, rows[position + 1 :]) else row
    return 0, rows[0]


def _header_follows(rows: list[Row], usual: int) -> bool:
    """Whether the next wide row is a header: none of its names is a number, or recurs as a value below it."""
    wide = [row for row in rows if sum(map(bool, row)) >= max(usual - 1, 2) and not row[0].startswith("#")]
    if len(wide) < 2:
        return False
    first, *below = wide
    if first[0].casefold() in _FIRST_NAMES:
        return True
    for position, name in enumerate(first[1:], 1):
        recurs = any(row[position : position + 1] == [name] for row in below)
        if name and (name in MISSING or looks_numeric(name) or recurs):
            return False
    return True


def _lacks_row_name(header: Row, body: list[Row]) -> bool:
    """R's write.table names no first column. Rows that merely end in a separator are no sign of that."""
    named = max(position for position, name in enumerate(header) if name) + 1
    return all(len(row) == len(header) + 1 for row in body) and any(any(row[named:]) for row in body)


def assemble(label: str, names: Row, body: pl.DataFrame, notation: Notation) -> Table:
    """Leave out empty rows and columns. Only the first column may be without a name."""
    names = [*names, *[""] * body.width][: body.width]
    columns = _without_filler(body, names).get_columns()
    used = [position for position, name in enumerate(names) if name or _filled(columns[position]).any()]
    for position in used[1:]:
        if not names[position]:
            row = int(_filled(columns[position]).arg_true()[0])
            raise PbframeError(
                f"Column {position + 1} of {label} has no name, yet holds {columns[position][row]!r} in the row that "
                f"starts with {columns[used[0]][row]!r}. Name the column, or quote values that contain the separator."
            )
    return Table(label, names, columns, notation).pick(used)


def _without_filler(body: pl.DataFrame, names: Row) -> pl.DataFrame:
    """Filler is an empty row, or the header again where files were joined. One column finds the few suspects."""
    position = next((position for position, name in enumerate(names) if name), 0)
    suspects = body.to_series(position).str.strip_chars().fill_null("").is_in(["", names[position]]).arg_true()
    rows = ([(field or "").strip() for field in row] for row in body[suspects].iter_rows()) if len(suspects) else ()
    filler = [number for number, row in zip(suspects, rows, strict=True) if not any(row) or row == names]
    return body.filter(pl.repeat(True, body.height, eager=True).scatter(filler, False)) if filler else body


def _filled(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().fill_null("") != ""
