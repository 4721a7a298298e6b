"""Turn one factor of a formula into columns, with levels and transforms learnt once from all samples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbframe.design.language import formulaic_bridge as bridge
from pbframe.design.language.expressions import State, Values
from pbframe.design.language.formula import Factor
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError, listing, unknown
from pbframe.numerics.arrays import Floats, Ints

MOST_CODED_LEVELS = 2_000  # codings other than treatment are dense


class AbsentLevelError(PbframeError):
    """A level that is known, but that no sample has."""


@dataclass(frozen=True, eq=False)
class _Learnt:
    """A factor of the formula, with what its transforms learnt from the samples."""

    factor: Factor
    state: State

    @property
    def variables(self) -> tuple[str, ...]:
        return self.factor.expression.columns


@dataclass(frozen=True, eq=False)
class Numeric(_Learnt):
    """Codes a number as one column, or a spline or polynomial as several."""

    suffixes: list[str]

    def width(self, reduced: bool) -> int:
        return max(len(self.suffixes), 1)

    def names(self, reduced: bool, treatment_mark: str) -> list[str]:
        return [f"{self.factor.name}[{suffix}]" for suffix in self.suffixes] or [self.factor.name]

    def encode(self, values: Values) -> Floats:
        numbers = self.factor.expression.evaluate(values, self.state)[0].astype(float)
        return numbers.reshape(len(numbers), -1)

    def columns(self, encoded: Floats, reduced: bool) -> Floats:
        return encoded


@dataclass(frozen=True, eq=False)
class Categorical(_Learnt):
    """Codes levels as columns. A `reduced` coding has one column fewer, since another term spans their sum."""

    levels: list[Any]
    absent: list[Any]  # levels that only profiles with too few cells had
    is_ordered: bool = True  # False where the levels are only in the order of the alphabet

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {spelling(level): place for place, level in enumerate(self.levels)}

    @cached_property
    def _absent(self) -> set[str]:
        return set(map(spelling, self.absent))

    def is_absent(self, level: Any) -> bool:
        return spelling(level) in self._absent

    def place(self, level: Any) -> int:
        if (found := self._places.get(spelling(level))) is not None:
            return found
        column = listing(self.variables)
        if self.is_absent(level):
            raise AbsentLevelError(
                f"No sample with {column} = {level} has enough cells. Lower min_cells, or name another level."
            )
        raise unknown("level", level, self.levels, column)

    @cached_property
    def reference(self) -> int:
        if self.factor.reference is not None:
            return self.place(self.factor.reference)
        return len(self.levels) - 1 if self.factor.coding == "sas" else 0

    @cached_property
    def _coding(self) -> tuple[Floats, list[str]] | None:
        if self.factor.coding not in bridge.CODINGS or len(self.levels) < 2:
            return None
        if len(self.levels) > MOST_CODED_LEVELS:
            raise PbframeError(
                f"{self.factor.name} is over the limit of {MOST_CODED_LEVELS:,} levels. Use the default coding."
            )
        try:
            with np.errstate(all="ignore"):
                matrix, names = bridge.coding(
                    self.factor.coding, list(map(str, self.levels)), dict(self.factor.coding_arguments)
                )
                if np.linalg.matrix_rank(np.column_stack([np.ones(len(self.levels)), matrix])) <= len(names):
                    raise ValueError("its columns are not independent of each other and of the mean")
        except (ValueError, TypeError, IndexError) as error:
            raise PbframeError(
                f"Cannot code {self.factor.name}: {str(error).rstrip('.')}. "
                f"It needs one row or score for each of: {listing(self.levels, 20)}."
            ) from error
        return matrix, names

    @property
    def lacks_order(self) -> bool:
        """Whether the meaning of its columns rests on an order that nobody gave."""
        return not self.is_ordered and self.factor.coding in ("poly", "helmert", "diff")

    def order_fault(self) -> str:
        return (
            f"The columns of {self.factor.name} depend on the order of the levels, and only the alphabet gives one: "
            f"{listing(self.levels, 12)}. Add levels=[...] to C(), or make the column an Enum or an ordered "
            "categorical."
        )

    def width(self, reduced: bool) -> int:
        return len(self._coding[1]) if reduced and self._coding else len(self.levels) - reduced

    def column_of(self, reduced: bool) -> Ints | None:
        """The column that marks each level, or -1 for the reference. None for a coding of other than indicators."""
        if reduced and self._coding:
            return None
        places = np.full(len(self.levels), -1)
        places[self._kept(reduced)] = np.arange(self.width(reduced))
        return places

    def names(self, reduced: bool, treatment_mark: str) -> list[str]:
        if reduced and self._coding:
            return [f"{self.factor.name}[{suffix}]" for suffix in self._coding[1]]
        mark = treatment_mark if reduced else ""
        return [f"{self.factor.name}[{mark}{self.levels[place]}]" for place in self._kept(reduced)]

    def encode(self, values: Values) -> Ints:
        found = self.factor.expression.evaluate(values, self.state)[0].tolist()
        places = {level: self.place(level) for level in set(found)}
        return np.array([places[level] for level in found], dtype=np.int64)

    def columns(self, encoded: Ints, reduced: bool) -> Floats:
        if reduced and self._coding:
            return self._coding[0][encoded]
        return (encoded[:, None] == self._kept(reduced)).astype(float)

    def _kept(self, reduced: bool) -> Ints:
        return np.delete(np.arange(len(self.levels)), [self.reference] if reduced else [])


Coder = Numeric | Categorical


def spelling(level: Any) -> str:
    """One key for 15, 15.0 and "15", since a spec may name a level either way."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def learn(factor: Factor, table: SampleTable, values: Values, is_id: bool) -> Coder:
    state: State = {}
    found, suffixes = factor.expression.evaluate(values, state)
    if found.dtype.kind == "f":
        faulty = ~np.isfinite(found.reshape(len(found), -1)).all(axis=1)
        table.refuse(faulty, f"{factor.name} is not finite", "Change the term, or filter those samples out.")
    if not (factor.categorical or is_id or found.dtype.kind in "Ob"):
        return Numeric(factor, state, suffixes)
    if suffixes:
        raise PbframeError(f"{factor.name} makes a factor of several columns. Remove the C().")
    if factor.expression.is_column:
        levels, absent = table.levels(factor.expression.columns[0]), table.lost_levels(factor.expression.columns[0])
    else:
        levels, absent = np.unique(found).tolist(), []
    is_text = found.dtype.kind == "O" and factor.levels is None
    coder = Categorical(factor, state, levels, absent, not is_text or table.has_order(factor.expression.columns[0]))
    if factor.reference is not None:
        coder.place(factor.reference)  # refuses a misspelt one, even where no column is ever built
    return coder if factor.levels is None else _reordered(coder, factor.levels)


def _reordered(coder: Categorical, listed: tuple[Any, ...]) -> Categorical:
    order = dict.fromkeys(coder.place(level) for level in listed if not coder.is_absent(level))
    if left_out := [level for place, level in enumerate(coder.levels) if place not in order]:
        raise PbframeError(
            f"{coder.factor.name} leaves out {listing(left_out)}. List every level, or filter those samples out."
        )
    return replace(coder, levels=[coder.levels[place] for place in order])
