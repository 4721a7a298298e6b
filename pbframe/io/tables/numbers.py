"""Type the text of a table: numbers, booleans and missing values, leaving ids as they were written."""

import re
from dataclasses import dataclass

import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.missing import MISSING

# These are also levels (a null mutant, treatment None), so they mean missing only among numbers.
_MISSING_NUMBER = [
    *("na", "n/a", "nan", "null", "none", "-", "–", "—", ".", "?"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]

_SPACES = "[ '’\u00a0\u202f]"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?$"
# No leading zero, and no bare capital E: 001 and 1E5 are ids.
_NUMBER = r"^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+|E[+-]\d+)?$|^[+-]?\d\.\d+E\d+$|^[+-]?(?i:inf|infinity)$"
_ROUGH_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers."""

    decimal: str | None = None
    point_is_usual: bool = True  # without other evidence, 1.234 is a fraction


def plain_numbers(text: pl.Series, notation: Notation, where: str) -> pl.Series:
    """Respell numbers with a decimal point and no thousands marks. Other text comes back as no number."""
    decimal = _decimal_mark(text, notation, where)
    thousands = f"(?:{_SPACES}|[{'.' if decimal == ',' else ','}])"
    value = pl.first().str.replace("−", "-", literal=True)
    grouped = value.str.contains(_GROUPED.format(thousands, f"[{decimal}]"))
    value = pl.when(grouped).then(value.str.replace_all(thousands, "")).otherwise(value)
    if decimal == ",":
        value = value.str.replace(",", ".", literal=True)
    return text.to_frame().select(value.alias(text.name)).to_series()


def _decimal_mark(text: pl.Series, notation: Notation, where: str) -> str:
    """What the values show, since one option serves several files; else what the user said."""
    marked = text.filter(text.str.contains(r"^[+−-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?$"))
    doubtful = marked.str.contains(r"^[+−-]?[1-9]\d{0,2}[.,]\d{3}$")
    clear = marked.filter(~doubtful)
    for decimal, other in (".,", ",."):
        proof = rf"^[^{decimal}]*[{decimal}][^.,]+$|^[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}$"
        if clear.str.contains(proof).any():
            return decimal
    if notation.decimal:
        return notation.decimal
    unclear = marked.filter(doubtful)
    if notation.point_is_usual:
        unclear = unclear.filter(unclear.str.contains(",", literal=True))
    if len(unclear):
        raise PbframeError(
            f"{unclear[0]!r} in {where} is ambiguous: its mark may be a decimal mark or may separate thousands. "
            'Say which is the decimal mark, with decimal="." or decimal=",".'
        )
    return "."


def as_words(text: pl.Series) -> pl.Series:
    """Text without outer spaces, and null for the spellings of a missing value."""
    words = text.str.strip_chars()
    return words.set(words.is_in(MISSING).fill_null(False), None)


def typed(text: pl.Series, notation: Notation, where: str, *, key: bool = False) -> pl.Series:
    """A column as numbers, booleans or text. A key stays text where numbers would merge two values, as 1.1 and 1.10."""
    written = text.unique(maintain_order=True).drop_nulls()
    words = as_words(written)
    values = _booleans(words)
    if values is None:
        values = _numbers(words, notation, f"column {text.name!r} of {where}")
        if values is None or (key and values.drop_nulls().n_unique() < words.drop_nulls().n_unique()):
            return as_words(text)
    return text.replace_strict(written, values, default=None, return_dtype=values.dtype)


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
    words = [word for value in text.head(200) if value and (word := value.strip()) not in MISSING]
    return 2 * sum(map(looks_numeric, words)) > len(words)


def stray_word(column: pl.Series) -> str | None:
    """The first word of a text column that holds mostly numbers."""
    if column.dtype != pl.String or not mostly_numbers(column):
        return None
    values = column.filter(column.cast(pl.Float64, strict=False).is_null()).drop_nulls()
    words = [value for value in values if not looks_numeric(value)]
    if not words and 2 * len(values) >= column.count():
        return None
    suspects = words or values.to_list()
    return next((word for word in suspects if word.lower() not in _MISSING_NUMBER), next(iter(suspects), None))


def looks_numeric(word: str) -> bool:
    return _ROUGH_NUMBER.fullmatch(word) is not None
