"""The NB mixed model's likelihood by Laplace's approximation, with its gradient in the variances.

The variances are α, and then the lower triangle of each random term's covariance G, row by row.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.dispersion import SMALLEST_WEIGHT, poisson_cv2
from pbframe.numerics.elementary import exp
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.jit import kernel
from pbframe.numerics.least_squares import penalty, zero_coefficients
from pbframe.numerics.likelihood import log_likelihood
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.sparse.system import SparseDesign, SparseSystem
from pbframe.threads import concurrent_property

MARGINAL_ROUNDS = 3


def covariances_of(design: SparseDesign, variances: Floats) -> list[Floats]:
    """Each random term's G, as width x width x genes."""
    found, start = [], 1
    for part in design.random_parts:
        rows, columns = np.tril_indices(part.term.width)
        matrix = np.empty((part.term.width, part.term.width, variances.shape[1]))
        matrix[rows, columns] = matrix[columns, rows] = variances[start : start + len(rows)]
        found.append(matrix)
        start += len(rows)
    return found


def precision_of(design: SparseDesign, variances: Floats, noise: Floats) -> Floats:
    """`noise` is about each gene's variance of one log count. A trifle of it is added, so that zero has an inverse."""
    inverses = []
    for part, covariance in zip(design.random_parts, covariances_of(design, variances), strict=True):
        trifle = 1e-6 * noise * part.term.levels / len(design.dense)
        inverse = np.linalg.inv(covariance.T + np.eye(part.term.width) * trifle[:, None, None])
        inverses.append(inverse.T.reshape(-1, len(noise)))
    return np.ascontiguousarray(np.concatenate(inverses))


class Laplace:
    """The approximation at one solution. If `restricted`, the fixed effects are integrated out too."""

    def __init__(self, design: SparseDesign, problem: Problem, solution: Solution, restricted: bool) -> None:
        self.design, self.problem, self.solution = design, problem, solution
        self.scores, self.weights = np.empty_like(problem.counts), np.empty_like(problem.counts)
        irls.derivatives(problem, solution.log_mean, self.scores, self.weights)
        floored = np.maximum(self.weights, SMALLEST_WEIGHT)
        self.system = SparseSystem(design, floored, problem.precision, random_only=not restricted)

    @concurrent_property
    def _of_counts(self) -> Floats:
        return log_likelihood(self.problem.counts, self.solution.log_mean, self.problem.dispersion)

    def value(self) -> Floats:
        """The log-likelihood, less `count_constant`."""
        design, precision = self.design, self.problem.precision
        value = self._of_counts - 0.5 * (
            penalty(design, self.solution.coefficients, precision) + self.system.log_determinant()
        )
        for part in design.random_parts:
            value += 0.5 * part.term.levels * np.linalg.slogdet(part.matrix(precision).T).logabsdet
        return value

    @concurrent_property
    def _slopes(self) -> "_Slopes":
        return _slopes(self.problem, self.solution.log_mean, self.scores, self.weights, self.system.row_variances())

    def _solved(self, scores: Floats) -> Coefficients:
        out = zero_coefficients(self.design, scores.shape[1])
        self.system.solve(scores, out)
        return out

    @concurrent_property
    def _through_mode(self) -> Coefficients:
        """The determinant depends on the mode, which moves with everything else. This carries that to each score."""
        return self._solved(self._slopes.determinant_in_log_mean)

    def fixed_score(self) -> Floats:
        """columns x genes: the determinant's gradient in the fixed effects, where those are not integrated out."""
        slopes = self._slopes.determinant_in_log_mean - self.weights * self.design.fitted(self._through_mode)
        return self.design.transposed(slopes) * self.design.is_fixed[:, None]

    @concurrent_property
    def _level_scores(self) -> Floats:
        """G⁻¹b, which at the mode is each random effect's score."""
        return self.design.times_blocks(self.problem.precision, self.solution.coefficients.levels)

    def gradient(self) -> Floats:
        """variances x genes."""
        design, problem, slopes = self.design, self.problem, self._slopes
        step = 1e-6 * (problem.dispersion.by_gene + poisson_cv2(problem.counts))
        further = problem.with_dispersion(problem.dispersion.by_gene + step).dispersion
        of_counts = (log_likelihood(problem.counts, self.solution.log_mean, further) - self._of_counts) / step
        rows = [of_counts + slopes.determinant_in_alpha + dot(design.fitted(self._through_mode), slopes.score_in_alpha)]
        through_mode = design.times_blocks(problem.precision, self._through_mode.levels)
        for part, uncertainty in zip(design.random_parts, self.system.summed_blocks(), strict=True):
            precision, scores = part.matrix(problem.precision), part.effects(self._level_scores)
            expected = part.term.levels * precision - np.einsum("abg,bcg,cdg->adg", precision, uncertainty, precision)
            in_matrix = np.einsum("lag,lbg->abg", scores / 2 + part.effects(through_mode), scores) - expected / 2
            for one, other in zip(*np.tril_indices(part.term.width), strict=True):
                rows.append(in_matrix[one, one] if one == other else in_matrix[one, other] + in_matrix[other, one])
        return np.array(rows)

    def average_information(self) -> Floats:
        """genes x variances x variances: ½ uᵀPu for each variance's working variate u (Gilmour et al. 1995)."""
        variates = [self.scores * self.problem.dispersion.by_sample[:, None]]
        for part in self.design.random_parts:
            scores, values = part.effects(self._level_scores)[part.term.codes], part.term.values[:, :, None]
            for one, other in zip(*np.tril_indices(part.term.width), strict=True):
                variate = values[:, one] * scores[:, other]
                variates.append(variate if one == other else variate + values[:, other] * scores[:, one])
        out = np.empty((self.scores.shape[1], len(variates), len(variates)))
        for k, variate in enumerate(variates):
            projected = self.weights * (variate - self.design.fitted(self._solved(self.weights * variate)))
            for j in range(k + 1):
                out[:, j, k] = out[:, k, j] = dot(variates[j], projected) / 2
        return out


class _Slopes(NamedTuple):
    """Derivatives at a fixed mode. The determinant is the term -½ log det of the likelihood."""

    determinant_in_log_mean: Floats  # samples x genes
    determinant_in_alpha: Floats  # genes
    score_in_alpha: Floats  # samples x genes


@kernel
def _slopes(problem: Problem, log_mean: Floats, scores: Floats, weights: Floats, row_variances: Floats) -> _Slopes:
    counts, (by_gene, by_sample) = problem.counts, problem.dispersion
    in_log_mean, in_alpha, score_in_alpha = np.empty_like(counts), np.zeros(len(by_gene)), np.empty_like(counts)
    for i in range(len(counts)):
        factor = by_sample[i]
        for g in range(len(by_gene)):
            mean = exp(log_mean[i, g])
            poisson_fraction = 1.0 / (1.0 + by_gene[g] * factor * mean)
            expected_weight = mean * poisson_fraction
            in_log_mean[i, g] = -0.5 * row_variances[i, g] * weights[i, g] * (2.0 * poisson_fraction - 1.0)
            weight_in_alpha = factor * expected_weight * (counts[i, g] * poisson_fraction - 2.0 * weights[i, g])
            in_alpha[g] -= 0.5 * row_variances[i, g] * weight_in_alpha
            score_in_alpha[i, g] = -factor * expected_weight * scores[i, g]
    return _Slopes(in_log_mean, in_alpha, score_in_alpha)


def at_mode(design: SparseDesign, problem: Problem, solution: Solution, restricted: bool) -> Laplace:
    """Move the solution, in place, to this problem's optimum.

    Unless `restricted`, the fixed effects count the determinant.
    """
    found = Laplace(design, problem, irls.refine(design, problem, solution), restricted)
    for _ in range(0 if restricted else MARGINAL_ROUNDS):
        moved = problem._replace(added_score=found.fixed_score())
        found = Laplace(design, moved, irls.refine(design, moved, solution), restricted)
    return found
