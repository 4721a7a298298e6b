"""Say why a design is deficient, in the user's own variable names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbframe.design.language.formula import quoted, variables_of
from pbframe.design.model_matrix.basis import ESTIMABLE_TOLERANCE, NEGLIGIBLE, Basis
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.errors import counted, listing
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations

MOST_TERMS_SHOWN = 6
_SPLINES = ("cr", "cs", "cc")


@dataclass(frozen=True)
class Dependency:
    """One column of the model matrix that others make up."""

    variables: list[str]
    evidence: str
    direction: Floats  # the combination of scaled columns that is constant within levels
    numeric: bool  # whether that column is a number, not a level
    spline: bool  # whether it belongs to a spline that can span the intercept

    def fault(self, where: str) -> str:
        if len(self.variables) == 1:
            return f"{self.variables[0]} has a redundant column{where}: {self.evidence}."
        return f"{listing(self.variables[:-1])} and {self.variables[-1]} cannot be separated{where}: {self.evidence}."


@dataclass(frozen=True, eq=False)
class Explainer:
    """Puts the rank deficiency of one stratum into words."""

    matrix: ModelMatrix
    rows: Ints
    basis: Basis
    where: str

    @cached_property
    def _names(self) -> list[str]:
        return [name for block in self.matrix.dense_blocks for name in block.names(treatment_mark="")]

    @cached_property
    def _is_numeric(self) -> list[bool]:
        coders = self.matrix.coders
        return [not all(isinstance(coders[factor], Categorical) for factor in term) for term in self.matrix.dense_terms]

    @cached_property
    def dependencies(self) -> list[Dependency]:
        """Each redundant column in terms of those before it, with factors before numbers. Zero columns are left out."""
        remaining = self.basis.null_space.copy()
        found: list[tuple[int, Floats]] = []
        for column in sorted(range(len(remaining)), key=lambda j: (self._is_numeric[j], j), reverse=True):
            if remaining.size and np.abs(remaining[column]).max() > NEGLIGIBLE:
                pivot = np.abs(remaining[column]).argmax()
                direction = remaining[:, pivot] / remaining[column, pivot]
                remaining = np.delete(remaining - np.outer(direction, remaining[column]), pivot, axis=1)
                found = [(other, vector - direction * vector[column]) for other, vector in found]
                found.append((column, direction))
        return [self._describe(column, vector) for column, vector in reversed(found) if self.basis.scale[column] > 0]

    def _describe(self, column: int, direction: Floats) -> Dependency:
        scale, name = self.basis.scale, self._names[column]
        used = np.flatnonzero((np.abs(direction) > NEGLIGIBLE) & (scale > 0)).tolist()
        others = [other for other in used if other != column]
        by_level = self.basis.means @ direction
        steps = np.flatnonzero(np.abs(by_level - by_level[:1]) > NEGLIGIBLE)  # the levels unlike the first
        absorbed = variables_of(tuple(coder.factor for coder in self.matrix.absorbed or ())) if len(steps) else ()
        if len(steps) > 2 and not others:
            evidence = f"{name} is constant within each {listing(absorbed)}"
        else:
            parts = [(base, "") for base in by_level[:1] if abs(base) > NEGLIGIBLE]
            parts += [(by_level[step] - by_level[0], self._level_name(step)) for step in steps[: MOST_TERMS_SHOWN + 1]]
            parts += [(-direction[other] / scale[other], self._names[other]) for other in others]
            formula = _sum_text([(weight * scale[column], part) for weight, part in parts])
            evidence = f"{name} = {formula} in all {counted(len(self.rows), 'sample')}"
        dense = variables_of(tuple(factor for j in [*others, column] for factor in self.matrix.dense_terms[j]))
        variables = list(dict.fromkeys(absorbed + dense)) or ["the intercept"]
        spline = any(factor.expression.function in _SPLINES for factor in self.matrix.dense_terms[column])
        return Dependency(variables, evidence, direction, self._is_numeric[column], spline)

    def _level_name(self, level: int) -> str:
        codes = self.matrix.factor_codes(self.basis.absorbed_codes[[level]])
        return ":".join(f"{coder.factor.name}[{coder.levels[code[0]]}]" for coder, code in codes.items())

    @cached_property
    def absent_levels(self) -> dict[Categorical, list[int]]:
        """The places of the levels that other strata have and this one lacks."""
        factors = [coder for coder in self.matrix.coders.values() if isinstance(coder, Categorical)]
        sizes = {
            coder: np.bincount(self.matrix.encoded[coder][self.rows], minlength=len(coder.levels)) for coder in factors
        }
        return {coder: np.flatnonzero(size == 0).tolist() for coder, size in sizes.items() if not size.all()}

    def absences(self, variables: set[str] | None = None) -> str:
        return "; ".join(
            f"{coder.factor.name} = {listing(coder.levels[place] for place in places)}"
            for coder, places in self.absent_levels.items()
            if variables is None or variables.intersection(coder.factor.expression.columns)
        )

    def why_not_estimable(self, raw: Combinations, variables: set[str], paired_by: str | None) -> str:
        weights, size, _, _ = self.basis.within_levels(raw)
        for dependency in self.dependencies:
            if not (np.abs(weights @ dependency.direction) > ESTIMABLE_TOLERANCE * size).any():
                continue
            # A lost level makes the others sum to one; its absence is the better explanation.
            if self.absences(variables) and variables.issuperset(dependency.variables):
                break
            if len(dependency.variables) > 1 or not self.absences(set(dependency.variables)):
                return f"{dependency.fault(self.where)} {_remedy(dependency, variables, paired_by)}"
        if absences := self.absences(variables) or self.absences():
            return f"There is no sample with {absences}{self.where}. Add such samples, or ask another contrast."
        return (
            f"The contrast needs values or combinations of {listing(sorted(variables)) or 'its variables'} "
            f"that no sample has{self.where}. Add such samples, or ask another contrast."
        )


def _remedy(dependency: Dependency, variables: set[str], paired_by: str | None) -> str:
    if paired_by in dependency.variables:
        name = quoted(str(paired_by))
        return f"To compare one {paired_by} with another, write (1 | {name}) in place of {name}, or sum by {paired_by}."
    if len(dependency.variables) == 1:
        if dependency.spline:
            return "Give the spline constraints='center', or a lower df."
        return "Give it fewer columns, or add samples."
    nuisance = [name for name in dependency.variables if name not in variables]
    removed = listing(nuisance or dependency.variables[-1:])
    if dependency.numeric and nuisance == dependency.variables[-1:]:
        return f"Add samples whose {removed} values overlap, or remove {removed} for an unadjusted comparison."
    return f"Add samples in which they vary apart, or remove {removed} if the comparison need not be adjusted for it."


def _sum_text(parts: list[tuple[float, str]]) -> str:
    """Each part is a weight and a column's name, which is empty for a constant."""
    pieces = []
    for weight, name in parts[:MOST_TERMS_SHOWN]:
        amount = f"{abs(weight):.4g}"
        text = amount if not name else name if amount == "1" else f"{amount} x {name}"
        pieces.append(f"{'-' if weight < 0 else '+'} {text}")
    if len(parts) > MOST_TERMS_SHOWN:
        pieces.append("+ ...")
    return " ".join(pieces).removeprefix("+ ")
