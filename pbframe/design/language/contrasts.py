"""Contrasts as the user states them. They hold no data, and print as their text in a spec file."""

import json
import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

from pbframe.design.language.syntax import LARGEST_NUMBER
from pbframe.errors import PbframeError

Level = str | int | float | bool
Choice = Level | tuple[Level, ...]  # a tuple averages its levels
Assignments = tuple[tuple[str, Choice], ...]


class Contrast:
    """What `versus`, `cond`, `coef` and `term` return. Single contrasts can be added, subtracted and scaled."""

    @property
    def label(self) -> str:
        """Its name in the results, unless the user gives one."""
        return str(self)

    def summands(self) -> tuple[tuple[float, "Contrast"], ...]:
        return ((1.0, self),)

    def __add__(self, other: "Contrast") -> "Contrast":
        return Sum(self.summands() + _as_contrast(other).summands())

    def __radd__(self, other: Any) -> "Contrast":
        """The built-in `sum` starts from zero."""
        return self if other == 0 else _as_contrast(other) + self

    def __sub__(self, other: "Contrast") -> "Contrast":
        return self + -_as_contrast(other)

    def __mul__(self, factor: float) -> "Contrast":
        scaled = tuple((weight * _number(factor), part) for weight, part in self.summands())
        return Sum(tuple((_number(weight), part) for weight, part in scaled))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Contrast":
        if _number(divisor) == 0:
            raise PbframeError("A contrast cannot be divided by zero.")
        return self * (1 / divisor)

    def __neg__(self) -> "Contrast":
        return self * -1

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Cond(Contrast):
    """What `cond` returns."""

    settings: Assignments

    def __str__(self) -> str:
        return f"cond({_keywords(self.settings, '')})"


@dataclass(frozen=True, repr=False)
class Versus(Contrast):
    """What `versus` returns."""

    variable: str
    level: Choice | None  # None stands for every other level
    reference: Choice
    fixed: Assignments

    @property
    def label(self) -> str:
        fixed = "".join(f", {name}={choice_name(choice)}" for name, choice in self.fixed)
        return f"{self.variable}: {choice_name(self.level)} vs {choice_name(self.reference)}{fixed}"

    def summands(self) -> tuple[tuple[float, Contrast], ...]:
        if self.level is None:
            raise PbframeError(f"{self} is several contrasts, so it cannot be added or scaled. Name one level.")
        return super().summands()

    def __str__(self) -> str:
        first = "reference=" if self.level is None else f"{_text(self.level)}, "
        fixed = f", {_keywords(self.fixed, '**')}" if self.fixed else ""
        return f"versus({_text(self.variable)}, {first}{_text(self.reference)}{fixed})"


@dataclass(frozen=True, repr=False)
class Markers(Contrast):
    """What `markers` returns."""

    variable: str
    fixed: Assignments

    def summands(self) -> tuple[tuple[float, Contrast], ...]:
        raise PbframeError(f"{self} is several contrasts, so it cannot be added, scaled or tested jointly. Use versus.")

    def __str__(self) -> str:
        return f"markers({_text(self.variable)}{', ' + _keywords(self.fixed, '**') if self.fixed else ''})"


@dataclass(frozen=True, repr=False)
class Coef(Contrast):
    """What `coef` returns."""

    column: str | tuple[float, ...]

    @property
    def label(self) -> str:
        return self.column if isinstance(self.column, str) else str(self)

    def __str__(self) -> str:
        return f"coef({_text(self.column)})"


@dataclass(frozen=True, repr=False)
class Sum(Contrast):
    """A weighted sum of single contrasts."""

    parts: tuple[tuple[float, Contrast], ...]

    def summands(self) -> tuple[tuple[float, Contrast], ...]:
        return self.parts

    def __str__(self) -> str:
        pieces = []
        for weight, part in self.parts:
            factor = "" if abs(weight) == 1 and len(self.parts) > 1 else f"{abs(weight)!r} * "
            pieces.append(f"{'-' if weight < 0 else '+'} {factor}{part}")
        return " ".join(pieces).removeprefix("+ ")


class JointTest(Contrast):
    """A test that several contrasts are all zero."""

    def summands(self) -> tuple[tuple[float, Contrast], ...]:
        raise PbframeError(f"{self} is a joint test, so it cannot be added or scaled. Put several tests in a list.")


@dataclass(frozen=True, repr=False)
class WholeTerm(JointTest):
    """What `term` returns."""

    name: str

    @property
    def label(self) -> str:
        return self.name

    def __str__(self) -> str:
        return f"term({_text(self.name)})"


@dataclass(frozen=True, repr=False)
class AnyOf(JointTest):
    """The joint test of a list of contrasts."""

    parts: tuple[Contrast, ...]

    @property
    def label(self) -> str:
        return " or ".join(part.label for part in self.parts)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.parts))}]"


def versus(variable: str, level: Any = None, /, reference: Any = None, **fixed: Any) -> Contrast:
    """Compare two levels of a column: `versus("condition", "stim", "ctrl")` is stim over ctrl.

    Args:
        variable: A column of the formula.
        level: The level on top of the ratio. Without it, each other level is compared with `reference`.
        reference: The level that it is compared with.
        fixed: Values of other variables, where an interaction makes them matter: `sex="F"`. A list is averaged.
    """
    if not isinstance(variable, str) or reference is None or variable in fixed:
        raise PbframeError(
            'versus takes a column, a level and a reference level, as in versus("condition", "stim", "ctrl") '
            'or versus("target", reference="control"). Its keywords fix other columns.'
        )
    return Versus(variable, None if level is None else _choice(level), _choice(reference), _settings(fixed))


def markers(variable: str, /, **fixed: Any) -> Contrast:
    """For each level of a column: is the gene higher there than in every other level? Keywords fix other variables."""
    if not isinstance(variable, str) or variable in fixed:
        raise PbframeError('markers takes a column, as in markers("cell_type"). Its keywords fix other columns.')
    return Markers(variable, _settings(fixed))


def cond(settings: Mapping[str, Any] | None = None, /, **more: Any) -> Contrast:
    """The fitted log mean at some values of the variables. Subtract two for a contrast: `cond(age=60) - cond(age=40)`.

    Args:
        settings: A dict of values, for columns whose names are no Python names.
        more: A value for each variable that does not cancel. A list of levels is averaged with equal weights.
    """
    if not isinstance(settings, Mapping | None):
        raise PbframeError('cond takes keywords or a dict, as in cond(condition="stim") or cond({"cell type": "B"}).')
    return Cond(_settings({**(settings or {}), **more}))


def coef(column: str | Sequence[float]) -> Contrast:
    """A coefficient by its name in `Check.matrix`, as in `coef("age")`; or a list with a weight for each."""
    if isinstance(column, str):
        return Coef(column)
    weights = _choice(column)
    if not isinstance(weights, tuple):
        raise PbframeError('coef takes a column name or a list of weights, as in coef("age") or coef([0, 1]).')
    return Coef(tuple(_number(weight) for weight in weights))


def term(name: str) -> Contrast:
    """Test all the coefficients of one term together: `term("dose")` asks whether any two doses differ."""
    if not isinstance(name, str):
        raise PbframeError('term takes a term of the formula as text, as in term("strain:minute").')
    return WholeTerm(name)


def any_of(parts: Sequence[Any]) -> Contrast:
    if not parts:
        raise PbframeError("The list of contrasts is empty. Give at least one.")
    return AnyOf(tuple(_as_contrast(part) for part in parts))


def levels_of(choice: Choice) -> tuple[Level, ...]:
    return choice if isinstance(choice, tuple) else (choice,)


def choice_name(choice: Choice | None) -> str:
    if choice is None:
        return "each"
    return f"mean({', '.join(map(str, choice))})" if isinstance(choice, tuple) else str(choice)


def _as_contrast(value: Any) -> Contrast:
    if not isinstance(value, Contrast):
        raise PbframeError(f"{value!r} is no contrast. Make one with versus, cond, coef or term.")
    return value


def _number(value: Any) -> float:
    if not isinstance(value, Real) or not -LARGEST_NUMBER < cast(float, value) < LARGEST_NUMBER:
        raise PbframeError(f"A contrast's weights must be finite numbers, not {value!r}.")
    return float(value)


def _settings(settings: Mapping[str, Any]) -> Assignments:
    return tuple((str(name), _choice(value)) for name, value in settings.items())


def _choice(value: Any, nested: bool = False) -> Any:
    # numpy, pandas and polars values
    value = next((getattr(value, name)() for name in ("tolist", "to_list") if hasattr(value, name)), value)
    if isinstance(value, list | tuple | range) and len(value) and not nested:
        return tuple(_choice(item, nested=True) for item in value)
    if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < LARGEST_NUMBER):
        return value
    raise PbframeError(f"A level is text, a number or a Boolean, or a list of those; not {value!r}.")


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _keywords(settings: Assignments, before_dict: str) -> str:
    if all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name, _ in settings):
        return ", ".join(f"{name}={_text(choice)}" for name, choice in settings)
    return before_dict + "{" + ", ".join(f"{_text(name)}: {_text(choice)}" for name, choice in settings) + "}"
