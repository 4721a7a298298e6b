"""Weighted least squares for a block of genes, with the design's factor eliminated.

The factor's indicators make a diagonal block in XᵀWX. Only its Schur complement, of the size of the dense
columns, is factorised, so the cost is linear in the factor's levels.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.jit import device, kernel
from pbframe.numerics.layout import Combinations, Design

# Keeps a direction that only zero counts inform from being singular, without moving any other.
RIDGE = 1e-14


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
def factorise(design: Design, weights: Floats, level_precision: Floats) -> Information:
    """`level_precision` is one over the variance of a random intercept for each gene, or zero for fixed levels."""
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
    ridge = np.zeros((1, genes))
    for j in range(columns):
        products = np.empty((samples, j + 1))
        for i in range(samples):
            for k in range(j + 1):
                products[i, k] = dense[i, j] * dense[i, k]
        _add_products(lower[j], products, weights)
        for g in range(genes):
            ridge[0, g] += RIDGE * lower[j, j, g]

    # Its Schur complement: take out what the levels explain.
    for level in range(levels):
        for g in range(genes):
            variance[level, g] = 1.0 / (variance[level, g] + level_precision[g] + 1e-100)
        for j in range(columns - 1, -1, -1):
            for k in range(j + 1):
                for g in range(genes):
                    lower[j, k, g] -= means[level, j, g] * means[level, k, g] * variance[level, g]
            for g in range(genes):
                means[level, j, g] *= variance[level, g]

    # Cholesky's factorisation, in place.
    rest = np.empty(genes)
    for j in range(columns):
        for k in range(j + 1):
            for g in range(genes):
                rest[g] = lower[j, k, g]
            for m in range(k):
                for g in range(genes):
                    rest[g] -= lower[j, m, g] * lower[k, m, g]
            if k < j:
                for g in range(genes):
                    rest[g] *= lower[k, k, g]
            else:
                for g in range(genes):
                    floor = ridge[0, g] + 1e-100
                    rest[g] = 1.0 / np.sqrt(rest[g] if rest[g] > floor else floor)
            for g in range(genes):
                lower[j, k, g] = rest[g]
    return Information(variance, means, lower)


@device
def _forward_substitute(lower: Floats, values: Floats) -> None:
    columns, genes = values.shape
    for j in range(columns):
        for k in range(j):
            for g in range(genes):
                values[j, g] -= lower[j, k, g] * values[k, g]
        for g in range(genes):
            values[j, g] *= lower[j, j, g]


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
    _forward_substitute(lower, by_column)
    for j in range(columns - 1, -1, -1):
        for k in range(j + 1, columns):
            for g in range(genes):
                by_column[j, g] -= lower[k, j, g] * by_column[k, g]
        for g in range(genes):
            by_column[j, g] *= lower[j, j, g]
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
        _forward_substitute(lower, reduced)
        for j in range(columns):
            for g in range(genes):
                out[c, g] += reduced[j, g] * reduced[j, g]
    return out


def zero_coefficients(design: Design, genes: int) -> Coefficients:
    return Coefficients(np.zeros((design.levels, genes)), np.zeros((design.dense.shape[1], genes)))


def regress(design: Design, information: Information, weighted_response: Floats) -> Coefficients:
    coefficients = zero_coefficients(design, weighted_response.shape[1])
    solve(design, information, weighted_response, coefficients)
    return coefficients


def log_means(design: Design, coefficients: Coefficients, offset: Floats) -> Floats:
    """offset + Xβ, where the offset is samples x genes, or samples x 1."""
    if offset.shape[1] == 1:
        return predict(design, coefficients, np.ascontiguousarray(offset[:, 0]))
    out = fitted(design, coefficients)
    out += offset
    return out


def fitted(design: Design, coefficients: Coefficients) -> Floats:
    return predict(design, coefficients, np.zeros(len(design.codes)))


class Projector:
    """Weighted least squares on one design, for any number of responses."""

    def __init__(self, design: Design, weights: Floats, level_precision: Floats | None = None) -> None:
        self.design, self.weights = design, weights
        self.level_precision = np.zeros(weights.shape[1]) if level_precision is None else level_precision
        self.information = factorise(design, weights, self.level_precision)

    def coefficients(self, response: Floats) -> Coefficients:
        return regress(self.design, self.information, self.weights * response)

    def standardised_coefficients(self, standardised: Floats, root_weights: Floats) -> Coefficients:
        """Of a response that is already multiplied by the square roots of the weights, as residuals are."""
        return regress(self.design, self.information, standardised * root_weights)

    def standardised_fit(self, standardised: Floats, root_weights: Floats) -> Floats:
        """The fitted values of such a response, on its own scale."""
        projection = fitted(self.design, self.standardised_coefficients(standardised, root_weights))
        projection *= root_weights
        return projection

    def residual_sum_of_squares(self, response: Floats) -> Floats:
        """Weighted, and with the penalty on random levels."""
        coefficients = self.coefficients(response)
        residuals = response - fitted(self.design, coefficients)
        return dot(self.weights * residuals, residuals) + penalty(coefficients, self.level_precision)

    def leverages(self) -> Floats:
        out = variances(self.design.rows(), self.information)
        out *= self.weights
        return out


def penalty(coefficients: Coefficients, level_precision: Floats) -> Floats:
    return level_precision * dot(coefficients.levels, coefficients.levels)


def combine(combinations: Combinations, coefficients: Coefficients) -> Floats:
    """cᵀβ for each combination c and gene."""
    out = np.einsum("cj,jg->cg", combinations.dense, coefficients.dense)
    filled = np.flatnonzero(np.diff(combinations.starts))
    if len(filled):
        terms = combinations.weights[:, None] * coefficients.levels[combinations.levels]
        out[filled] += np.add.reduceat(terms, combinations.starts[filled])
    return out
