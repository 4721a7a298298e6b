"""Weighted least squares for a block of genes, with the design's factor eliminated.

The factor's indicators make a diagonal block in XᵀWX. Only its Schur complement, of the size of the dense
columns, is factorised, so the cost is linear in the factor's levels.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, block_buffer
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.triangular import RIDGE, back_substitute, cholesky, forward_substitute


class Coefficients(NamedTuple):
    """β, in the two parts of a `Design`."""

    levels: Floats  # levels x genes
    dense: Floats  # dense columns x genes


class Information(NamedTuple):
    """XᵀWX, factorised."""

    level_variance: Floats  # levels x genes: one over the level's total weight
    level_means: Floats  # levels x dense columns x genes: weighted means of the dense columns
    cholesky: Floats  # dense x dense x genes: lower triangle, with reciprocals on the diagonal


# numpy allocates and the kernels only fill, and a kernel rarely calls another: either would double the time to compile.


@kernel
def _add_sums(
    design: Design, values: Floats, by_level: Floats, by_both: Floats, by_columns: Floats, paired: bool
) -> None:
    """Add up the values: by level; by level and times each dense column; and times each column, or `paired` two."""
    codes, dense, _ = design
    samples, genes = values.shape
    for i in range(samples):
        level = codes[i]
        if level >= 0:
            for g in range(genes):
                by_level[level, g] += values[i, g]
            for j in range(by_both.shape[1]):
                x = dense[i, j]
                for g in range(genes):
                    by_both[level, j, g] += x * values[i, g]
    # Four samples at a time, which spares three of four stores. Any beyond the last are the first again, times zero.
    for i in range(0, samples, 4):
        p, q, r = (i + 1) * (i + 1 < samples), (i + 2) * (i + 2 < samples), (i + 3) * (i + 3 < samples)
        for j in range(len(by_columns)):
            for k in range(j + 1 if paired else 1):
                a, b, c, d = dense[i, j], dense[p, j] * (p > 0), dense[q, j] * (q > 0), dense[r, j] * (r > 0)
                if paired:
                    a, b, c, d = a * dense[i, k], b * dense[p, k], c * dense[q, k], d * dense[r, k]
                for g in range(genes):
                    by_columns[j, k, g] += a * values[i, g] + b * values[p, g] + c * values[q, g] + d * values[r, g]


_NOTHING = np.empty((0, 0, 0))


def level_totals(design: Design, values: Floats) -> Floats:
    totals = np.zeros((design.levels, values.shape[1]))
    _add_sums(design, values, totals, _NOTHING, _NOTHING, False)
    return totals


def factorise(design: Design, weights: Floats) -> Information:
    genes, columns = weights.shape[1], design.dense.shape[1]
    # Each level's total weight and weighted column sums, and the dense columns' own block of XᵀWX.
    variance, means = np.zeros((design.levels, genes)), np.zeros((design.levels, columns, genes))
    lower, least_pivot = np.zeros((columns, columns, genes)), np.zeros((1, genes))
    _add_sums(design, weights, variance, means, lower, True)
    _eliminate_levels(variance, means, lower, least_pivot)
    if columns:
        cholesky(lower, least_pivot, np.empty(genes))
    return Information(variance, means, lower)


@kernel
def _eliminate_levels(variance: Floats, means: Floats, lower: Floats, least_pivot: Floats) -> None:
    """Turn the levels' sums into reciprocals and means, and `lower` into its Schur complement."""
    levels, columns, genes = means.shape
    for j in range(columns):
        for g in range(genes):
            least_pivot[0, g] += RIDGE * lower[j, j, g]
    for level in range(levels):
        for g in range(genes):
            variance[level, g] = 1.0 / (variance[level, g] + 1e-100)
        for j in range(columns - 1, -1, -1):
            for k in range(j + 1):
                for g in range(genes):
                    lower[j, k, g] -= means[level, j, g] * means[level, k, g] * variance[level, g]
            for g in range(genes):
                means[level, j, g] *= variance[level, g]


def solve(design: Design, information: Information, scores: Floats, out: Coefficients) -> None:
    """out = (XᵀWX)⁻¹ (Xᵀ scores + out)."""
    _add_sums(design, scores, out.levels, _NOTHING, out.dense[:, None], False)
    _substitute(*information, *out)


@kernel
def _substitute(variance: Floats, means: Floats, lower: Floats, by_level: Floats, by_column: Floats) -> None:
    levels, columns, genes = means.shape
    for level in range(levels):
        for j in range(columns):
            for g in range(genes):
                by_column[j, g] -= means[level, j, g] * by_level[level, g]
    forward_substitute(lower, by_column)
    back_substitute(lower, by_column)
    for level in range(levels):
        for g in range(genes):
            by_level[level, g] *= variance[level, g]
        for j in range(columns):
            for g in range(genes):
                by_level[level, g] -= means[level, j, g] * by_column[j, g]


def predict(design: Design, coefficients: Coefficients, offset: Floats, out: Floats | None = None) -> Floats:
    """offset + Xβ, where the offset has one value for each sample."""
    out = block_buffer((len(offset), coefficients.dense.shape[1])) if out is None else out
    _fill_predictions(design, *coefficients, offset, out)
    return out


@kernel
def _fill_predictions(design: Design, by_level: Floats, by_column: Floats, offset: Floats, out: Floats) -> None:
    codes, dense, _ = design
    columns, genes = by_column.shape
    for i in range(len(codes)):
        level, start = codes[i], offset[i]
        if level >= 0:
            for g in range(genes):
                out[i, g] = start + by_level[level, g]
        else:
            for g in range(genes):
                out[i, g] = start
        for j in range(columns):
            x = dense[i, j]
            for g in range(genes):
                out[i, g] += x * by_column[j, g]


def variances(combinations: Combinations, information: Information) -> Floats:
    """cᵀ (XᵀWX)⁻¹ c for each combination c and gene."""
    columns, _, genes = information.cholesky.shape
    out = block_buffer((combinations.size, genes))
    out[:] = 0
    _add_variances(combinations, information, np.empty((columns, genes)), out)
    return out


@kernel
def _add_variances(combinations: Combinations, information: Information, reduced: Floats, out: Floats) -> None:
    starts, levels, weights, dense = combinations
    level_variance, means, lower = information
    columns, genes = reduced.shape
    for c in range(len(dense)):
        for entry in range(starts[c], starts[c + 1]):
            level, square = levels[entry], weights[entry] * weights[entry]
            for g in range(genes):
                out[c, g] += square * level_variance[level, g]
        for j in range(columns):
            x = dense[c, j]
            for g in range(genes):
                reduced[j, g] = x
            for entry in range(starts[c], starts[c + 1]):
                level, weight = levels[entry], weights[entry]
                for g in range(genes):
                    reduced[j, g] -= weight * means[level, j, g]
        forward_substitute(lower, reduced)
        for j in range(columns):
            for g in range(genes):
                out[c, g] += reduced[j, g] * reduced[j, g]


class FactorSystem:
    """The normal equations of a `Design` at given weights."""

    def __init__(self, design: Design, weights: Floats) -> None:
        self._design, self._information = design, factorise(design, weights)

    def solve(self, scores: Floats, out: Coefficients) -> None:
        solve(self._design, self._information, scores, out)

    def variances(self, combinations: Combinations) -> Floats:
        return variances(combinations, self._information)

    def row_variances(self) -> Floats:
        return self.variances(self._design.rows())

    def log_determinant(self) -> Floats:
        from_dense = -2 * np.log(np.einsum("jjg->jg", self._information.cholesky)).sum(axis=0)
        return from_dense - np.log(self._information.level_variance).sum(axis=0)


def combine(combinations: Combinations, coefficients: Coefficients) -> Floats:
    """cᵀβ for each combination c and gene."""
    out = np.einsum("cj,jg->cg", combinations.dense, coefficients.dense)
    filled = np.flatnonzero(np.diff(combinations.starts))
    if len(filled):
        terms = combinations.weights[:, None] * coefficients.levels[combinations.levels]
        out[filled] += terms.sum(axis=0) if len(filled) == 1 else np.add.reduceat(terms, combinations.starts[filled])
    return out
