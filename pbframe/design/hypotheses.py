"""Resolve contrasts against a model matrix: weights that mean the same in every stratum."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from pbframe.design.language.contrasts import (
    AnyOf,
    Coef,
    Cond,
    Contrast,
    JointTest,
    Markers,
    Versus,
    WholeTerm,
    levels_of,
)
from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.coding import AbsentLevelError, spelling
from pbframe.design.model_matrix.coefficients import weighted_columns
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.design.model_matrix.patterns import LeftOutError, Pattern, PatternEncoder, WeightedPatterns
from pbframe.design.model_matrix.term_columns import column_weights, find_term, term_weights
from pbframe.errors import PbframeError, listing
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations

MOST_LEVELS_SHOWN, MOST_MARKED_LEVELS = 8, 100


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A contrast as weights on the model matrix. Its label is its key in every table."""

    label: str
    raw: Combinations | None  # on absorbed levels and raw dense columns: one row, or several for a joint test
    joint: bool = False
    variables: frozenset[str] = frozenset()  # those that it sets or tests
    patterns: Sequence[Pattern] = ()  # the groups that it compares, where it names them
    obstacle: str = ""  # why there are no weights
    rivals: Sequence[tuple[int, "Hypothesis"]] = ()  # of a marker: each difference that must be positive, and its sign


class ContrastResolver:
    """Turns contrasts, as the user states them, into hypotheses."""

    def __init__(self, matrix: ModelMatrix) -> None:
        self._matrix, self._encoder = matrix, PatternEncoder(matrix)

    def hypotheses(self, contrast: Contrast | Mapping[str, Contrast]) -> list[Hypothesis]:
        found: list[Hypothesis] = []
        for name, given in contrast.items() if isinstance(contrast, Mapping) else [("", contrast)]:
            prefix = f"{name}: " if name else ""
            if isinstance(given, Markers):
                found += self._markers(given, prefix)
            else:
                found += [
                    self._hypothesis(one, name if name and one is given else prefix + one.label)
                    for one in self._expand(given)
                ]
        if repeated := [label for label, times in Counter(one.label for one in found).items() if times > 1]:
            raise PbframeError(f"Several contrasts would be labelled {repeated[0]!r}. Give one another name.")
        return found

    def rows(self, patterns: Sequence[Mapping[str, Any]]) -> tuple[Ints, Floats]:
        """The absorbed factor's code and the dense columns of each pattern, which sets every variable to one value."""
        return self._encoder.rows(patterns)

    def _hypothesis(self, contrast: Contrast, label: str) -> Hypothesis:
        try:
            return self._resolve(contrast, label)
        except AbsentLevelError as absent:
            return Hypothesis(label, None, isinstance(contrast, JointTest), obstacle=str(absent))

    def _markers(self, contrast: Markers, prefix: str) -> Iterator[Hypothesis]:
        """One for each level. Two levels share one hypothesis of their difference, so that only one can lead."""
        name, table = contrast.variable, self._matrix.table
        self._check_variable(name)
        if not 1 < len(levels := table.levels(name)) <= MOST_MARKED_LEVELS:
            raise PbframeError(f"markers compares 2 to {MOST_MARKED_LEVELS} levels, and {name} has {len(levels):,}.")
        differences = {pair: Versus(name, *pair, contrast.fixed) for pair in combinations(levels, 2)}
        pairs = {pair: self._hypothesis(one, prefix + one.label) for pair, one in differences.items()}
        for level in [*levels, *table.lost_levels(name)]:
            label = prefix + Versus(name, level, "every other", contrast.fixed).label
            rivals = [(1 if pair[0] == level else -1, one) for pair, one in pairs.items() if level in pair]
            obstacle = f"No sample with {name} = {level} has enough cells. Lower min_cells."
            patterns = [{name: one} for one in (level, *(other for other in levels if other != level))]
            yield Hypothesis(label, None, False, frozenset([name]), patterns, obstacle, rivals)

    def _expand(self, contrast: Contrast) -> list[Contrast]:
        """`versus` without a level stands for one contrast for each level, lost ones too."""
        if not (isinstance(contrast, Versus) and contrast.level is None):
            return [contrast]
        name, table = contrast.variable, self._matrix.table
        self._check_variable(name)
        references = {spelling(level) for level in levels_of(contrast.reference)}
        levels = table.levels(name) + table.lost_levels(name)
        if not (others := [level for level in levels if spelling(level) not in references]):
            raise PbframeError(f"{name} has no level but {listing(levels)}. Add samples to compare it with.")
        return [replace(contrast, level=level) for level in others]

    def _check_variable(self, name: str) -> None:
        if name not in self._matrix.formula.variables:
            self._matrix.table.column(name)
            raise PbframeError(f"The contrast names {name}, which is no fixed term of the formula. Add it there.")

    def _resolve(self, contrast: Contrast, label: str) -> Hypothesis:
        if isinstance(contrast, AnyOf):
            parts = [self._resolve(one, label) for part in contrast.parts for one in self._expand(part)]
            raw = Combinations.stack([part.raw for part in parts if part.raw is not None])
            variables = frozenset().union(*(part.variables for part in parts))
            return Hypothesis(label, raw, True, variables, [pattern for part in parts for pattern in part.patterns])
        if isinstance(contrast, WholeTerm):
            term = find_term(self._matrix.formula, contrast.name)
            raw = weighted_columns(self._matrix, term_weights(self._matrix, term))
            return Hypothesis(label, raw, True, frozenset(variables_of(term)))
        return self._single(contrast, label)

    def _single(self, contrast: Contrast, label: str) -> Hypothesis:
        patterns, columns = self._split(contrast)
        raw = self._at_patterns(patterns, contrast)
        groups = [pattern for _, pattern in self._without_idle_settings(patterns)]
        variables = {name for pattern in groups for name in pattern}
        if columns is not None:
            raw = Combinations.stack([raw, weighted_columns(self._matrix, columns[None])]).total()
            variables.update(*(variables_of(self._matrix.column_terms[place]) for place in np.flatnonzero(columns)))
        if not (raw.weights.any() or raw.dense.any()):
            raise PbframeError(
                f"{contrast} is zero whatever the data, under this formula. "
                "Compare different levels, or add the interaction that it asks about."
            )
        return Hypothesis(label, raw, False, frozenset(variables), groups if columns is None else ())

    def _split(self, contrast: Contrast) -> tuple[WeightedPatterns, Floats | None]:
        """A contrast's weighted patterns, and its weights on columns of the model matrix."""
        patterns, columns = [], []
        for weight, part in contrast.summands():
            match part:
                case Cond(settings):
                    patterns.append((weight, dict(settings)))
                case Versus(variable, level, reference, fixed) if level is not None:
                    patterns.append((weight, {variable: level, **dict(fixed)}))
                    patterns.append((-weight, {variable: reference, **dict(fixed)}))
                case Coef(column):
                    columns.append(weight * column_weights(self._matrix, column))
        return patterns, np.sum(columns, axis=0) if columns else None

    def _at_patterns(self, patterns: WeightedPatterns, contrast: Contrast) -> Combinations:
        for name in dict.fromkeys(name for _, pattern in patterns for name in pattern):
            self._check_variable(name)
        try:
            return self._encoder.weights(patterns)
        except LeftOutError as left_out:
            raise self._does_not_cancel(contrast, left_out.variable) from None

    def _without_idle_settings(self, patterns: WeightedPatterns) -> WeightedPatterns:
        """Setting sex="F" on both sides of an additive model changes nothing, so the groups are not only women."""
        for name, choice in patterns[0][1].items() if patterns else ():
            if any(pattern.get(name) != choice for _, pattern in patterns):
                continue
            shorter = [(weight, {k: v for k, v in pattern.items() if k != name}) for weight, pattern in patterns]
            try:
                self._encoder.weights(shorter)
            except LeftOutError:
                continue
            patterns = shorter
        return patterns

    def _does_not_cancel(self, contrast: Contrast, name: str) -> PbframeError:
        levels = self._matrix.table.levels(name)
        average = f"{name}={levels!r}" if len(levels) <= MOST_LEVELS_SHOWN else f"a list of values for {name}"
        return PbframeError(
            f"{contrast} depends on {name}, which it leaves out. "
            f"Fix it, as in {name}={levels[0]!r}, or average over it with {average}."
        )
