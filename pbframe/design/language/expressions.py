"""The small language inside a formula's calls and in an offset: columns, arithmetic and listed functions."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbframe.design.language import formulaic_bridge as bridge
from pbframe.design.language.syntax import dotted_name, excerpt, literal, parse
from pbframe.errors import PbframeError, listing, unknown

Values = Mapping[str, np.ndarray]
State = dict[tuple[int, int], dict[str, Any]]  # what the node at each line and column learnt from the samples

MOST_SPLINE_COLUMNS = 100

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    **{
        name: getattr(np, name)
        for name in ("abs", "cos", "exp", "exp2", "log", "log10", "log1p", "log2", "sin", "sqrt")
    },
}
_OF_TWO: dict[str, Callable[..., Any]] = {"maximum": np.maximum, "minimum": np.minimum, "power": np.power}
_LOGICAL: dict[type, Callable[..., Any]] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    **_LOGICAL,
}
_HINTS = {
    "factor": "Write C(x) for a factor.",
    "as.factor": "Write C(x) for a factor.",
    "ns": "Write cr(x, df=3, constraints='center') for a natural spline.",
    "offset": "Give the offset in the spec's own `offset` field.",
    "C": "C(x) must be a whole term or a part of an interaction.",
}
_WORD = re.compile(
    r"""Q\((?P<quote>["'])(?P<quoted>.*?)(?P=quote)\) | "[^"]*" | '[^']*' | `(?P<ticked>[^`]*)`
    | \d[\w.]* | (?P<plain>[^\W\d][\w.]*+)(?!\s*(?:\(|=(?!=)))| [^\W\d][\w.]*""",
    re.VERBOSE,
)
_CONSTANTS = ("True", "False", "None")
_CODING = re.compile(r"Treatment|Sum|Helmert|Diff|Poly|contr\..*")
_BEFORE_CODING = re.compile(r"(,|contrasts\s*=)\s*$")


def _is_column(word: re.Match[str]) -> bool:
    """Treatment is a column in C(Treatment), and a coding in C(x, Treatment)."""
    if not word["plain"]:
        return bool(word["quoted"] or word["ticked"])
    is_coding = _CODING.fullmatch(word[0]) and _BEFORE_CODING.search(
        word.string, max(word.start() - 200, 0), word.start()
    )
    return not (word[0] in _CONSTANTS or is_coding)


def _function_name(call: ast.Call) -> str:
    return dotted_name(call.func).removeprefix("np.")


@dataclass(frozen=True)
class Expression:
    """A parsed expression on columns. It is interpreted, never run as Python."""

    text: str
    tree: ast.expr = field(compare=False)
    columns: tuple[str, ...]  # the tree calls them _0, _1, ...

    @classmethod
    def parse(cls, text: str) -> "Expression":
        columns: dict[str, str] = {}

        def placeholder(word: re.Match[str]) -> str:
            if not _is_column(word):
                return word[0]
            name = word["quoted"] or word["ticked"] or word["plain"]
            return f" {columns.setdefault(name, f'_{len(columns)}')} "

        return cls(text, parse(_WORD.sub(placeholder, text), text), tuple(columns))

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, ast.Name("_0"), (name,))

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @property
    def function(self) -> str | None:
        """The name of the outermost call, if it is one."""
        return _function_name(self.tree) if isinstance(self.tree, ast.Call) else None

    def checked(self) -> "Expression":
        """Refuse anything outside the language, before any data is seen."""
        self._check(self.tree)
        if not self.columns:
            raise PbframeError(f"{excerpt(self.text)} uses no column. Name one, or remove it.")
        return self

    def evaluate(self, values: Values, state: State) -> tuple[np.ndarray, list[str]]:
        """The values, and the names of their columns where they have several."""
        with np.errstate(all="ignore"):
            if isinstance(self.tree, ast.Call) and _function_name(self.tree) in bridge.TRANSFORM_ARGUMENTS:
                return self._transform(self.tree, values, state)
            return self._value(self.tree, values, state), []

    def _column(self, node: ast.Name) -> str:
        if not re.fullmatch(r"_\d+", node.id) or int(node.id[1:]) >= len(self.columns):
            raise PbframeError(f"In {excerpt(self.text)}, put the column name {node.id} in backticks.")
        return self.columns[int(node.id[1:])]

    def _check(self, node: ast.expr) -> None:
        for operand in self._operands(node):
            self._check(operand)

    def _operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Name():
                self._column(node)
                return []
            case ast.Constant(value=int() | float() | str()):
                literal(node, self.text)
                return []
            case ast.BinOp(op=ast.BitXor()):
                raise PbframeError(f"In {excerpt(self.text)}, write a power with ** in place of ^.")
            case ast.BinOp(left=left, op=operator, right=right) | ast.Compare(left, [operator], [right]):
                if type(operator) in _OPERATORS:
                    return [left, right]
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return [operand]
            case ast.Compare():
                raise PbframeError(f"In {excerpt(self.text)}, put each comparison in brackets: (x > 1) & (x < 5).")
            case ast.Call(args=[first, second], keywords=[]) if _function_name(node) in _OF_TWO:
                return [first, second]
            case ast.Call():
                self._arguments(node)
                return [node.args[0]]
        raise PbframeError(
            f"{excerpt(self.text)} may hold only columns, numbers, arithmetic, comparisons and listed functions. "
            "Compute anything else with with_columns."
        )

    def _arguments(self, call: ast.Call) -> dict[str, Any]:
        name = _function_name(call)
        if name in _OF_TWO:
            raise PbframeError(f"In {excerpt(self.text)}, {name} takes two values.")
        if name not in _FUNCTIONS and name not in bridge.TRANSFORM_ARGUMENTS:
            hint = _HINTS.get(
                name, f"Choose from: {listing([*_FUNCTIONS, *_OF_TWO, *bridge.TRANSFORM_ARGUMENTS, 'C'], 30)}."
            )
            raise PbframeError(f"{excerpt(self.text)} calls {name or 'something'}, which is not allowed. {hint}")
        allowed = bridge.TRANSFORM_ARGUMENTS.get(name, ())
        given = [
            *zip(allowed, call.args[1:], strict=False),
            *((word.arg or "**", word.value) for word in call.keywords),
        ]
        if not 0 < len(call.args) <= len(allowed) + 1 or any(key not in allowed for key, _ in given):
            raise PbframeError(f"In {excerpt(self.text)}, {name} takes {listing(['one column', *allowed], 9)}.")
        arguments = {key: literal(node, self.text) for key, node in given}
        for key, value in arguments.items():
            self._check_argument(key, value)
        return arguments

    def _check_argument(self, key: str, value: Any) -> None:
        if key == "constraints":
            fits, wanted = value in ("center", None), "'center'"
        elif key == "extrapolation":
            fits, wanted = value in _EXTRAPOLATIONS, f"one of {listing(map(repr, _EXTRAPOLATIONS))}"
        elif key == "knots":
            fits = isinstance(value, tuple) and all(isinstance(knot, int | float) for knot in value)
            fits, wanted = fits and len(value) <= MOST_SPLINE_COLUMNS, f"a list of up to {MOST_SPLINE_COLUMNS} numbers"
        elif key in ("df", "degree"):
            fits = type(value) is int and 0 <= value <= MOST_SPLINE_COLUMNS
            wanted = f"a whole number up to the limit of {MOST_SPLINE_COLUMNS}"
        else:
            fits, wanted = isinstance(value, int | float), "a number, True or False"
        if not fits:
            raise PbframeError(f"In {excerpt(self.text)}, {key} must be {wanted}.")

    def _value(self, node: ast.expr, values: Values, state: State) -> Any:
        match node:
            case ast.Name():
                return values[self._column(node)]
            case ast.Constant(value=constant):
                return constant
            case ast.Compare(left=ast.Name() as column, ops=[ast.Eq() | ast.NotEq() as test]) if (
                values[self._column(column)].dtype == object
            ):
                level, text = self._value(node.comparators[0], values, state), values[self._column(column)]
                known = state.setdefault((node.lineno, node.col_offset), dict.fromkeys(text))
                if isinstance(level, str | int | float) and level not in known:
                    raise unknown("level", level, known, f"column {self._column(column)!r}")
                return _OPERATORS[type(test)](text, level).astype(float)
            case ast.BinOp(op=operator) | ast.Compare(ops=[operator]) | ast.UnaryOp(op=operator):
                operands = [self._number(operand, values, state) for operand in self._operands(node)]
                if type(operator) in _LOGICAL and not all(np.isin(operand, (0, 1)).all() for operand in operands):
                    raise PbframeError(
                        f"In {excerpt(self.text)}, &, | and ~ take what is true or false. "
                        "Put each comparison in brackets: (x > 1) & (y < 5)."
                    )
                return np.asarray(_OPERATORS[type(operator)](*operands), dtype=float)
        assert isinstance(node, ast.Call)
        if function := (_FUNCTIONS | _OF_TWO).get(_function_name(node)):
            return function(*(self._number(argument, values, state) for argument in node.args))
        matrix, names = self._transform(node, values, state)
        if names:
            raise PbframeError(f"In {excerpt(self.text)}, a spline or polynomial must be the outermost call.")
        return matrix

    def _number(self, node: ast.expr, values: Values, state: State) -> np.ndarray:
        value = np.asarray(self._value(node, values, state))
        if value.dtype.kind in "OU" and all(_DATE.fullmatch(str(text)) for text in value.flat):
            with suppress(ValueError):  # a date counts in days
                return value.astype("datetime64[us]").astype(float) / 86_400e6
        if value.dtype.kind not in "biuf" and not isinstance(value.flat[0], int):
            raise PbframeError(
                f"{excerpt(self.text)} needs numbers, but meets text such as {str(value.flat[0])!r}. "
                "Correct or convert the column with with_columns, or use it as a factor."
            )
        return value.astype(float)

    def _transform(self, call: ast.Call, values: Values, state: State) -> tuple[np.ndarray, list[str]]:
        numbers = self._number(call.args[0], values, state)
        if not np.isfinite(numbers).all():
            return numbers, []  # the caller names the samples
        name, learnt = _function_name(call), state.setdefault((call.lineno, call.col_offset), {})
        try:
            return bridge.transform(name, numbers, self._arguments(call), learnt)
        except (ValueError, TypeError, IndexError, ArithmeticError, RuntimeError, AttributeError) as error:
            cause = str(error).split(". ")[0].rstrip(".")  # the rest suggests formulaic's own options
            raise PbframeError(
                f"Cannot compute {excerpt(self.text)} for values from {numbers.min():g} to {numbers.max():g}: "
                f"{cause}. Check its arguments, and stay within the range of the samples."
            ) from error
