"""A mixed model's variances as independent mean squares, which can be moderated and have degrees of freedom.

In a balanced design these are ANOVA's: the variance within donors, and that of a donor's mean. In any design, they
are the sums of variances that make the expected information diagonal, each holding one variance and parts of the finer.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.layout import Combinations, LevelTerm
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.sparse.system import SparseDesign

_COLUMNS_AT_ONCE = 64


class MeanSquares(NamedTuple):
    """The components are α plus counting noise, and then the variance of each column of each random term."""

    loadings: Floats  # mean squares x components: lower triangular, with ones on the diagonal
    df: Floats

    @classmethod
    def of(cls, design: SparseDesign, weights: Floats, precision: Floats, components: Floats) -> "MeanSquares":
        """At one typical gene: its samples' weights, and its variances both as a precision and as components."""
        information = _expected_information(design, weights, precision)
        scale, loadings, pivots = np.diag(information).copy(), np.eye(len(information)), np.zeros(len(information))
        for k in reversed(range(len(information))):
            if information[k, k] > 1e-8 * scale[k]:  # otherwise the coarser components already account for it
                pivots[k], row = information[k, k], information[k] / information[k, k]
                loadings[k, :k] = np.maximum(row[:k], 0)
                information = information - pivots[k] * np.outer(row, row)
        return cls(loadings, 2 * np.square(loadings @ components) * pivots)

    def slopes(self, in_components: Floats) -> Floats:
        """Derivatives in the components, as derivatives in the mean squares. Both are rows x genes."""
        return np.linalg.inv(self.loadings).T @ in_components


def _component_sums(design: SparseDesign, by_sample: Floats) -> Floats:
    """components x genes: ‖Zᵀv‖² for the samples themselves, and for each column Z of each random term."""
    by_level = design.transposed(by_sample)
    return np.vstack(
        [dot(by_sample, by_sample), *(np.square(part.effects(by_level)).sum(axis=0) for part in design.random_parts)]
    )


def _expected_information(design: SparseDesign, weights: Floats, precision: Floats) -> Floats:
    """½ ‖Zₖᵀ P Zₗ‖² for each pair of components, where P is the restricted likelihood's projection."""
    samples = len(weights)
    projector = Projector(
        design, *(np.repeat(part[:, None], _COLUMNS_AT_ONCE, axis=1) for part in (weights, precision))
    )
    terms = [LevelTerm.indicators(np.arange(samples), samples), *(part.term for part in design.random_parts)]
    rows = []
    for term in terms:
        for values in term.values.T:
            total = np.zeros(1)
            for start in range(0, term.levels, _COLUMNS_AT_ONCE):
                columns = (term.codes[:, None] == start + np.arange(_COLUMNS_AT_ONCE)) * values[:, None]
                projected = projector.weights * (columns - design.fitted(projector.coefficients(columns)))
                total = total + _component_sums(design, projected).sum(axis=1)
            rows.append(total / 2)
    return np.array(rows)


def variance_slopes(combinations: Combinations, models: GeneModels) -> Floats:
    """combinations x components x genes: the derivative of each estimate's variance in each component."""
    design, projector = models.design, models.projector(models.log_mean())
    assert isinstance(design, SparseDesign)
    sample_weights = (
        projector.weights * design.fitted(projector.inverse_times(combinations, row))
        for row in range(combinations.size)
    )
    return np.array([_component_sums(design, weights) for weights in sample_weights])
