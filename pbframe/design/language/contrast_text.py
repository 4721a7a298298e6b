"""Read a contrast from its text, without running it."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from pbframe.design.language.contrasts import Contrast, any_of, coef, cond, markers, term, versus
from pbframe.design.language.syntax import dotted_name, excerpt, literal, parse
from pbframe.errors import PbframeError

_MAKERS: dict[str, Callable[..., Contrast]] = {
    "versus": versus,
    "cond": cond,
    "coef": coef,
    "term": term,
    "markers": markers,
}
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def as_contrasts(given: Any) -> Contrast | dict[str, Contrast]:
    """One contrast or a dict of named ones, each given as an object, as text, or as a list for a joint test."""
    if not isinstance(given, Mapping):
        return _as_one(given)
    if not given or not all(isinstance(name, str) and name for name in given):
        raise PbframeError("A dict of contrasts needs at least one entry, and a name as text for each.")
    return {name: _as_one(contrast) for name, contrast in given.items()}


def _as_one(given: Any) -> Contrast:
    if isinstance(given, list | tuple):
        if given and all(isinstance(part, str) and "(" not in part for part in given):
            raise PbframeError(
                f"A list of contrasts is a joint test. For one comparison, write versus{tuple(given)!r}."
            )
        return any_of([_as_one(part) for part in given])
    contrast = _read(parse(given, given), given) if isinstance(given, str) else given
    if not isinstance(contrast, Contrast):
        raise _not_a_contrast(str(given))
    return contrast


def _not_a_contrast(text: str) -> PbframeError:
    return PbframeError(
        f"{excerpt(text)} is no contrast. Combine versus, cond, coef or term with plain values, "
        'as in versus("condition", "stim", "ctrl").'
    )


def _read(node: ast.expr, text: str) -> Any:
    try:
        match node:
            case ast.Constant(value=int() | float()):
                return float(literal(node, text))
            case ast.List(elts=parts):
                return any_of([_read(part, text) for part in parts])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -_read(operand, text)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](_read(left, text), _read(right, text))
            case ast.Call(func=function) if maker := _MAKERS.get(dotted_name(function).removeprefix("pb.")):
                return maker(*(_argument(item, text) for item in node.args), **_keywords(node, text))
    except (TypeError, ZeroDivisionError) as error:
        raise _not_a_contrast(text) from error
    raise _not_a_contrast(text)


def _keywords(call: ast.Call, text: str) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for word in call.keywords:
        value = _argument(word.value, text)
        more = {word.arg: value} if word.arg else {**value}
        if keywords.keys() & more.keys():
            raise PbframeError(f"{excerpt(text)} sets one variable twice. To average levels, give a list.")
        keywords |= more
    return keywords


def _argument(node: ast.expr, text: str) -> Any:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {literal(key or node, text): literal(value, text) for key, value in pairs}
    return literal(node, text)
