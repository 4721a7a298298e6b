"""Parse a formula into terms and factors, and one optional random intercept."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from pbframe.design.language import formulaic_bridge as bridge
from pbframe.design.language.expressions import Expression
from pbframe.design.language.syntax import dotted_name, excerpt, literal
from pbframe.errors import PbframeError, listing

LONGEST_FORMULA = 10_000
DEEPEST_BRACKETS = 20
MOST_TERMS = 5_000

_NAME = r"`[^`]+`|[^\W\d][\w.]*"
_TOKEN = re.compile(rf"\s*(?:(?P<name>{_NAME})(?P<call>\s*\()?|(?P<brace>\{{)|\*\*|%in%|\|\||[0-9][\w.]*|\S)")
_BRACKET = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[(){}]""")
_POWERS = ("**", "^")
_ONE_INTERCEPT = "Add one random intercept, as + (1 | donor). Random slopes and several random terms are not fitted."


@dataclass(frozen=True)
class Factor:
    """One operand of a formula: a column, or a call."""

    name: str
    expression: Expression
    categorical: bool = False  # as C() asks; otherwise the column's type decides
    coding: str = "treatment"
    reference: Any = None
    levels: tuple[Any, ...] | None = None


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class RandomTerm:
    """A random intercept, `(1 | group)`."""

    group: str


@dataclass(frozen=True)
class Formula:
    """The fixed and random terms of a model."""

    text: str
    terms: tuple[Term, ...]  # the intercept is the empty term
    random_terms: tuple[RandomTerm, ...]
    mentioned: tuple[str, ...]  # every column named, also in a term that was subtracted

    @property
    def fixed_text(self) -> str:
        """The fixed terms alone, written out."""
        names = [":".join(_as_written(factor) for factor in term) for term in self.terms if term]
        return "~ " + " + ".join((names or ["1"]) if () in self.terms else ["0", *names])

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return variables_of(self.factors)


def _as_written(factor: Factor) -> str:
    return quoted(factor.name) if factor.name in factor.expression.columns else factor.name


def variables_of(term: Term) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for factor in term for column in factor.expression.columns))


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) or "Intercept"


def quoted(column: str) -> str:
    """A column as a formula writes it."""
    return column if re.fullmatch(r"[^\W\d]\w*", column) else f"`{column}`"


@lru_cache(maxsize=64)
def parse_formula(text: str) -> Formula:
    if len(text) > LONGEST_FORMULA:
        raise PbframeError(f"The formula is longer than the limit of {LONGEST_FORMULA:,} characters. Shorten it.")
    tokens = list(_tokens(text))
    tokens = tokens[1:] if tokens[:1] == ["~"] else tokens
    if "~" in tokens:
        raise PbframeError(
            f"The formula {excerpt(text)} must have nothing left of ~, since the counts are the response."
        )
    tokens, random_terms = _without_random_intercept(tokens, text)
    _check_operators(tokens, text)
    if _term_bound(iter(tokens), text, 0) > MOST_TERMS:
        raise PbframeError(f"The formula {excerpt(text)} expands past the limit of {MOST_TERMS:,} terms. Simplify it.")
    return _expanded(tokens, random_terms, text)


def _expanded(tokens: list[Factor | str], random_terms: tuple[RandomTerm, ...], text: str) -> Formula:
    # Two spellings of one call are one factor.
    distinct: dict[str, Factor] = {}
    factors = {f: distinct.setdefault(_identity(f), f) for f in tokens if isinstance(f, Factor)}
    names = {factor: f"f{place}" for place, factor in enumerate(distinct.values())}
    terms = bridge.expand_terms(" ".join(t if isinstance(t, str) else names[factors[t]] for t in tokens))
    if not tokens or not terms:
        raise PbframeError(
            f'Cannot read a model from the formula {excerpt(text)}. Write it like "~ batch + condition".'
        )
    listed = list(distinct.values())
    expanded = tuple(tuple(listed[int(name[1:])] for name in term) for term in terms)
    return Formula(text, expanded, random_terms, variables_of(tuple(listed)))


def _identity(factor: Factor) -> str:
    options = (factor.categorical, factor.coding, factor.reference, factor.levels)
    return repr((ast.unparse(factor.expression.tree), factor.expression.columns, options))


def _tokens(text: str) -> Iterator[Factor | str]:
    position = 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["call"] or token["brace"]:
            position = _closing(text, position)
            source = text[token.start() : position].strip()
            yield _call(source[1:-1].strip() if token["brace"] else source)
        elif name := token["name"]:
            yield Factor(name.strip("`"), Expression.of_column(name.strip("`")))
        else:
            yield token[0].strip()


def _closing(text: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(text, start):
        depth += (bracket[0] in "({") - (bracket[0] in ")}")
        if depth == 0:
            return bracket.end()
    raise PbframeError(f"A bracket in the formula {excerpt(text)} is never closed. Close it.")


def _call(source: str) -> Factor:
    expression = Expression.parse(source)
    call = expression.tree
    if not (isinstance(call, ast.Call) and dotted_name(call.func) == "C"):
        return Factor(source, expression.checked())
    options = {word.arg: word.value for word in call.keywords}
    if len(call.args) == 2:
        options["contrasts"] = call.args[1]
    if not 0 < len(call.args) < 3 or set(options) - {"contrasts", "levels"}:
        raise PbframeError(f"In {excerpt(source)}, C takes a column, a coding such as contr.sum, and levels=[...].")
    coding, reference = _coding(options["contrasts"], source) if "contrasts" in options else ("treatment", None)
    levels = literal(options["levels"], source) if "levels" in options else None
    if not isinstance(levels, tuple | None):
        raise PbframeError(f"In {excerpt(source)}, levels must be a list.")
    return Factor(source, replace(expression, tree=call.args[0]).checked(), True, coding, reference, levels)


def _coding(node: ast.expr, source: str) -> tuple[str, Any]:
    given = [*node.args, *(word.value for word in node.keywords)] if isinstance(node, ast.Call) else []
    name = dotted_name(node.func if isinstance(node, ast.Call) else node).removeprefix("contr.").lower()
    if name not in ("treatment", "sas", *bridge.CODINGS) or len(given) > (name == "treatment"):
        choices = listing(f"contr.{choice}" for choice in ("treatment('level')", "SAS", *bridge.CODINGS))
        raise PbframeError(f"In {excerpt(source)}, the coding must be one of: {choices}.")
    return name, literal(given[0], source) if given else None


def _without_random_intercept(
    tokens: list[Factor | str], text: str
) -> tuple[list[Factor | str], tuple[RandomTerm, ...]]:
    bars = [place for place, token in enumerate(tokens) if token in ("|", "||")]
    if not bars:
        return tokens, ()
    start = max(bars[0] - 2, 0)
    before, after = tokens[:start], tokens[start + 5 :]
    added = before[-1:] in ([], ["+"]) and after[:1] in ([], ["+"], ["-"]) and before.count("(") == before.count(")")
    match tokens[start : start + 5]:
        case ["(", "1", "|", Factor(expression=group), ")"] if len(bars) == 1 and added and group.is_column:
            return before[:-1] + after if before else ["1", *after], (RandomTerm(group.columns[0]),)
    raise PbframeError(f"Cannot fit the random part of {excerpt(text)}. {_ONE_INTERCEPT}")


def _check_operators(tokens: list[Factor | str], text: str) -> None:
    """Refuse what formulaic would read as something other than the user means."""
    for before, token, after in zip(["+", *tokens], tokens, [*tokens[1:], "+"], strict=False):
        if isinstance(token, Factor) or token in ("+", "-", "*", ":", "/", "%in%", "(", ")"):
            continue
        if token in _POWERS and isinstance(before, Factor):
            raise PbframeError(f"In a formula, {before.name}{token}2 means {before.name}. Write I({before.name}**2).")
        is_intercept = token in ("0", "1") and before in ("+", "-", "(") and after in ("+", "-", ")")
        is_power = (token in _POWERS and after in tuple("123456789")) or before in _POWERS
        if not (is_intercept or is_power):
            raise PbframeError(
                f"The formula {excerpt(text)} has an unexpected {token!r}. "
                "Put odd column names in backticks, and arithmetic inside I(...)."
            )


def _term_bound(tokens: Iterator[Factor | str], text: str, depth: int) -> float:
    """At least as many terms as the tokens expand to, up to the bracket that closes them."""
    if depth > DEEPEST_BRACKETS:
        raise PbframeError(f"The formula {excerpt(text)} nests past the limit of {DEEPEST_BRACKETS} brackets.")
    # Each operand counts one more than its terms, so that a * b, the largest way to combine them, is a product.
    total, product, operand = 0.0, 1.0, 1.0
    for token in tokens:
        if token == ")":
            break
        if token in ("+", "-"):
            total, product = total + product - 1, 1.0
        elif token in _POWERS:
            if operand == 2:  # one factor in brackets
                raise PbframeError(f"In {excerpt(text)}, a power of one term means that term. Write it like I(x**2).")
            product *= operand ** (int(str(next(tokens))) - 1)
            operand = min(product, 1e12)
        elif token == "(" or isinstance(token, Factor):
            operand = 1 + (_term_bound(tokens, text, depth + 1) if token == "(" else 1)
            product *= operand
        product = min(product, 1e12)
    return total + product - 1
