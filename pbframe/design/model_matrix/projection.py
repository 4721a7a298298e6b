"""How much of a contrast lies in a smaller model: between units, or without its covariates."""

import numpy as np

from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.basis import Basis
from pbframe.design.model_matrix.matrix import ModelMatrix, side_by_side
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations, Design, level_sums


class Projection:
    """From one design onto another of the same samples. A contrast visits only the samples of its own levels."""

    def __init__(self, basis: Basis, onto: Design) -> None:
        self._basis, self._onto, self._lengths = basis, onto, np.sqrt(onto.sizes)
        dense = basis.design.dense
        on_levels = level_sums(onto.codes, onto.levels, dense) / self._lengths[:, None]
        self._from_dense = np.hstack([on_levels.T, dense.T @ onto.dense])

    def shares(self, weights: Combinations) -> Floats:
        """For each combination, the share of its variance that the other design spans."""
        coordinates = weights.dense @ self._from_dense
        for owner, level, weight in zip(weights.owners, weights.levels, weights.weights, strict=True):
            samples = self._basis.members[level]
            coordinates[owner] += weight / len(samples) * self._of_indicator(samples)
        return np.square(coordinates).sum(axis=1) / self._basis.variances(weights)

    def _of_indicator(self, samples: Ints) -> Floats:
        part = self._onto.of(samples)
        return np.concatenate([part.sizes / self._lengths, part.dense.sum(axis=0)])


def model_of(matrix: ModelMatrix, rows: Ints, variables: frozenset[str]) -> Basis:
    """The design with only the terms that these variables make up."""
    encoded = {coder: values[rows] for coder, values in matrix.encoded.items()}
    codes = np.full(len(rows), -1 if matrix.absorbed is None else 0)
    for coder in matrix.absorbed or ():
        if variables.issuperset(coder.variables):
            codes = codes * len(coder.levels) + encoded[coder]
    blocks = [block for block in matrix.dense_blocks if variables.issuperset(variables_of(block.term))]
    # Without an intercept, an adjusting factor may be what carries the mean.
    mean = np.ones((len(rows), int(matrix.absorbed is None)))
    return Basis.of(codes, np.hstack([mean, side_by_side(blocks, encoded, len(rows))]))
