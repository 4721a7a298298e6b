"""Check one stratum's design, and each contrast in it, from metadata alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbframe.design.basis import NEGLIGIBLE, Basis
from pbframe.design.dependency import Explainer
from pbframe.design.formula import quoted
from pbframe.design.groups import Group, Grouper
from pbframe.design.matrix import ModelMatrix
from pbframe.design.projection import Projection, model_of
from pbframe.design.questions import Question
from pbframe.design.units import Units, has_fixed_term
from pbframe.errors import counted, listing
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, Design

ROUNDING_SHARE = 1e-12  # of a contrast's variance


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

    @property
    def fewest_units(self) -> int | None:
        return min((group.units for group in self.groups), default=None)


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
        return self.repeats and not self.is_mixed and has_fixed_term(self.basis, self.units)

    @cached_property
    def within_df(self) -> int:
        """The residual degrees of freedom that are left once every unit has its own mean."""
        return Basis.of(self.units, self.basis.design.dense).residual_df

    @property
    def has_twins(self) -> bool:
        """Whether two samples of one unit have the same row in the model matrix."""
        rows = np.column_stack([self.units, self.matrix.cells[self.rows], self.matrix.dense[self.rows]])
        return len(np.unique(rows, axis=0)) < len(rows)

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
            groups = self._groups(question, None)
            return Verdict(question, "not_estimable", self._why_not_estimable(question, groups), groups=groups)
        groups = self._groups(question, weights)
        between = float(self._onto_units.shares(weights).max()) if self.repeats else 1.0
        if self.is_paired and between > ROUNDING_SHARE:
            return Verdict(question, "not_estimable", self._needs_random_intercept(), groups=groups)
        verdict = Verdict(question, weights=weights, groups=groups, between_units=between > 0.5)
        if fault := self._lack_of_replication(weights, groups):
            return replace(verdict, status="too_few_samples", reason=f"There is no replication{self.where}: {fault}")
        return verdict

    def inflation(self, verdict: Verdict, beside: set[str]) -> float:
        """The contrast's variance, over its variance in a model of its own variables and `beside` alone."""
        kept = frozenset(verdict.question.variables | beside)
        if verdict.weights is None or kept.issuperset(self.matrix.formula.variables):
            return 1.0
        if kept not in self._onto_smaller_models:
            self._onto_smaller_models[kept] = Projection(self.basis, model_of(self.matrix, self.rows, kept))
        return 1 / max(float(self._onto_smaller_models[kept].shares(verdict.weights).min()), 1e-300)

    @cached_property
    def _onto_smaller_models(self) -> dict[frozenset[str], Projection]:
        return {}

    @cached_property
    def _onto_units(self) -> Projection:
        return Projection(self.basis, Design(self.units, np.empty((len(self.rows), 0)), len(self.unit_sizes)))

    @cached_property
    def _grouper(self) -> Grouper:
        return Grouper(self.matrix, self.rows)

    def _groups(self, question: Question, weights: Combinations | None) -> tuple[Group, ...]:
        if question.profiles:
            members = dict(map(self._grouper.of_profile, question.profiles))
        else:
            members = self._grouper.of_variables(question.variables, self._pull(weights, np.arange(len(self.rows))))
        return tuple(
            Group(name, samples, self._count_units(samples[self._informs(weights, samples)]))
            for name, samples in members.items()
        )

    def _pull(self, weights: Combinations | None, samples: Ints) -> Floats:
        """Each sample's weight in the estimate; in a joint test its largest, and without an estimate, one."""
        if weights is None:
            return np.ones(len(samples))
        directions = self.basis.unit_directions(weights, samples)
        return directions[:, 0] if weights.size == 1 else np.abs(directions).max(axis=1)

    def _informs(self, weights: Combinations | None, samples: Ints) -> Flags:
        return np.abs(self._pull(weights, samples)) > NEGLIGIBLE

    def _count_units(self, samples: Ints) -> int:
        return len(np.unique(self.units[samples])) if self.repeats else len(samples)

    def _why_not_estimable(self, question: Question, groups: tuple[Group, ...]) -> str:
        if empty := "; ".join(group.name for group in groups if not len(group.samples)):
            return f"There is no sample with {empty}{self.where}. Add such samples, or ask another contrast."
        assert question.raw is not None
        paired_by = self.all_units.name if self.is_paired else None
        return self.explainer.why_not_estimable(question.raw, set(question.variables), paired_by)

    def _needs_random_intercept(self) -> str:
        unit, name = self.all_units.name, quoted(self.all_units.name)
        remedy = f"Write (1 | {name}) in place of {name}" if unit in self.matrix.formula.variables else "Add replicates"
        return (
            f"The contrast compares one {unit} with another{self.where}, but the formula gives each {unit} its own "
            f"mean, so it would be judged against the variation within one. {remedy}, or sum by {unit}."
        )

    @cached_property
    def _fitted_exactly(self) -> Ints:
        return np.flatnonzero(self.basis.leverage > 1 - NEGLIGIBLE)

    def _lack_of_replication(self, weights: Combinations, groups: tuple[Group, ...]) -> str:
        unit, exact = self.all_units.name, self._fitted_exactly
        add_or_remove = "Add biological replicates, or remove terms."
        if few := [group for group in groups if group.units < 2]:
            faults = (f"{'only one' if group.units else 'no'} {unit} informs {group.name}" for group in few)
            return f"{listing(faults, 3)}. Each group needs at least two biological replicates."
        if self.basis.residual_df < 1:
            size = f"{counted(self.basis.rank, 'column')} for {counted(len(self.rows), 'sample')}"
            return f"the model has {size}. {add_or_remove}"
        if len(exact) and len(alone := exact[self._informs(weights, exact)]):
            names = listing(self.matrix.table.labels(self.rows[alone]))
            return f"the contrast rests on {names}, which the model fits exactly. {add_or_remove}"
        if self.is_mixed and min(self.between_df, self.within_df) < 1:
            place = f"between one {unit} and another" if self.between_df < 1 else f"within a {unit}"
            return f"the terms leave no degree of freedom {place}. {add_or_remove}"
        return ""
