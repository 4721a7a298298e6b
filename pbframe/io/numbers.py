"""Type the text of a table: numbers, booleans and missing values, leaving ids as they were written."""

from dataclasses import dataclass

import polars as pl

from pbframe.errors import PbframeError

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"]
# These are also levels (a null mutant, treatment None), so they mean missing only among numbers.
_MISSING_NUMBER = ["na", "n/a", "nan", "null", "none", "-", "–", "—", ".", "?"]

_SPACES = "[ '’\u00a0\u202f]"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?$"
# No leading zero, and no bare capital E: 001 and 1E5 are ids.
_NUMBER = r"^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+|E[+-]\d+)?$|^[+-]?\d\.\d+E\d+$|^[+-]?(?i:inf|infinity)$"


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers."""

    decimal: str | None = None
    point_is_usual: bool = True  # without other evidence, 1.234 is a fraction


def trimmed(text: pl.Series) -> pl.Series:
    """Without outer spaces, or the quotes that a space before them hid from the parser."""
    return text.str.strip_chars().str.replace(r'^"(.*)"$', "$1").str.strip_chars()


def plain_numbers(text: pl.Series, notation: Notation, where: str) -> pl.Series:
    """Respell numbers with a decimal point and no thousands marks. Other text comes back as no number."""
    decimal = notation.decimal or _decimal_mark(text, notation, where)
    thousands = f"(?:{_SPACES}|[{'.' if decimal == ',' else ','}])"
    value = pl.first().str.replace("−", "-", literal=True)
    grouped = value.str.contains(_GROUPED.format(thousands, f"[{decimal}]"))
    value = pl.when(grouped).then(value.str.replace_all(thousands, "")).otherwise(value)
    if decimal == ",":
        value = value.str.replace(",", ".", literal=True)
    return text.to_frame().select(value.alias(text.name)).to_series()


def _decimal_mark(text: pl.Series, notation: Notation, where: str) -> str:
    marked = text.filter(text.str.contains(r"^[+−-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?$"))
    doubtful = marked.str.contains(r"^[+−-]?[1-9]\d{0,2}[.,]\d{3}$")
    clear = marked.filter(~doubtful)
    for decimal, other in (".,", ",."):
        proof = rf"^[^{decimal}]*[{decimal}][^.,]+$|^[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}$"
        if clear.str.contains(proof).any():
            return decimal
    unclear = marked.filter(doubtful)
    if notation.point_is_usual:
        unclear = unclear.filter(unclear.str.contains(",", literal=True))
    if len(unclear):
        raise PbframeError(
            f"{unclear[0]!r} in {where} is ambiguous: its mark may be a decimal mark or may separate thousands. "
            'Say which is the decimal mark, with decimal="." or decimal=",".'
        )
    return "."


def typed(text: pl.Series, notation: Notation, where: str, *, key: bool = False) -> pl.Series:
    """A column as numbers, booleans or text. A key stays text unless it reads back just as it was written."""
    written = text.unique().drop_nulls()
    words = trimmed(written)
    words = words.set(words.is_in(MISSING), None)
    values = _booleans(words) if not key else None
    if values is None:
        values = _numbers(words, Notation(".") if key else notation, f"column {text.name!r} of {where}")
    if values is None or (key and not values.cast(pl.String).eq_missing(words).all()):
        values = words
    return text.replace_strict(written, values, default=None, return_dtype=values.dtype) if len(written) else text


def _booleans(words: pl.Series) -> pl.Series | None:
    lower = words.str.to_lowercase()
    return lower == "true" if lower.count() and lower.drop_nulls().is_in(["true", "false"]).all() else None


def _numbers(words: pl.Series, notation: Notation, where: str) -> pl.Series | None:
    words = words.set(words.str.to_lowercase().is_in(_MISSING_NUMBER).fill_null(False), None)
    if not words.count() or words.str.contains(r"[^\d\s.,'’eE+−\-InfiNFty]").any():
        return None
    plain = plain_numbers(words, notation, where)
    if not plain.str.contains(_NUMBER).all():
        return None
    whole = plain.str.contains(r"^[+-]?\d+$").all()
    values = plain.cast(pl.Int64 if whole else pl.Float64, strict=False)
    return values if values.count() == words.count() else None


def mostly_numbers(text: pl.Series) -> bool:
    words = trimmed(text.drop_nulls().head(1000))
    words = words.filter(~words.is_in(MISSING))
    return 2 * int(words.str.contains(r"^[+−-]?[\d.,][\d.,'’\s]*([eE][+-]?\d+)?$").sum()) > len(words)
