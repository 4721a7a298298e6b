"""A formula's random terms in one stratum: their levels, their columns, and whether the data can tell them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pbframe.design.language.formula import RandomTerm
from pbframe.design.model_matrix.basis import NEGLIGIBLE, Basis, codes_of, is_nested
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import LevelTerm, level_sums

# Correlated slopes must leave this share of the samples as degrees of freedom, or nothing tells them from dispersion.
LEAST_RESIDUAL_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """One random term in one stratum."""

    term: RandomTerm
    codes: Ints  # each sample's level
    columns: Floats  # samples x those of the term's columns that vary independently here
    names: list[str]  # of the columns

    @classmethod
    def of(cls, term: RandomTerm, matrix: ModelMatrix, rows: Ints) -> "RandomEffects":
        columns, names = matrix.random_columns(term, rows)
        kept: list[int] = []
        for column in np.flatnonzero(columns.any(axis=0)).tolist():
            chosen = columns[:, [*kept, column]]
            if np.linalg.matrix_rank(chosen / np.linalg.norm(chosen, axis=0), tol=NEGLIGIBLE) > len(kept):
                kept.append(column)
        codes = codes_of(*(matrix.values[name][rows] for name in term.groups))
        return cls(term, codes, columns[:, kept], [names[column] for column in kept])

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def whole(self) -> LevelTerm:
        return LevelTerm(self.codes, self.levels, self.columns, random=True)

    @property
    def has_intercept(self) -> bool:
        """Whether its columns can give each level its own mean."""
        ones = np.ones(len(self.codes))
        return bool(self.names) and np.allclose(self.columns @ np.linalg.lstsq(self.columns, ones)[0], ones)

    def parts(self) -> list["RandomEffects"]:
        """Those that have a covariance of their own: under `||`, each column."""
        if self.term.correlated:
            return [self]
        return [replace(self, columns=self.columns[:, [at]], names=[name]) for at, name in enumerate(self.names)]

    @cached_property
    def standardiser(self) -> Floats:
        """T, such that the columns times T are uncorrelated with mean square one. The solver fits those."""
        return np.linalg.inv(np.linalg.qr(self.columns / np.sqrt(len(self.codes)), mode="r"))

    def for_solver(self) -> LevelTerm:
        return self.whole._replace(values=self.columns @ self.standardiser)

    def repeats(self, other: "RandomEffects") -> bool:
        same_levels = is_nested(self.codes, other.codes) and is_nested(other.codes, self.codes)
        return same_levels and set(self.names) <= set(other.names)

    @cached_property
    def is_saturated(self) -> bool:
        """Whether its correlated columns can fit nearly every sample exactly."""
        if len(self.names) < 2 or not self.term.correlated:
            return False
        ranks = np.linalg.matrix_rank(self._products_by_level(self.for_solver().values), tol=1e-10, hermitian=True)
        return bool(ranks.sum() > (1 - LEAST_RESIDUAL_SHARE) * len(self.codes))

    def intercept_alone(self) -> "RandomEffects":
        return RandomEffects(
            RandomTerm(self.term.groups, ((),)), self.codes, np.ones((len(self.codes), 1)), ["Intercept"]
        )

    def _products_by_level(self, columns: Floats) -> Floats:
        products = (columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
        return level_sums(self.codes, self.levels, products).reshape(self.levels, columns.shape[1], -1)

    def share_of(self, sample_weights: Floats) -> float:
        """The least share, over these columns of weights, that each level's own mean and slopes can fit."""
        columns = np.column_stack([np.ones(len(self.codes)), self.columns])
        inverses = np.linalg.pinv(self._products_by_level(columns), rcond=1e-10, hermitian=True)
        sums = (level_sums(self.codes, self.levels, columns * weights[:, None]) for weights in sample_weights.T)
        fitted = [np.einsum("la,lab,lb->", one, inverses, one) for one in sums]
        return float(np.min(fitted / np.square(sample_weights).sum(axis=0)))


def why_not_fitted(effects: RandomEffects, basis: Basis, earlier: Sequence[RandomEffects]) -> str:
    """Empty if the stratum can tell this term's variance from the rest of the model."""
    name = effects.term.name
    if effects.levels == len(effects.codes):
        return f"no {name} has several samples, so the dispersion covers it"
    if not effects.names or basis.spans(effects.whole):
        return f"the fixed terms already give each {name} its own effect"
    if twin := next((other for other in earlier if effects.repeats(other)), None):
        return f"it groups the samples as {twin.term} does, which covers it"
    if effects.is_saturated:
        return f"a {name} has no more samples than effects, so {effects.intercept_alone().term} takes its place"
    return ""
