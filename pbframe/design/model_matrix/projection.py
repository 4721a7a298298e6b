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
        self._dense_products = self._from_dense @ self._from_dense.T

    def shares(self, weights: Combinations) -> Floats:
        """For each combination, the share of its variance that the other design spans."""
        # |d + l|² = |d|² + l·(l + 2d), for the projections d of its dense part and l of its levels, which is sparse.
        squares = np.einsum("cj,cj->c", weights.dense @ self._dense_products, weights.dense)
        for row in np.flatnonzero(np.diff(weights.starts)):
            own = slice(weights.starts[row], weights.starts[row + 1])
            columns, found = self._of_levels(weights.levels[own], weights.weights[own])
            squares[row] += found @ (found + 2 * weights.dense[row] @ self._from_dense[:, columns])
        return np.maximum(squares, 0) / self._basis.variances(weights)

    def _of_levels(self, levels: Ints, weights: Floats) -> tuple[Ints, Floats]:
        """The other design's columns that a weighted sum of the levels' means touches, and its coordinates there."""
        onto, sizes = self._onto, self._basis.sizes[levels]
        samples = np.concatenate([self._basis.members[level] for level in levels])
        values = np.repeat(weights / sizes, sizes)
        codes, places = np.unique(onto.codes[samples], return_inverse=True)
        sums, codes = np.bincount(places, values)[codes >= 0], codes[codes >= 0]
        columns = np.concatenate([codes, np.arange(onto.levels, onto.columns)])
        return columns, np.concatenate([sums / self._lengths[codes], values @ onto.dense[samples]])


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
