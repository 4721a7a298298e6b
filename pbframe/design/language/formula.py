"""Parse a formula into terms and factors, and random terms in lme4's notation."""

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
_BARS = ("|", "||")


@dataclass(frozen=True)
class Factor:
    """One operand of a formula: a column, or a call."""

    name: str
    expression: Expression
    categorical: bool = False  # as C() asks; otherwise the column's type decides
    coding: str = "treatment"
    reference: Any = None
    levels: tuple[Any, ...] | None = None
    coding_arguments: tuple[tuple[str, Any], ...] = ()


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class RandomTerm:
    """Effects that each level of a grouping has for itself: `(1 + time | donor)`."""

    groups: tuple[str, ...]  # the columns whose combinations are the levels
    terms: tuple[Term, ...]  # the empty one is the intercept
    correlated: bool = True  # False for `||`

    @property
    def name(self) -> str:
        return ":".join(self.groups)

    def __str__(self) -> str:
        return f"({_written_out(self.terms)} {'|' if self.correlated else '||'} {':'.join(map(quoted, self.groups))})"


@dataclass(frozen=True)
class Formula:
    """The fixed and random terms of a model."""

    text: str
    terms: tuple[Term, ...]  # the intercept is the empty term
    random_terms: tuple[RandomTerm, ...]
    mentioned: tuple[str, ...]  # every column named, also in a random term or one that was subtracted

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return variables_of(self.factors)


def _written_out(terms: tuple[Term, ...]) -> str:
    names = [":".join(_as_written(factor) for factor in term) for term in terms if term]
    return " + ".join((names or ["1"]) if () in terms else ["0", *names])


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
    tokens, random_terms = _without_random_terms(tokens, text)
    return _parsed(tokens, random_terms, text)


def _parsed(tokens: list[Factor | str], random_terms: tuple[RandomTerm, ...], text: str) -> Formula:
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
    in_random_terms = (name for term in random_terms for name in (*term.groups, *variables_of(sum(term.terms, ()))))
    return Formula(text, expanded, random_terms, tuple(dict.fromkeys([*variables_of(tuple(listed)), *in_random_terms])))


def _identity(factor: Factor) -> str:
    options = (factor.categorical, factor.coding, factor.reference, factor.levels, factor.coding_arguments)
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
    coding, arguments = _coding(options["contrasts"], source) if "contrasts" in options else ("treatment", {})
    levels = literal(options["levels"], source) if "levels" in options else None
    if not isinstance(levels, tuple | None):
        raise PbframeError(f"In {excerpt(source)}, levels must be a list.")
    inner, reference = replace(expression, tree=call.args[0]).checked(), arguments.pop("base", None)
    return Factor(source, inner, True, coding, reference, levels, tuple(arguments.items()))


def _coding(node: ast.expr, source: str) -> tuple[str, dict[str, Any]]:
    """The coding's name and its arguments. A matrix stands for `contr.custom` of it."""
    if isinstance(node, ast.List | ast.Dict) or (isinstance(node, ast.Call) and dotted_name(node.func) == "np.array"):
        return "custom", _matrix(node, source)
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = dotted_name(call.func).removeprefix("contr.").lower()
    if name not in ("treatment", "sas", *bridge.CODINGS):
        choices = listing(f"contr.{choice}" for choice in ("treatment('level')", "SAS", *bridge.CODINGS))
        raise PbframeError(f"In {excerpt(source)}, the coding must be a matrix or one of: {choices}.")
    allowed = bridge.CODING_ARGUMENTS.get(name, ())
    given = dict(zip(allowed, call.args, strict=False))
    given |= {"base" if word.arg == "reference" else word.arg or "**": word.value for word in call.keywords}
    if len(given) < len(call.args) + len(call.keywords) or not set(given) <= set(allowed):
        raise PbframeError(f"In {excerpt(source)}, the coding takes {listing(allowed) or 'no argument'}.")
    matrix = _matrix(given.pop("contrasts"), source) if "contrasts" in given else {}
    return name, matrix | {key: literal(value, source) for key, value in given.items()}


def _matrix(node: ast.expr, source: str) -> dict[str, Any]:
    """A list with a row for each level, or a dict of named columns."""
    if isinstance(node, ast.Call) and dotted_name(node.func) == "np.array" and len(node.args) == 1:
        node = node.args[0]
    if not isinstance(node, ast.Dict):
        return {"contrasts": literal(node, source)}
    columns = [literal(value, source) for value in node.values]
    if not all(isinstance(column, tuple) and len(column) == len(columns[0]) for column in columns):
        raise PbframeError(f"In {excerpt(source)}, each column of the coding needs a number for each level.")
    return {
        "contrasts": tuple(zip(*columns, strict=True)),
        "names": tuple(literal(key or node, source) for key in node.keys),
    }


def _without_random_terms(tokens: list[Factor | str], text: str) -> tuple[list[Factor | str], tuple[RandomTerm, ...]]:
    fixed: list[Factor | str] = []
    random_terms: list[RandomTerm] = []
    for sign, summand in _summands(tokens):
        bars = [place for place, token in enumerate(summand) if token in _BARS]
        if not bars:
            fixed += [*sign, *summand]
            continue
        effects, grouping = summand[1 : bars[0]], summand[bars[0] + 1 : -1]
        columns = [token.name for token in grouping[::2] if isinstance(token, Factor) and token.expression.is_column]
        bracketed = summand[0] == "(" and summand[-1] == ")" and effects.count("(") == effects.count(")")
        is_grouping = 2 * len(columns) == len(grouping) + 1 and set(grouping[1::2]) <= {":", "/"}
        if sign == ["-"] or not (bracketed and is_grouping and effects and effects != ["0"]):
            raise PbframeError(
                f"Cannot read the random part of {excerpt(text)}. Add each random term in brackets of its own, as in "
                "+ (1 | donor), + (1 | donor/visit), + (1 | donor:condition) or + (1 + time | donor)."
            )
        terms = _parsed(effects, (), text).terms
        # donor/visit stands for donor and donor:visit.
        ends = [place + 1 for place, joint in enumerate([*grouping[1::2], "/"]) if joint == "/"]
        random_terms += [RandomTerm(tuple(columns[:end]), terms, summand[bars[0]] == "|") for end in ends]
    if random_terms and fixed[:1] in ([], ["+"], ["-"]):
        fixed.insert(0, "1")
    return fixed, tuple(dict.fromkeys(random_terms))


def _summands(tokens: list[Factor | str]) -> Iterator[tuple[list[Factor | str], list[Factor | str]]]:
    """The stretches between the signs that stand outside all brackets, each with the sign before it, if any."""
    start, depth = 0, 0
    sign: list[Factor | str] = []
    for place, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token in ("+", "-"):
            yield sign, tokens[start:place]
            sign, start = [token], place + 1
    yield sign, tokens[start:]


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
