"""Weighted least squares for a block of genes, with the design's factor eliminated.

The factor's indicators make a diagonal block in XᵀWX. Only its Schur complement, of the size of the dense
columns, is factorised, so the cost is linear in the factor's levels.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.jit import device, kernel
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


@device
def _add_products(out: Floats, left: Floats, right: Floats) -> None:
    """out += leftᵀ right. Four rows at a time, which spares three of four stores."""
    rows, genes = right.shape
    whole = rows - rows % 4
    for i in range(0, whole, 4):
        for j in range(left.shape[1]):
            a, b, c, d = left[i, j], left[i + 1, j], left[i + 2, j], left[i + 3, j]
            for g in range(genes):
                out[j, g] += a * right[i, g] + b * right[i + 1, g] + c * right[i + 2, g] + d * right[i + 3, g]
    for i in range(whole, rows):
        for j in range(left.shape[1]):
            a = left[i, j]
            for g in range(genes):
                out[j, g] += a * right[i, g]


@kernel
def factorise(design: Design, weights: Floats) -> Information:
    codes, dense, levels = design
    samples, genes = weights.shape
    columns = dense.shape[1]
    # Each level's total weight and weighted column sums, which become reciprocals and means below.
    variance = np.zeros((levels, genes))
    means = np.zeros((levels, columns, genes))
    for i in range(samples):
        level = codes[i]
        if level >= 0:
            for g in range(genes):
                variance[level, g] += weights[i, g]
            for j in range(columns):
                x = dense[i, j]
                for g in range(genes):
                    means[level, j, g] += x * weights[i, g]

    # The dense columns' own block of XᵀWX.
    lower = np.zeros((columns, columns, genes))
    trace, least_pivot = np.zeros(genes), np.empty((columns, genes))
    for j in range(columns):
        products = np.empty((samples, j + 1))
        for i in range(samples):
            for k in range(j + 1):
                products[i, k] = dense[i, j] * dense[i, k]
        _add_products(lower[j], products, weights)
        for g in range(genes):
            trace[g] += lower[j, j, g]
    for j in range(columns):
        for g in range(genes):
            least_pivot[j, g] = RIDGE * trace[g]

    # Its Schur complement: take out what the levels explain.
    for level in range(levels):
        for g in range(genes):
            variance[level, g] = 1.0 / (variance[level, g] + 1e-100)
        for j in range(columns - 1, -1, -1):
            for k in range(j + 1):
                for g in range(genes):
                    lower[j, k, g] -= means[level, j, g] * means[level, k, g] * variance[level, g]
            for g in range(genes):
                means[level, j, g] *= variance[level, g]

    cholesky(lower, least_pivot)
    return Information(variance, means, lower)


@kernel
def solve(design: Design, information: Information, scores: Floats, out: Coefficients) -> None:
    """out = (XᵀWX)⁻¹ (Xᵀ scores + out)."""
    codes, dense, levels = design
    variance, means, lower = information
    by_level, by_column = out
    samples, genes = scores.shape
    columns = dense.shape[1]
    _add_products(by_column, dense, scores)
    for i in range(samples):
        level = codes[i]
        if level >= 0:
            for g in range(genes):
                by_level[level, g] += scores[i, g]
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


@kernel
def predict(design: Design, coefficients: Coefficients, offset: Floats) -> Floats:
    """offset + Xβ, where the offset has one value for each sample."""
    codes, dense, _ = design
    by_level, by_column = coefficients
    columns, genes = by_column.shape
    out = np.empty((len(codes), genes))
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
    return out


@kernel
def variances(combinations: Combinations, information: Information) -> Floats:
    """cᵀ (XᵀWX)⁻¹ c for each combination c and gene."""
    starts, levels, weights, dense = combinations
    level_variance, means, lower = information
    count, columns = dense.shape
    genes = lower.shape[2]
    out = np.zeros((count, genes))
    reduced = np.empty((columns, genes))
    for c in range(count):
        for j in range(columns):
            x = dense[c, j]
            for g in range(genes):
                reduced[j, g] = x
        for entry in range(starts[c], starts[c + 1]):
            level, weight = levels[entry], weights[entry]
            for g in range(genes):
                out[c, g] += weight * weight * level_variance[level, g]
            for j in range(columns):
                for g in range(genes):
                    reduced[j, g] -= weight * means[level, j, g]
        forward_substitute(lower, reduced)
        for j in range(columns):
            for g in range(genes):
                out[c, g] += reduced[j, g] * reduced[j, g]
    return out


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
        out[filled] += np.add.reduceat(terms, combinations.starts[filled])
    return out
