"""Read users' text as a Python syntax tree. Trees are only ever inspected, never compiled or run."""

import ast
import warnings
from typing import Any

from pbframe.errors import PbframeError

LONGEST_TEXT = 100_000
DEEPEST_NESTING = 200
LARGEST_NUMBER = 1e300


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")


def parse(source: str, shown: str) -> ast.expr:
    """`shown` is what the user wrote."""
    if len(source) > LONGEST_TEXT:
        raise PbframeError(f"{excerpt(shown)} is longer than the limit of {LONGEST_TEXT:,} characters. Shorten it.")
    too_deep = PbframeError(f"{excerpt(shown)} nests deeper than the limit of {DEEPEST_NESTING}. Simplify it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({source.strip()}\n)", mode="eval").body
    except (RecursionError, MemoryError) as error:
        raise too_deep from error
    except (SyntaxError, ValueError) as error:
        raise PbframeError(
            f"Cannot read {excerpt(shown)}. Check its brackets, operators and straight quotes."
        ) from error
    layer: list[ast.AST] = [tree]
    for _ in range(DEEPEST_NESTING):
        layer = [child for node in layer for child in ast.iter_child_nodes(node)]
    if layer:
        raise too_deep
    return tree


def dotted_name(node: ast.expr) -> str:
    """`np.log` for that attribute, and nothing for what is no name."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return f"{owner}.{name}"
    return ""


def literal(node: ast.expr, shown: str) -> Any:
    """A finite number, text, True, False or None, or a tuple of such."""
    match node:
        case ast.Constant(value=str() | bool() | None as value):
            return value
        case ast.Constant(value=int() | float() as number) if abs(number) < LARGEST_NUMBER:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return -literal(node.operand, shown)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return tuple(literal(item, shown) for item in items)
    raise PbframeError(f"In {excerpt(shown)}, an argument must be a number, text in quotes, or a list of those.")
