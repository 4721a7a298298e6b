"""Check one stratum's design, and each contrast in it, from metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbframe.design.basis import NEGLIGIBLE, Basis
from pbframe.design.dependency import Explainer
from pbframe.design.groups import Group, GroupFinder
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.language.formula import quoted
from pbframe.design.matrix import ModelMatrix
from pbframe.design.projection import Projection, model_of
from pbframe.design.units import Units, has_fixed_term
from pbframe.errors import counted, listing
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, Design

ROUNDING_SHARE = 1e-12  # of a contrast's variance


@dataclass(frozen=True)
class Verdict:
    """Whether one stratum can test one hypothesis, and if so with which weights and groups."""

    hypothesis: Hypothesis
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
    """The profiles that are fitted together, such as those of one cell type, and their design."""

    matrix: ModelMatrix  # of all strata
    key: dict[str, Any]  # the value of each `by` column
    rows: Ints  # its profiles' rows in the sample table
    all_units: Units
    extra_columns: Floats  # all profiles x covariates that the formula lacks, since they come from the counts

    def extended(self, columns: Floats) -> "Stratum":
        """With more covariates, given as samples x columns. Every contrast is then adjusted for them."""
        extra = np.zeros((self.matrix.size, columns.shape[1]))
        extra[self.rows] = columns
        return replace(self, extra_columns=np.hstack([self.extra_columns, extra]))

    def reduce(self, raw: Combinations) -> tuple[Combinations, Flags]:
        """Weights on the model matrix as weights on this stratum's design, and which of them are estimable."""
        on_extra_columns = np.zeros((raw.size, self.extra_columns.shape[1]))
        return self.basis.reduce(raw._replace(dense=np.hstack([raw.dense, on_extra_columns])))

    @cached_property
    def name(self) -> str:
        return ", ".join(f'{key} = "{value}"' for key, value in self.key.items())

    @property
    def formula_text(self) -> str:
        """The model that is fitted here: without its random terms, if no unit repeats."""
        formula = self.matrix.formula
        return formula.text if self.is_mixed or not formula.random_terms else formula.fixed_text

    @property
    def where(self) -> str:
        return f" in {self.name}" if self.key else ""

    @cached_property
    def basis(self) -> Basis:
        if not self.extra_columns.size:
            return self._formula_basis
        columns = np.hstack([self.matrix.dense[self.rows], self.extra_columns[self.rows]])
        return Basis.of(self.matrix.absorbed_codes[self.rows], columns)

    @cached_property
    def _formula_basis(self) -> Basis:
        return Basis.of(self.matrix.absorbed_codes[self.rows], self.matrix.dense[self.rows])

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.matrix, self.rows, self._formula_basis, self.where)

    @cached_property
    def units(self) -> Ints:
        """Each sample's unit, numbered from zero within the stratum."""
        return np.unique(self.all_units.codes[self.rows], return_inverse=True)[1]

    @cached_property
    def unit_sizes(self) -> Ints:
        return np.bincount(self.units)

    def unit_label(self, unit: int) -> str:
        return self.all_units.labels[self.all_units.codes[self.rows[self.units == unit][0]]]

    @property
    def repeats(self) -> bool:
        return len(self.unit_sizes) < len(self.rows)

    @cached_property
    def is_paired(self) -> bool:
        """Whether units repeat, and the fixed terms give each its own mean."""
        return self.repeats and not self.is_mixed and has_fixed_term(self.basis, self.units)

    @cached_property
    def within_df(self) -> int:
        """The residual degrees of freedom that are left once every unit has its own mean."""
        return Basis.of(self.units, self.basis.design.dense).residual_df

    @property
    def has_twins(self) -> bool:
        """Whether two samples of one unit have the same row in the model matrix."""
        rows = np.column_stack([self.units, self.matrix.absorbed_codes[self.rows], self.matrix.dense[self.rows]])
        return len(np.unique(rows, axis=0)) < len(rows)

    @property
    def between_df(self) -> int:
        return self.basis.residual_df - self.within_df

    @property
    def is_mixed(self) -> bool:
        return bool(self.matrix.formula.random_terms) and self.repeats

    @property
    def least_df(self) -> int:
        """The fewest degrees of freedom that any of the model's variances is estimated with."""
        return min(self.within_df, self.between_df) if self.is_mixed else self.basis.residual_df

    def judge(self, hypothesis: Hypothesis) -> Verdict:
        if hypothesis not in self._verdicts:
            self._verdicts[hypothesis] = self._judge(hypothesis)
        return self._verdicts[hypothesis]

    def verdicts(self, hypotheses: Sequence[Hypothesis]) -> list[Verdict]:
        return [self.judge(hypothesis) for hypothesis in hypotheses]

    @cached_property
    def _verdicts(self) -> dict[Hypothesis, Verdict]:
        return {}

    def _judge(self, hypothesis: Hypothesis) -> Verdict:
        if hypothesis.raw is None:
            return Verdict(hypothesis, "not_estimable", hypothesis.obstacle)
        weights, estimable = self.reduce(hypothesis.raw)
        if not estimable.all():
            groups = self._groups(hypothesis, None)
            return Verdict(hypothesis, "not_estimable", self._why_not_estimable(hypothesis, groups), groups=groups)
        groups = self._groups(hypothesis, weights)
        between = float(self._onto_units.shares(weights).max()) if self.repeats else 1.0
        if self.is_paired and between > ROUNDING_SHARE:
            return Verdict(hypothesis, "not_estimable", self._needs_random_intercept(), groups=groups)
        verdict = Verdict(hypothesis, weights=weights, groups=groups, between_units=between > 0.5)
        if fault := self._lack_of_replication(weights, groups):
            return replace(verdict, status="too_few_samples", reason=f"There is no replication{self.where}: {fault}")
        return verdict

    def inflation(self, verdict: Verdict, beside: set[str]) -> float:
        """The contrast's variance, over its variance in a model of its own variables and `beside` alone."""
        kept = frozenset(verdict.hypothesis.variables | beside)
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
    def _group_finder(self) -> GroupFinder:
        return GroupFinder(self.matrix, self.rows)

    def _groups(self, hypothesis: Hypothesis, weights: Combinations | None) -> tuple[Group, ...]:
        if hypothesis.patterns:
            members = dict(map(self._group_finder.of_pattern, hypothesis.patterns))
        else:
            members = self._group_finder.of_variables(
                hypothesis.variables, self._sample_weights(weights, np.arange(len(self.rows)))
            )
        return tuple(
            Group(levels, samples, self._count_units(samples[self._informs(weights, samples)]))
            for levels, samples in members.items()
        )

    def _sample_weights(self, weights: Combinations | None, samples: Ints) -> Floats:
        """Each sample's weight in the estimate; in a joint test its largest, and without an estimate, one."""
        if weights is None:
            return np.ones(len(samples))
        directions = self.basis.scaled_sample_weights(weights, samples)
        return directions[:, 0] if weights.size == 1 else np.abs(directions).max(axis=1)

    def _informs(self, weights: Combinations | None, samples: Ints) -> Flags:
        return np.abs(self._sample_weights(weights, samples)) > NEGLIGIBLE

    def _count_units(self, samples: Ints) -> int:
        return len(np.unique(self.units[samples])) if self.repeats else len(samples)

    def _why_not_estimable(self, hypothesis: Hypothesis, groups: tuple[Group, ...]) -> str:
        if empty := "; ".join(group.name for group in groups if not len(group.samples)):
            return f"There is no sample with {empty}{self.where}. Add such samples, or ask another contrast."
        assert hypothesis.raw is not None
        paired_by = self.all_units.name if self.is_paired else None
        return self.explainer.why_not_estimable(hypothesis.raw, set(hypothesis.variables), paired_by)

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


def stacked_weights(verdicts: Sequence[Verdict]) -> tuple[Combinations, dict[Hypothesis, slice]]:
    """The weights of testable contrasts as one set of combinations, and the rows of it that each has."""
    parts, rows, start = [], {}, 0
    for verdict in verdicts:
        assert verdict.weights is not None
        parts.append(verdict.weights)
        rows[verdict.hypothesis] = slice(start, start + verdict.weights.size)
        start += verdict.weights.size
    return Combinations.stack(parts), rows
