"""One stratum's design: its columns, units and random terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbframe.design.groups import GroupFinder
from pbframe.design.language.formula import RandomTerm
from pbframe.design.language.prose import terms_in_words
from pbframe.design.model_matrix.basis import NEGLIGIBLE, Basis, codes_of, is_nested
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.dependency import Explainer
from pbframe.design.model_matrix.effects import Effects
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.design.model_matrix.projection import Projection, model_of
from pbframe.design.random_effects import RandomEffects, why_not_fitted
from pbframe.design.solver_form import SolverForm, second_factor
from pbframe.design.units import Units
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, Design, LevelTerm
from pbframe.numerics.robust.replication import UnitReplication
from pbframe.numerics.sparse.system import SparseDesign

# Shares of a contrast's variance: what counts as none, as nearly none, and as nearly all.
ROUNDING_SHARE, SLIGHT_SHARE, NEARLY_ALL = 1e-12, 0.05, 0.9
TYPICAL_RELIABILITY = 0.75  # of a random effect's estimate


@dataclass(frozen=True, eq=False)
class Stratum:
    """The profiles that are fitted together, such as those of one cell type, and their design."""

    matrix: ModelMatrix  # of all strata
    key: dict[str, Any]  # the value of each `by` column
    rows: Ints  # its profiles' rows in the sample table
    all_units: Units
    extra_columns: Floats  # all profiles x covariates that the formula lacks, since they come from the counts
    min_units: int = 2
    needs_residuals: bool = True

    def extended(self, columns: Floats) -> "Stratum":
        """With more covariates, given as samples x columns. Every contrast is then adjusted for them."""
        extra = np.zeros((self.matrix.size, columns.shape[1]))
        extra[self.rows] = columns
        return replace(self, extra_columns=np.hstack([self.extra_columns, extra]))

    def reduce(self, raw: Combinations) -> tuple[Combinations, Flags]:
        """Weights on the model matrix as weights on this stratum's design, and which of them are estimable."""
        return self.basis.reduce(self.padded(raw))

    def padded(self, raw: Combinations) -> Combinations:
        return raw._replace(dense=np.hstack([raw.dense, np.zeros((raw.size, self.extra_columns.shape[1]))]))

    @cached_property
    def name(self) -> str:
        return ", ".join(f'{key} = "{value}"' for key, value in self.key.items())

    @property
    def terms_in_words(self) -> str:
        """The model that is fitted here: without the random terms that this stratum cannot tell."""
        return terms_in_words(self.matrix.formula, [effects.term for effects in self.random_effects])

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
    def random_terms(self) -> dict[RandomEffects, str]:
        """Each of the formula's, and why it is not fitted here, if it is not."""
        found: dict[RandomEffects, str] = {}
        for term in self.matrix.formula.random_terms:
            effects = RandomEffects.of(term, self.matrix, self.rows)
            for form in (effects, effects.intercept_alone()) if effects.is_saturated else (effects,):
                found[form] = why_not_fitted(form, self.basis, [other for other, why in found.items() if not why])
        return found

    @property
    def random_effects(self) -> list[RandomEffects]:
        return [effects for effects, reason in self.random_terms.items() if not reason]

    @property
    def unfitted_random_terms(self) -> dict[RandomTerm, str]:
        return {effects.term: reason for effects, reason in self.random_terms.items() if reason}

    @property
    def is_mixed(self) -> bool:
        return bool(self.random_effects)

    @cached_property
    def random_parts(self) -> list[RandomEffects]:
        """Those with a covariance of their own, in the solver's order: the finest grouping first."""
        return sorted(
            (part for effects in self.random_effects for part in effects.parts()), key=lambda part: -part.levels
        )

    @cached_property
    def solver(self) -> SolverForm:
        second = second_factor(self.matrix, self.rows, self.basis)
        return SolverForm(self.basis, second, [part.for_solver() for part in self.random_parts])

    @cached_property
    def effects(self) -> Effects:
        return Effects.of(self.matrix, self.rows, self.all_units.name)

    @cached_property
    def residual_design(self) -> Design | SparseDesign:
        """For a look at the residuals before any variance is known: with the finest random term taken as fixed."""
        design = self.basis.design
        for part in self.random_parts[:1]:
            within = Basis.of(part.codes, np.hstack([design.indicators(np.arange(design.levels)), design.dense]))
            if 4 * within.residual_df >= len(self.rows):
                return within.design
        return self.fixed_design

    @property
    def fixed_design(self) -> Design | SparseDesign:
        """The fixed terms alone, in a form that is quick to fit."""
        return self.basis.design if self.is_mixed else self.solver.design

    def has_random_intercept(self, codes: Ints) -> bool:
        """Whether the formula asks for one on this grouping of the samples."""
        return any(
            effects.has_intercept and is_nested(codes, effects.codes) and is_nested(effects.codes, codes)
            for effects in self.random_terms
        )

    def has_own_means(self, codes: Ints) -> bool:
        """Whether the fixed terms give each level of this grouping its own mean."""
        return self.basis.spans(LevelTerm.indicators(codes, int(codes.max()) + 1))

    @cached_property
    def is_paired(self) -> bool:
        """Whether units repeat, and the fixed terms give each its own mean."""
        return self.repeats and self.has_own_means(self.units)

    @property
    def can_be_fitted(self) -> bool:
        return self.basis.residual_df >= 1 or not self.needs_residuals

    def needs_unit_scores(self, weights: Combinations) -> bool:
        """Whether a model that takes a unit's samples as independent could misjudge this contrast.

        Two samples of a unit have one difference, and the residuals measure how it varies between units. With more, or
        with two in the same condition, the residuals mix in variation that has no bearing on the contrast.
        """
        if not self.has_further_samples:
            return False
        between = self.onto_units.shares(weights)
        if self.is_paired:
            return bool(between.max() < ROUNDING_SHARE)
        if between.min() > 1 - SLIGHT_SHARE:
            return False
        # A random term may already let each unit have its own contrast: a slope, or an intercept for each of two sides.
        sample_weights = self.basis.design.sample_weights(weights)
        return not any(
            is_nested(effects.codes, self.units)
            and effects.levels <= 2 * len(self.unit_sizes)
            and (1 - effects.share_of(sample_weights)) < (1 - NEARLY_ALL) * (1 - between.min())
            for effects in self.random_effects
        )

    def replication(self, weights: Combinations) -> UnitReplication:
        return UnitReplication.of(self._with_crossed_terms, self.basis.design.sample_weights(weights), self.units)

    @cached_property
    def _with_crossed_terms(self) -> Design:
        """For leverages. A random term that crosses the units takes most, but not all, of what a fixed one would."""
        design = self.basis.design
        crossed = [effects for effects in self.random_effects if not is_nested(effects.codes, self.units)]
        if not crossed:
            return design
        left = self.basis.residuals(np.hstack([np.eye(effects.levels)[effects.codes] for effects in crossed]))
        columns = Basis.of(np.full(len(left), -1), left[:, np.abs(left).max(axis=0) > NEGLIGIBLE]).design.dense
        return design._replace(dense=np.hstack([design.dense, np.sqrt(TYPICAL_RELIABILITY) * columns]))

    @cached_property
    def has_further_samples(self) -> bool:
        """Whether a unit has more than two samples, or two in the same condition."""
        if self.unit_sizes.max() != 2:
            return bool(self.unit_sizes.max() > 2)
        factors = [codes[self.rows] for coder, codes in self.matrix.encoded.items() if isinstance(coder, Categorical)]
        conditions = codes_of(self.units, *factors)
        if conditions.max() == self.units.max():  # only numbers vary within units
            conditions = codes_of(self.units, *self.matrix.dense[self.rows].T)
        return bool(conditions.max() + 1 < len(self.rows))

    @cached_property
    def onto_units(self) -> Projection:
        return Projection(self.basis, Design(self.units, np.empty((len(self.rows), 0)), len(self.unit_sizes)))

    @cached_property
    def group_finder(self) -> GroupFinder:
        return GroupFinder(self.matrix, self.rows)

    @cached_property
    def fitted_exactly(self) -> Ints:
        """The samples that leave no residual."""
        return np.flatnonzero(self.basis.leverage > 1 - NEGLIGIBLE)

    def onto_smaller_model(self, variables: frozenset[str]) -> Projection:
        """Onto the design with only the terms that these variables make up."""
        key = "smaller model", variables
        if key not in self.memo:
            self.memo[key] = Projection(self.basis, model_of(self.matrix, self.rows, variables).design)
        return self.memo[key]

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """What has been worked out for this stratum and is asked for again, such as its verdicts."""
        return {}
