"""Resolve contrasts against a model matrix: weights that mean the same in every stratum."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from pbframe.design.coding import AbsentLevelError, Categorical, spelling
from pbframe.design.contrasts import AnyOf, Choice, Coef, Cond, Contrast, JointTest, Versus, WholeTerm
from pbframe.design.formula import Term, parse_formula, term_name, variables_of
from pbframe.design.matrix import ModelMatrix
from pbframe.errors import PbframeError, listing, unknown
from pbframe.numerics.arrays import Floats
from pbframe.numerics.layout import Combinations

MOST_AVERAGED = 100_000
CANCELLED = 1e-10

Profile = dict[str, Choice]


@dataclass(frozen=True)
class Question:
    label: str
    raw: Combinations | None  # on cells and raw dense columns: one row, or several for a joint test
    joint: bool = False
    variables: frozenset[str] = frozenset()
    profiles: Sequence[Profile] = field(default_factory=list)  # the groups that it compares, where it names them
    obstacle: str = ""  # why there are no weights


class Resolver:
    def __init__(self, matrix: ModelMatrix) -> None:
        self._matrix = matrix

    def questions(self, contrast: Contrast | Mapping[str, Contrast]) -> list[Question]:
        named = contrast.items() if isinstance(contrast, Mapping) else [("", contrast)]
        questions = []
        for name, given in named:
            for one in (several := self._expand(given)):
                label = name if name and several == [given] else f"{name}: {one.label}" if name else one.label
                try:
                    questions.append(replace(self._resolve(one), label=label))
                except AbsentLevelError as absent:
                    questions.append(Question(label, None, isinstance(one, JointTest), obstacle=str(absent)))
        return questions

    def _expand(self, contrast: Contrast) -> list[Contrast]:
        if not (isinstance(contrast, Versus) and contrast.level is None):
            return [contrast]
        self._check_variables([contrast.variable])
        table = self._matrix.table
        references = {spelling(level) for level in _as_tuple(contrast.reference)}
        levels = table.levels(contrast.variable) + table.lost_levels(contrast.variable)
        if not (others := [level for level in levels if spelling(level) not in references]):
            raise PbframeError(
                f"{contrast.variable} has no level but {listing(levels)}, so there is nothing to compare."
            )
        return [replace(contrast, level=level) for level in others]

    def _resolve(self, contrast: Contrast) -> Question:
        if isinstance(contrast, AnyOf):
            parts = [self._resolve(one) for part in contrast.parts for one in self._expand(part)]
            raw = Combinations.stack([part.raw for part in parts if part.raw is not None])
            variables = frozenset().union(*(part.variables for part in parts))
            return Question("", raw, True, variables, [profile for part in parts for profile in part.profiles])
        if isinstance(contrast, WholeTerm):
            return self._term(contrast.name)
        profiles, columns = self._split(contrast)
        named = self._named(profiles)
        raw = self._at_profiles(profiles, columns, contrast)
        if not (raw.weights.any() or raw.dense.any()):
            raise PbframeError(
                f"{contrast} is zero whatever the data, under this formula. "
                "Compare different levels, or add the interaction that it asks about."
            )
        if columns is not None:
            named |= {name for place in np.flatnonzero(columns) for name in variables_of(self._column_terms[place])}
        return Question("", raw, False, frozenset(named), [] if columns is not None else [p for _, p in profiles])

    def _named(self, profiles: list[tuple[float, Profile]]) -> set[str]:
        named = {name for _, profile in profiles for name in profile}
        self._check_variables(sorted(named))
        return named

    def _check_variables(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._matrix.formula.variables:
                self._matrix.table.column(name)
                raise PbframeError(f"The contrast names {name}, which is no fixed term of the formula. Add it there.")

    def _split(self, contrast: Contrast) -> tuple[list[tuple[float, Profile]], Floats | None]:
        """A contrast's weighted profiles, and its weights on columns of the model matrix."""
        profiles, columns = [], []
        for weight, part in contrast.summands():
            match part:
                case Cond(settings):
                    profiles.append((weight, dict(settings)))
                case Versus(variable, level, reference, fixed) if level is not None:
                    profiles += [
                        (weight, {variable: level, **dict(fixed)}),
                        (-weight, {variable: reference, **dict(fixed)}),
                    ]
                case Coef(column):
                    columns.append(weight * self._column_weights(column))
        return profiles, np.sum(columns, axis=0) if columns else None

    @cached_property
    def _column_terms(self) -> list[Term]:
        return [block.term for block in self._matrix.blocks for _ in range(block.width)]

    def _column_weights(self, column: str | tuple[float, ...]) -> Floats:
        names = self._matrix.names
        if not isinstance(column, str):
            if len(column) != len(names):
                raise PbframeError(f"coef has {len(column)} weights for {len(names)} columns: {listing(names, 20)}.")
            return np.array(column)
        if names.count(column) > 1:
            raise PbframeError(
                f"Several columns of the model matrix are named {column!r}. Give coef a list of weights."
            )
        if column not in names:
            raise unknown("column", column, names, "the model matrix")
        return np.array([float(name == column) for name in names])

    def _term(self, name: str) -> Question:
        terms = [term for term in self._matrix.formula.terms if term]
        wanted = self._find_term(name, terms)
        if higher := [term_name(term) for term in terms if set(wanted) < set(term)]:
            raise PbframeError(
                f"{term_name(wanted)} is part of {listing(higher)}, so its own test would depend on the coding. "
                "Test the interaction, or compare levels with versus at fixed values of the other variable."
            )
        places = [place for place, term in enumerate(self._column_terms) if term == wanted]
        if not places:
            raise PbframeError(f"{term_name(wanted)} has a single level, so there is nothing to test.")
        weights = np.zeros((len(places), len(self._column_terms)))
        weights[np.arange(len(places)), places] = 1
        return Question("", self._matrix.weighted_columns(weights), True, frozenset(variables_of(wanted)))

    @staticmethod
    def _find_term(name: str, terms: list[Term]) -> Term:
        """By its own name, or by its variables alone where only one term has them."""
        if exact := [term for term in terms if term_name(term) == name]:
            return exact[0]
        asked = [term for term in parse_formula(name).terms if term]
        for key in (lambda term: {"".join(f.name.split()) for f in term}, lambda term: set(variables_of(term))):
            if len(asked) == 1 and len(found := [term for term in terms if key(term) == key(asked[0])]) == 1:
                return found[0]
        raise unknown("term", name, map(term_name, terms), "the formula")

    @cached_property
    def _probes(self) -> dict[str, list[Any]]:
        """Low, middle and high values of each variable, at which to see whether it cancels."""
        levels = {name: self._matrix.table.levels(name) for name in self._matrix.formula.variables}
        return {name: [found[0], found[len(found) // 2], found[-1]] for name, found in levels.items()}

    def _at_profiles(
        self, profiles: list[tuple[float, Profile]], columns: Floats | None, contrast: Contrast
    ) -> Combinations:
        free = [name for name in self._probes if any(name not in profile for _, profile in profiles)]
        moves = [(0, None)] + [(base, name) for name in free for base in (0, 1)] + [(1, None)] * bool(free)
        backgrounds = [
            {name: found[2 if name == moved else base] for name, found in self._probes.items()} for base, moved in moves
        ]
        rows = list(_averaged(profiles))
        weights = np.array([weight for weight, _ in rows])
        cells, dense = self.rows([{**background, **profile} for background in backgrounds for _, profile in rows])
        used, places = np.unique(cells, return_inverse=True)
        by_cell = np.zeros((len(moves), len(used)))
        np.add.at(
            by_cell, (np.repeat(np.arange(len(moves)), len(rows)), places), np.tile(weights, len(moves)) * (cells >= 0)
        )
        terms = dense.reshape(len(moves), len(rows), dense.shape[1]) * weights[:, None]
        sums = np.hstack([by_cell, terms.sum(axis=1)])
        noise = CANCELLED * np.append(np.full(len(used), np.abs(weights).sum()), np.abs(terms).sum(axis=1).max(axis=0))
        for (base, name), differs in zip(moves, np.abs(sums - sums[[-base for base, _ in moves]]) > noise, strict=True):
            if name and differs.any():
                raise self._does_not_cancel(contrast, name)
        total = np.where(np.abs(sums[:1]) > noise, sums[:1], 0)
        raw = Combinations.from_matrices(used, total[:, : len(used)], total[:, len(used) :])
        return (
            raw if columns is None else Combinations.stack([raw, self._matrix.weighted_columns(columns[None])]).total()
        )

    def rows(self, profiles: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, Floats]:
        """The cell and dense columns of each profile, which sets every variable to one value."""
        if not profiles:
            return np.zeros(0, dtype=np.int64), self._matrix.dense[:0]
        values = {name: self._typed(name, [profile[name] for profile in profiles]) for name in self._probes}
        cells, dense = self._matrix.rows(self._matrix.encode(values), len(profiles))
        if not np.isfinite(dense).all():
            raise PbframeError(
                "The formula is not finite at the values asked for. Choose values like the samples' own."
            )
        return cells, dense

    def _typed(self, name: str, given: list[Any]) -> np.ndarray:
        factors = [coder for coder in self._matrix.coders.values() if name in coder.factor.expression.columns]
        if all(isinstance(coder, Categorical) and coder.factor.expression.is_column for coder in factors):
            return np.array(given, dtype=object)
        if self._matrix.values[name].dtype == object:
            known = set(self._matrix.values[name])
            if strange := [level for level in given if level not in known]:
                raise unknown("level", strange[0], sorted(known), name)
            return np.array(given, dtype=object)
        if text := [value for value in given if isinstance(value, str)]:
            raise PbframeError(f"{name} is a number in the formula, but is set to the text {text[0]!r}. Give a number.")
        return np.array(given, dtype=float)

    def _does_not_cancel(self, contrast: Contrast, name: str) -> PbframeError:
        levels = self._matrix.table.levels(name)
        average = f"{name}={levels!r}" if len(levels) <= 8 else f"a list of values for {name}"
        return PbframeError(
            f"{contrast} depends on {name}, which it leaves out. "
            f"Fix it, as in {name}={levels[0]!r}, or average over it with {average}."
        )


def _as_tuple(choice: Choice) -> tuple[Any, ...]:
    return choice if isinstance(choice, tuple) else (choice,)


def _averaged(profiles: list[tuple[float, Profile]]) -> Iterator[tuple[float, Profile]]:
    for weight, profile in profiles:
        choices = [_as_tuple(choice) for choice in profile.values()]
        if (count := prod(map(len, choices))) > MOST_AVERAGED:
            raise PbframeError(
                f"A contrast averages over {count:,} profiles; the limit is {MOST_AVERAGED:,}. List fewer."
            )
        yield from ((weight / count, dict(zip(profile, values, strict=True))) for values in product(*choices))
