"""Check one stratum's design, and each contrast in it, from metadata alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbframe.design.basis import Basis
from pbframe.design.coding import Categorical, spelling
from pbframe.design.contrasts import choice_name
from pbframe.design.dependency import Explainer
from pbframe.design.formula import quoted, variables_of
from pbframe.design.matrix import ModelMatrix, side_by_side
from pbframe.design.questions import Profile, Question
from pbframe.design.units import Units, has_fixed_term
from pbframe.errors import counted, listing
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, level_sums

NEGLIGIBLE = 1e-8


@dataclass(frozen=True)
class Group:
    name: str
    samples: Ints  # places in the stratum
    units: int  # those that inform the contrast


@dataclass(frozen=True)
class Verdict:
    question: Question
    status: str = "ok"
    reason: str = ""
    weights: Combinations | None = None  # on the stratum's design
    groups: tuple[Group, ...] = ()
    between_units: bool = True

    @property
    def ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True, eq=False)
class Stratum:
    matrix: ModelMatrix
    key: dict[str, Any]
    rows: Ints
    all_units: Units

    @cached_property
    def name(self) -> str:
        return ", ".join(f'{key} = "{value}"' for key, value in self.key.items())

    @property
    def where(self) -> str:
        return f" in {self.name}" if self.key else ""

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.matrix.cells[self.rows], self.matrix.dense[self.rows])

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.matrix, self.rows, self.basis, self.where)

    @cached_property
    def units(self) -> Ints:
        return np.unique(self.all_units.codes[self.rows], return_inverse=True)[1]

    @cached_property
    def unit_sizes(self) -> Ints:
        return np.bincount(self.units)

    @property
    def repeats(self) -> bool:
        return len(self.unit_sizes) < len(self.rows)

    @cached_property
    def is_paired(self) -> bool:
        return self.repeats and has_fixed_term(self.basis, self.units)

    @cached_property
    def within_df(self) -> int:
        """The residual degrees of freedom that are left once every unit has its own mean."""
        return Basis.of(self.units, self.basis.design.dense).residual_df

    @property
    def between_df(self) -> int:
        return self.basis.residual_df - self.within_df

    @property
    def is_mixed(self) -> bool:
        return self.matrix.formula.group is not None and self.repeats

    def judge(self, question: Question) -> Verdict:
        if question.raw is None:
            return Verdict(question, "not_estimable", question.obstacle)
        weights, estimable = self.basis.reduce(question.raw)
        if not estimable.all():
            groups = tuple(self._groups(question, np.ones(len(self.rows))))
            return Verdict(question, "not_estimable", self._why_not_estimable(question, groups), groups=groups)
        directions = self.basis.design.directions(weights)
        directions /= np.linalg.norm(directions, axis=0)
        direction = np.abs(directions).max(axis=1) if question.joint else directions[:, 0]
        groups = tuple(self._groups(question, direction))
        between = 1.0
        if self.repeats:
            by_unit = level_sums(self.units, len(self.unit_sizes), directions)
            between = float((np.square(by_unit) / self.unit_sizes[:, None]).sum(axis=0).max())
        if self.is_paired and between > NEGLIGIBLE**2:
            return Verdict(question, "not_estimable", self._needs_random_intercept(), groups=groups)
        reason = self._lack_of_replication(direction, groups)
        return Verdict(question, "too_few_samples" if reason else "ok", reason, weights, groups, between > 0.5)

    def _why_not_estimable(self, question: Question, groups: tuple[Group, ...]) -> str:
        if empty := [group.name for group in groups if not len(group.samples)]:
            return f"There is no sample with {listing(empty)}{self.where}. Add such samples, or ask another contrast."
        assert question.raw is not None
        reason = self.explainer.why_not_estimable(question.raw, set(question.variables))
        if self.is_paired and self.all_units.name in reason:
            name = quoted(self.all_units.name)
            reason += f" To compare between each {self.all_units.name}, write (1 | {name}) in place of {name}."
        return reason

    def _needs_random_intercept(self) -> str:
        unit, name = self.all_units.name, quoted(self.all_units.name)
        return (
            f"The contrast compares one {unit} with another{self.where}, but {unit} is a fixed term, so it would be "
            f"judged against the variation within a {unit}. Write (1 | {name}) in place of {name}, or sum by {unit}."
        )

    def _lack_of_replication(self, direction: Floats, groups: tuple[Group, ...]) -> str:
        unit, informs = self.all_units.name, np.abs(direction) > NEGLIGIBLE
        alone = np.flatnonzero(informs & (self.basis.leverage > 1 - NEGLIGIBLE))
        if single := [group.name for group in groups if group.units < 2]:
            fault = f"only one {unit} informs {listing(single)}"
        elif self.basis.residual_df < 1:
            fault = f"the model has {counted(self.basis.rank, 'column')} for {counted(len(self.rows), 'sample')}"
        elif len(alone):
            fault = f"the contrast rests on {listing(self.matrix.table.labels(self.rows[alone]))} alone"
        elif self.is_mixed and min(self.between_df, self.within_df) < 1:
            fault = f"the terms leave no degree of freedom {'between' if self.between_df < 1 else 'within'} each {unit}"
        else:
            return ""
        return f"There is no replication{self.where}: {fault}. Add biological replicates, or remove terms."

    def _groups(self, question: Question, direction: Floats) -> Iterator[Group]:
        informs = np.abs(direction) > NEGLIGIBLE
        for name, members in self._memberships(question, direction).items():
            samples = np.flatnonzero(members)
            yield Group(name, samples, len(np.unique(self.units[samples[informs[samples]]])))

    def _memberships(self, question: Question, direction: Floats) -> dict[str, Flags]:
        if question.profiles:
            return dict(self._members(profile) for profile in question.profiles)
        factors = [coder for name, coder in self._factors.items() if name in question.variables]
        if not factors:
            return {"all samples": np.ones(len(self.rows), dtype=bool)}
        codes = np.column_stack([self.matrix.encoded[coder][self.rows] for coder in factors])
        cells, places = np.unique(codes, axis=0, return_inverse=True)
        # A coefficient that is a difference of two levels draws on the others only through the covariates.
        pull = np.abs(np.bincount(places.ravel(), direction))
        involved = (
            pull > NEGLIGIBLE
            if pull.max() > NEGLIGIBLE
            else np.bincount(places.ravel(), np.abs(direction)) > NEGLIGIBLE
        )
        names = (
            ", ".join(
                f"{coder.factor.expression.columns[0]} = {coder.levels[code]}"
                for coder, code in zip(factors, cell, strict=True)
            )
            for cell in cells
        )
        return {name: places.ravel() == place for place, name in enumerate(names) if involved[place]}

    @cached_property
    def _factors(self) -> dict[str, Categorical]:
        """The variables that enter the model as plain factors."""
        coders = [coder for coder in self.matrix.coders.values() if coder.factor.expression.is_column]
        return {coder.factor.expression.columns[0]: coder for coder in coders if isinstance(coder, Categorical)}

    def _members(self, profile: Profile) -> tuple[str, Flags]:
        members, parts = np.ones(len(self.rows), dtype=bool), []
        for name, choice in profile.items():
            levels = choice if isinstance(choice, tuple) else (choice,)
            if coder := self._factors.get(name):
                wanted = np.zeros(len(coder.levels), dtype=bool)
                wanted[[coder.place(level) for level in levels]] = True
                members &= wanted[self.matrix.encoded[coder][self.rows]]
            elif name in self._indicators and {spelling(level) for level in levels} <= self._indicators[name]:
                members &= np.isin(self.matrix.values[name][self.rows], levels)
            else:
                continue
            parts.append(f"{name} = {choice_name(choice)}")
        return ", ".join(parts) or "all samples", members

    @cached_property
    def _indicators(self) -> dict[str, set[str]]:
        """Numbers that take two values, and so mark two groups."""
        others = {
            name: self.matrix.table.levels(name) for name in self.matrix.formula.variables if name not in self._factors
        }
        return {name: set(map(spelling, levels)) for name, levels in others.items() if len(levels) == 2}

    def inflation(self, verdict: Verdict, beside: set[str]) -> float:
        """The contrast's variance, over its variance in a model of its own variables and `beside` alone."""
        kept = frozenset(verdict.question.variables | beside)
        if kept not in self._smaller_models:
            self._smaller_models[kept] = self._model_of(kept)
        if (smaller := self._smaller_models[kept]) is None or verdict.weights is None:
            return 1.0
        directions = self.basis.design.directions(verdict.weights)
        projected = directions - smaller.residuals(directions)
        return float((np.square(directions).sum(axis=0) / np.maximum(np.square(projected).sum(axis=0), 1e-300)).max())

    @cached_property
    def _smaller_models(self) -> dict[frozenset[str], Basis | None]:
        return {}

    def _model_of(self, variables: frozenset[str]) -> Basis | None:
        matrix = self.matrix
        if variables.issuperset(matrix.formula.variables):
            return None
        cells = np.zeros(len(self.rows), dtype=np.int64)
        for coder in matrix.absorbed or ():
            if variables.issuperset(coder.factor.expression.columns):
                cells = cells * len(coder.levels) + matrix.encoded[coder][self.rows]
        blocks = [block for block in matrix.dense_blocks if variables.issuperset(variables_of(block.term))]
        encoded = {coder: values[self.rows] for coder, values in matrix.encoded.items()}
        return Basis.of(cells, side_by_side(blocks, encoded, len(self.rows)))
