"""The groups of samples that a contrast compares in one stratum."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from pbframe.design.basis import NEGLIGIBLE, places_by_code
from pbframe.design.coding import Categorical, spelling
from pbframe.design.contrasts import Choice, choice_name, levels_of
from pbframe.design.matrix import ModelMatrix
from pbframe.design.profiles import Profile
from pbframe.numerics.arrays import Floats, Ints

EVERYONE = "all samples"


@dataclass(frozen=True)
class Group:
    name: str
    samples: Ints  # places in the stratum
    units: int  # those that inform the contrast


@dataclass(frozen=True, eq=False)
class Grouper:
    matrix: ModelMatrix
    rows: Ints

    def of_profile(self, profile: Profile) -> tuple[str, Ints]:
        """Its name and samples. A number that takes many values marks no group."""
        found = {
            f"{name} = {choice_name(choice)}": samples
            for name, choice in profile.items()
            if (samples := self._samples(name, choice)) is not None
        }
        if not found:
            return EVERYONE, np.arange(len(self.rows))
        return ", ".join(found), reduce(np.intersect1d, found.values())

    def of_variables(self, variables: frozenset[str], direction: Floats) -> dict[str, Ints]:
        """The combinations of these variables' levels that a contrast on columns draws on."""
        factors = {name: coder for name, coder in self._factors.items() if name in variables}
        if not factors:
            return {EVERYONE: np.arange(len(self.rows))}
        codes = np.column_stack([self.matrix.encoded[coder][self.rows] for coder in factors.values()])
        cells, places = np.unique(codes, axis=0, return_inverse=True)
        # A difference of two levels draws on the others only through covariates, so its weights there sum to zero.
        pull = np.abs(np.bincount(places, direction))
        if pull.max() <= NEGLIGIBLE:  # a slope, whose weights sum to zero everywhere
            pull = np.bincount(places, np.abs(direction))
        members = places_by_code(places, len(cells))
        return {_cell_name(factors, cells[place]): members[place] for place in np.flatnonzero(pull > NEGLIGIBLE)}

    def _samples(self, name: str, choice: Choice) -> Ints | None:
        levels = levels_of(choice)
        if coder := self._factors.get(name):
            places = {coder.place(level) for level in levels}
            return np.sort(np.concatenate([self._by_level[name][place] for place in places]))
        if {spelling(level) for level in levels} <= self._indicators.get(name, set()):
            return np.flatnonzero(np.isin(self.matrix.values[name][self.rows], levels))
        return None

    @cached_property
    def _factors(self) -> dict[str, Categorical]:
        """The variables that enter the model as plain factors."""
        coders = [coder for coder in self.matrix.coders.values() if coder.factor.expression.is_column]
        return {coder.variables[0]: coder for coder in coders if isinstance(coder, Categorical)}

    @cached_property
    def _by_level(self) -> dict[str, list[Ints]]:
        return {
            name: places_by_code(self.matrix.encoded[coder][self.rows], len(coder.levels))
            for name, coder in self._factors.items()
        }

    @cached_property
    def _indicators(self) -> dict[str, set[str]]:
        """Numbers that take two values, and so mark two groups."""
        others = [name for name in self.matrix.formula.variables if name not in self._factors]
        levels = {name: self.matrix.table.levels(name) for name in others}
        return {name: set(map(spelling, found)) for name, found in levels.items() if len(found) == 2}


def _cell_name(factors: dict[str, Categorical], codes: Ints) -> str:
    pairs = zip(factors.items(), codes, strict=True)
    return ", ".join(f"{name} = {coder.levels[code]}" for (name, coder), code in pairs)
