"""The groups of samples that a contrast compares in one stratum."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from pbframe.design.language.contrasts import Choice, choice_name, levels_of
from pbframe.design.model_matrix.basis import NEGLIGIBLE, places_by_code
from pbframe.design.model_matrix.coding import Categorical, spelling
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.design.model_matrix.patterns import Pattern
from pbframe.numerics.arrays import Floats, Ints

EVERYONE = "all samples"


Levels = tuple[tuple[str, str], ...]  # each variable that marks a group, and its level there


@dataclass(frozen=True)
class Group:
    """The samples on one side of a contrast."""

    levels: Levels
    samples: Ints  # places in the stratum
    units: int  # how many inform the contrast

    @property
    def name(self) -> str:
        return ", ".join(f"{variable} = {level}" for variable, level in self.levels) or EVERYONE


@dataclass(frozen=True, eq=False)
class GroupFinder:
    """Finds the samples, among these rows of the model matrix, that have given levels."""

    matrix: ModelMatrix
    rows: Ints

    def of_pattern(self, pattern: Pattern) -> tuple[Levels, Ints]:
        """Its levels and samples. A number that takes many values marks no group."""
        found = {
            (name, choice_name(choice)): samples
            for name, choice in pattern.items()
            if (samples := self._samples(name, choice)) is not None
        }
        return tuple(found), reduce(np.intersect1d, found.values()) if found else np.arange(len(self.rows))

    def of_variables(self, variables: frozenset[str], sample_weights: Floats) -> dict[Levels, Ints]:
        """The combinations of these variables' levels that an estimate with these weights draws on."""
        factors = {name: coder for name, coder in self.factors.items() if name in variables}
        if not factors:
            return {(): np.arange(len(self.rows))}
        codes = np.column_stack([self.matrix.encoded[coder][self.rows] for coder in factors.values()])
        combinations, places = np.unique(codes, axis=0, return_inverse=True)
        # A difference of two levels draws on the others only through covariates, so its weights there sum to zero.
        total_weight = np.abs(np.bincount(places, sample_weights))
        if total_weight.max() <= NEGLIGIBLE:  # a slope, whose weights sum to zero everywhere
            total_weight = np.bincount(places, np.abs(sample_weights))
        members, used = places_by_code(places, len(combinations)), np.flatnonzero(total_weight > NEGLIGIBLE)
        return {_levels(factors, combinations[place]): members[place] for place in used}

    def _samples(self, name: str, choice: Choice) -> Ints | None:
        levels = levels_of(choice)
        if coder := self.factors.get(name):
            places = {coder.place(level) for level in levels}
            return np.sort(np.concatenate([self._by_level[name][place] for place in places]))
        if {spelling(level) for level in levels} <= self._indicators.get(name, set()):
            return np.flatnonzero(np.isin(self.matrix.values[name][self.rows], levels))
        return None

    @cached_property
    def factors(self) -> dict[str, Categorical]:
        """The variables that enter the model as plain factors."""
        coders = [coder for coder in self.matrix.coders.values() if coder.factor.expression.is_column]
        return {coder.variables[0]: coder for coder in coders if isinstance(coder, Categorical)}

    @cached_property
    def _by_level(self) -> dict[str, list[Ints]]:
        return {
            name: places_by_code(self.matrix.encoded[coder][self.rows], len(coder.levels))
            for name, coder in self.factors.items()
        }

    @cached_property
    def _indicators(self) -> dict[str, set[str]]:
        """Numbers that take two values, and so mark two groups."""
        others = [name for name in self.matrix.formula.variables if name not in self.factors]
        levels = {name: self.matrix.table.levels(name) for name in others}
        return {name: set(map(spelling, found)) for name, found in levels.items() if len(found) == 2}


def _levels(factors: dict[str, Categorical], codes: Ints) -> Levels:
    return tuple((name, str(coder.levels[code])) for (name, coder), code in zip(factors.items(), codes, strict=True))
