"""Turn covariate patterns, which give values to the formula's variables, into weights on the model matrix."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pbframe.design.language.contrasts import Choice, levels_of
from pbframe.design.model_matrix.coding import Categorical, Coder
from pbframe.design.model_matrix.matrix import Encoded, ModelMatrix, TermBlock
from pbframe.errors import PbframeError, unknown
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations

MOST_AVERAGED = 100_000
CANCELLED = 1e-10

Pattern = dict[str, Choice]
WeightedPatterns = list[tuple[float, Pattern]]
LeftOut = tuple[tuple[str, Any], ...]  # the variables of the factors that a pattern does not settle; None if unset


class Point(NamedTuple):
    """One pattern of a contrast, with its weight."""

    weight: float
    pattern: Pattern  # one value for each variable that it sets
    encoded: Encoded  # the factors that those values settle

    def left_out(self, factors: Sequence[Coder]) -> LeftOut:
        unsettled = [coder for coder in factors if coder not in self.encoded]
        return tuple((name, self.pattern.get(name)) for coder in unsettled for name in coder.variables)


class LeftOutError(Exception):
    """The weights depend on a variable that a pattern does not set."""

    def __init__(self, left_out: LeftOut) -> None:
        self.variable = next(name for name, value in left_out if value is None)


class PatternEncoder:
    """Gives covariate patterns the rows that they would have in the model matrix."""

    def __init__(self, matrix: ModelMatrix) -> None:
        self._matrix = matrix

    def rows(self, patterns: Sequence[Mapping[str, Any]]) -> tuple[Ints, Floats]:
        """The absorbed factor's code and the dense columns of each pattern, which sets every variable to one value."""
        encoded = {coder: self._encode(coder, patterns) for coder in self._matrix.coders.values()}
        return self._matrix.rows(encoded, len(patterns))

    def weights(self, patterns: WeightedPatterns) -> Combinations:
        """The weighted sum of the patterns' rows. A variable may be left out only where it cancels, term by term."""
        points = [self._point(weight, {**self._constants, **pattern}) for weight, pattern in _averaged(patterns)]
        codes, by_level = self._on_absorbed(points)
        dense = [self._on_block(block, points) for block in self._matrix.dense_blocks]
        return Combinations(np.array([0, len(codes)]), codes, by_level, np.concatenate([np.empty(0), *dense])[None])

    @cached_property
    def _constants(self) -> Pattern:
        """A variable with one value need not be set."""
        values = self._matrix.values
        return {name: column.item(0) for name, column in values.items() if (column == column[0]).all()}

    def _point(self, weight: float, pattern: Pattern) -> Point:
        settled = [coder for coder in self._matrix.coders.values() if pattern.keys() >= set(coder.variables)]
        return Point(weight, pattern, {coder: self._encode(coder, [pattern]) for coder in settled})

    def _on_absorbed(self, points: list[Point]) -> tuple[Ints, Floats]:
        factors = self._matrix.absorbed
        if factors is None:
            return np.empty(0, dtype=np.int64), np.empty(0)
        sums: dict[tuple[int, LeftOut], float] = defaultdict(float)
        for point in points:
            code = 0
            for coder in factors:
                code = code * len(coder.levels) + (point.encoded[coder].item() if coder in point.encoded else 0)
            sums[code, point.left_out(factors)] += point.weight
        noise = CANCELLED * sum(abs(point.weight) for point in points)
        kept = {}
        for (code, left_out), weight in sums.items():
            if abs(weight) > noise:
                if left_out:
                    raise LeftOutError(left_out)
                kept[code] = weight
        codes = sorted(kept)
        return np.array(codes, dtype=np.int64), np.array([kept[code] for code in codes], dtype=float)

    def _on_block(self, block: TermBlock, points: list[Point]) -> Floats:
        factors, total = [coder for coder, _ in block.parts], np.zeros(block.width)
        alike: dict[LeftOut, list[Floats]] = defaultdict(list)
        for point in points if block.width else ():
            settled = TermBlock(block.term, tuple(part for part in block.parts if part[0] in point.encoded))
            alike[point.left_out(factors)].append(point.weight * settled.columns(point.encoded, 1)[0])
        for left_out, rows in alike.items():
            summed = sum(rows, np.zeros(1))
            remains = np.abs(summed) > CANCELLED * sum(map(np.abs, rows))
            if not left_out:
                total = summed * remains
            elif remains.any():
                raise LeftOutError(left_out)
        return total

    def _encode(self, coder: Coder, patterns: Sequence[Mapping[str, Any]]) -> np.ndarray:
        given = {name: [pattern[name] for pattern in patterns] for name in coder.variables}
        if isinstance(coder, Categorical) and coder.factor.expression.is_column:
            return np.array([coder.place(level) for level in given[coder.variables[0]]], dtype=np.int64)
        encoded = coder.encode({name: self._typed(name, values) for name, values in given.items()})
        if not np.isfinite(encoded).all():
            raise PbframeError(
                f"{coder.factor.name} is not finite at the values asked for. Choose values like the samples' own."
            )
        return encoded

    def _typed(self, name: str, given: list[Any]) -> np.ndarray:
        if self._matrix.values[name].dtype == object:
            known = set(self._matrix.values[name])
            if strange := [level for level in given if level not in known]:
                raise unknown("level", strange[0], sorted(known), name)
            return np.array(given, dtype=object)
        if text := [value for value in given if isinstance(value, str)]:
            raise PbframeError(f"{name} is a number in the formula, but is set to the text {text[0]!r}. Give a number.")
        return np.array(given, dtype=float)


def _averaged(patterns: WeightedPatterns) -> Iterator[tuple[float, Pattern]]:
    choices = [[levels_of(choice) for choice in pattern.values()] for _, pattern in patterns]
    counts = [prod(map(len, levels)) for levels in choices]
    if sum(counts) > MOST_AVERAGED:
        raise PbframeError(
            f"A contrast averages {sum(counts):,} combinations, over the limit of {MOST_AVERAGED:,}. List fewer."
        )
    for (weight, pattern), levels, count in zip(patterns, choices, counts, strict=True):
        for values in product(*levels):
            yield weight / count, dict(zip(pattern, values, strict=True))
