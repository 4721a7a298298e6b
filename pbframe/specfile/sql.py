"""Turn a spec's SQL text into a polars expression, refusing what would read files or be silently misread."""

import re
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from pbframe.design.language.syntax import excerpt
from pbframe.errors import PbframeError
from pbframe.io.files import first_line

MOST_OPERATORS, DEEPEST = 200, 20

_TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*')
      | (?P<name>"(?:[^"]|"")*"|`[^`]*`)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<word>[^\W\d]\w*)
      | (?P<space>\s+)
      | (?P<sign><=>|<>|[<>=!]=|!?~\*?|\|\||::|--|/\*|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMPARISONS = {"<", ">", "<=", ">=", "=", "==", "!=", "<>", "<=>"}
_SIGNS = {*_COMPARISONS, *"+-*/%(),[]~", "!~", "~*", "!~*", "||", "::"}
_SEPARATORS = {"AND", "OR", "XOR", "WHEN", "THEN", "ELSE", "END", ","}
_SIGN_HINTS = {
    "&": "Join conditions with AND.",
    "|": "Join conditions with OR.",
    "!": "Negate with NOT.",
    "^": "For a power, write POW(x, 2).",
    ".": 'Put a name that holds a dot between double quotes, as in "percent.mt" < 10.',
    **dict.fromkeys("'\"`", "Close the quote."),
    **dict.fromkeys("“”‘’", "Retype the curly quotes as straight ones."),
}
# polars opens a subquery's files while it parses, so a query must never reach it.
_QUERY = re.compile(r"\bSELECT\b|\( (FROM|WITH|VALUES|TABLE) |\bREAD_\w+ \(")


def expression(text: str) -> pl.Expr:
    tokens = list(_TOKEN.finditer(text))
    if fault := next(_faults(tokens), None):
        raise PbframeError(f"Cannot use {excerpt(text)}. {fault}")
    try:
        parsed = pl.sql_expr("".join(_spelt(tokens)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, OverflowError) as error:
        raise PbframeError(
            f"Cannot read {excerpt(text)} as SQL: {first_line(error).rstrip('.')}. "
            """Write one expression, such as age > 30 AND "cell type" = 'B'."""
        ) from error
    if not parsed.meta.eq(parsed.meta.undo_aliases()):
        raise PbframeError(
            f"{excerpt(text)} ends in a stray name. Join conditions with AND or OR, "
            "and put a name that holds spaces between double quotes."
        )
    return parsed


def _spelt(tokens: list[re.Match[str]]) -> Iterator[str]:
    """polars reads 0.5 as a decimal, whose quotients it rounds, and lets powers of integers wrap. 0.5e0 is a float."""
    previous = ""
    for token in tokens:
        yield token[0]
        if token.lastgroup == "number" and "." in token[0] and "e" not in token[0].lower():
            yield "e0"
        elif token[0] == "(" and previous in ("POW", "POWER"):
            yield "0e0 + "
        previous = previous if token.lastgroup == "space" else token[0].upper()


def _faults(tokens: list[re.Match[str]]) -> Iterator[str]:
    for token, following in pairwise(tokens):
        if token.lastgroup in ("word", "number") and following.lastgroup in ("text", "name", "word", "number"):
            yield f"Put a space or an operator after {token[0]}, or double quotes around a name that starts with it."
    for sign in (token[0] for token in tokens if token.lastgroup == "sign"):
        if sign not in _SIGNS:
            yield _SIGN_HINTS.get(sign, f"Remove {sign!r}, or put the name that holds it between double quotes.")
    shape = [
        token[0].upper() if token.lastgroup in ("word", "sign") else "0"
        for token in tokens
        if token.lastgroup != "space"
    ]
    outline = " ".join(shape)
    if _QUERY.search(outline):
        yield "An expression cannot hold a query or read a file. Bring in another table with `join`."
    if re.search(r"(?<!\S)(=|==|!=|<>) NULL\b", outline):
        yield "Nothing equals NULL. Write IS NULL or IS NOT NULL."
    if sum(part not in ("0", ",") for part in shape) > MOST_OPERATORS:
        yield f"It has over {MOST_OPERATORS} names and operators. Split it, or list values with IN ('a', 'b')."
    yield from _nesting_faults(shape)


def _nesting_faults(shape: list[str]) -> Iterator[str]:
    compared = [False]  # at each open bracket, whether the current condition has had its comparison
    for part in shape:
        if part == "(":
            compared.append(False)
        elif part == ")" and len(compared) > 1:
            compared.pop()
        elif part in _COMPARISONS and compared[-1]:
            yield "Comparisons do not chain. Write 1 < x AND x < 5."
        elif part in _COMPARISONS or part in _SEPARATORS:
            compared[-1] = part in _COMPARISONS
        if len(compared) > DEEPEST:
            yield f"Its brackets nest over {DEEPEST} deep. Split it with `with_columns`."
