"""Weighted least squares for a block of genes, on either form of design."""

from collections.abc import Iterator

import numpy as np

from pbframe.numerics.arrays import Floats, Ints, block_buffer, dot
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.linear import Coefficients, FactorSystem, level_totals, predict
from pbframe.numerics.sparse.system import SparseDesign, SparseSystem
from pbframe.threads import concurrent_property

AnyDesign = Design | SparseDesign


def zero_coefficients(design: AnyDesign, genes: int) -> Coefficients:
    return Coefficients(np.zeros((design.levels, genes)), np.zeros((design.dense.shape[1], genes)))


def fitted(design: AnyDesign, coefficients: Coefficients, out: Floats | None = None) -> Floats:
    """Xβ. `out` is a buffer that may be used for it."""
    if isinstance(design, SparseDesign):
        return design.fitted(coefficients)
    return predict(design, coefficients, np.zeros(len(design.dense)), out)


def fixed_level_totals(design: AnyDesign, values: Floats) -> Floats:
    """Sums over the samples of each level that has a fixed effect."""
    if isinstance(design, SparseDesign):
        return design.transposed(values)[: design.fixed_levels]
    return level_totals(design, values)


def log_means(design: AnyDesign, coefficients: Coefficients, offset: Floats) -> Floats:
    """offset + Xβ, where the offset is samples x genes, or samples x 1."""
    if isinstance(design, Design) and offset.shape[1] == 1:
        return predict(design, coefficients, np.ascontiguousarray(offset[:, 0]))
    out = fitted(design, coefficients)
    out += offset
    return out


def penalty(design: AnyDesign, coefficients: Coefficients, precision: Floats) -> Floats | float:
    """bᵀG⁻¹b, summed over the random effects b."""
    if not isinstance(design, SparseDesign):
        return 0.0
    return dot(coefficients.levels, design.times_blocks(precision, coefficients.levels))


def system_of(design: AnyDesign, weights: Floats, precision: Floats) -> FactorSystem | SparseSystem:
    return (
        SparseSystem(design, weights, precision) if isinstance(design, SparseDesign) else FactorSystem(design, weights)
    )


class Projector:
    """Least squares on one design and set of weights, for any number of responses.

    A standardised response is one that is already multiplied by the roots of the weights, as residuals are. With
    random terms it has a row for each sample and then one for each random effect, since their penalty is that of a
    further observation of zero. On those rows together, a fit is an ordinary orthogonal projection.
    """

    def __init__(self, design: AnyDesign, weights: Floats, precision: Floats | None = None) -> None:
        self.design, self.weights = design, weights
        self.precision = np.empty((0, weights.shape[1])) if precision is None else precision
        self.system = system_of(design, weights, self.precision)

    @concurrent_property
    def root_weights(self) -> Floats:
        return np.sqrt(self.weights, out=block_buffer(self.weights.shape))

    def solved(self, scores: Floats) -> Coefficients:
        """(XᵀWX)⁻¹ Xᵀ scores."""
        out = zero_coefficients(self.design, scores.shape[1])
        self.system.solve(scores, out)
        return out

    def coefficients(self, response: Floats) -> Coefficients:
        return self.solved(self.weights * response)

    def inverse_times(self, combinations: Combinations, row: int = 0) -> Coefficients:
        """(XᵀWX)⁻¹ c. Its fitted values, times the weights, are how the estimate of cᵀβ weighs the samples."""
        values = np.repeat(combinations.written_out(row, self.design.levels)[:, None], self.weights.shape[1], axis=1)
        out = Coefficients(values[: self.design.levels], values[self.design.levels :])
        self.system.solve(np.zeros_like(self.weights), out)
        return out

    def standardised(self, coefficients: Coefficients) -> Floats:
        """The standardised response that these coefficients fit exactly."""
        values = fitted(self.design, coefficients)
        values *= self.root_weights
        return np.concatenate([values, self.random_rows(coefficients)]) if len(self.precision) else values

    def standardised_coefficients(self, response: Floats) -> Coefficients:
        out, samples = zero_coefficients(self.design, response.shape[1]), len(self.weights)
        if isinstance(self.design, SparseDesign) and len(self.precision):
            out.levels[self.design.fixed_levels :] = response[samples:]
            out.levels[:] = self.design.times_blocks(self._precision_roots, out.levels)
        self.system.solve(response[:samples] * self.root_weights, out)
        return out

    def standardised_fit(self, response: Floats) -> Floats:
        return self.standardised(self.standardised_coefficients(response))

    def standardised_residuals(self, of_samples: Floats, coefficients: Coefficients) -> Floats:
        """A fit's standardised residuals of the samples, followed by those of its random effects."""
        return np.concatenate([of_samples, -self.random_rows(coefficients)]) if len(self.precision) else of_samples

    def random_rows(self, coefficients: Coefficients) -> Floats:
        assert isinstance(self.design, SparseDesign)
        return self.design.times_blocks(self._precision_roots, coefficients.levels)[self.design.fixed_levels :]

    @concurrent_property
    def _precision_roots(self) -> Floats:
        """Each term's symmetric square root."""
        assert isinstance(self.design, SparseDesign)
        roots = np.empty_like(self.precision)
        for part in self.design.random_parts:
            values, vectors = np.linalg.eigh(part.matrix(self.precision).T)
            part.matrix(roots)[:] = np.einsum("gak,gk,gbk->abg", vectors, np.sqrt(values), vectors)
        return roots

    def row_groups(self) -> Iterator[tuple[slice, Ints | None]]:
        """The rows of a standardised response that are alike, and for those of a random term, each sample's level."""
        samples = len(self.weights)
        yield slice(samples), None
        if isinstance(self.design, SparseDesign):
            for part in self.design.random_parts:
                start, stop = (
                    end - self.design.fixed_levels + samples for end in (part.columns.start, part.columns.stop)
                )
                for column in range(part.term.width):
                    yield slice(start + column, stop, part.term.width), part.term.codes

    def residual_sum_of_squares(self, response: Floats) -> Floats:
        """Weighted, and with the penalty on random effects."""
        coefficients = self.coefficients(response)
        residuals = response - fitted(self.design, coefficients)
        return dot(self.weights * residuals, residuals) + penalty(self.design, coefficients, self.precision)

    def leverages(self) -> Floats:
        out = self.system.row_variances()
        out *= self.weights
        return out
