"""Maximise the mixed model's likelihood over its variances, for a block of genes at once.

Newton steps use the average information. They are taken in roots, √α and each G's Cholesky factor, which need no bounds
and reach a variance of zero as an ordinary optimum.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, Ints, for_genes
from pbframe.numerics.dispersion import DispersionLikelihood, poisson_cv2
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.irls import Problem
from pbframe.numerics.layout import Design
from pbframe.numerics.sparse.system import SparseDesign
from pbframe.numerics.variances.laplace import at_mode, precision_of

MOST_ROUNDS = 100
ROUNDING = 1e-6  # a loss of log-likelihood that counts as none
NEGLIGIBLE_VARIANCE = 1e-5  # of a log count's noise: less is reported as zero


class VarianceFit(NamedTuple):
    """Each gene's own estimates, in the layout of `laplace`."""

    variances: Floats  # variances x genes
    gradient: Floats  # there: zero but at the boundary
    poisson_cv2: Floats
    converged: Flags


def diagonal_places(design: SparseDesign) -> Ints:
    """Which of the variances are α and the diagonals of the covariances."""
    on_diagonal = [np.equal(*np.tril_indices(part.term.width)) for part in design.random_parts]
    return np.flatnonzero(np.concatenate([[True], *on_diagonal]))


def _products(design: SparseDesign) -> Floats:
    """T, such that variance k is ½ rᵀ T[k] r in the roots r."""
    entries = [(-1, 0, 0)]  # the term, row and column of each variance, and of each root
    for number, part in enumerate(design.random_parts):
        entries += [
            (number, int(row), int(column)) for row, column in zip(*np.tril_indices(part.term.width), strict=True)
        ]
    out = np.zeros((len(entries),) * 3)
    for k, (term, row, column) in enumerate(entries):
        for inner in range(column + 1):
            one, other = entries.index((term, row, inner)), entries.index((term, column, inner))
            out[k, one, other] += 1
            out[k, other, one] += 1
    return out


def _total_cv2(models: GeneModels, design: SparseDesign) -> Floats:
    """A rough variance of the log counts around the fixed effects, beyond counting noise."""
    fixed = design.terms[0]
    without_random = replace(models, design=Design(fixed.codes, design.dense, fixed.levels))
    return np.minimum(DispersionLikelihood(without_random, cox_reid=False).start, 3)


def estimate_variances(models: GeneModels, restricted: bool, tolerance: float) -> VarianceFit:
    """`tolerance` is on the log-likelihood that the last step gained."""
    design = models.design
    assert isinstance(design, SparseDesign)
    products, diagonal = _products(design), diagonal_places(design)
    poisson = poisson_cv2(models.counts)
    noise = _total_cv2(models, design) + poisson
    roots = np.zeros((models.size, len(products)))
    roots[:, diagonal] = np.sqrt(np.maximum(noise - poisson, noise / 10) / len(diagonal))[:, None]

    def variances_at(roots: Floats) -> Floats:
        return np.einsum("kab,ga,gb->kg", products, roots, roots) / 2

    def problem_at(problem: Problem, variances: Floats) -> Problem:
        precision = precision_of(design, variances, variances[0] + poisson[active])
        return problem.with_dispersion(variances[0].copy())._replace(precision=precision)

    active, converged = np.arange(models.size), np.zeros(models.size, dtype=bool)
    problem = problem_at(models.problem(), variances_at(roots))
    solution = irls.fit(design, problem, models.exposure.offset)
    best_roots, best_value, best_gradient = roots.copy(), np.full(models.size, -np.inf), np.zeros_like(roots)
    for _ in range(MOST_ROUNDS):
        here, variances = roots[active], variances_at(roots[active])
        found = at_mode(design, problem_at(problem, variances), solution, restricted)
        value, gradient = found.value(), found.gradient().T
        moved = (variances - variances_at(best_roots[active])).T
        information = _with_secant(found.average_information(), moved, best_gradient[active] - gradient)
        longest = np.sqrt(variances[diagonal].sum(axis=0) + poisson[active]) / 2
        step, gain = _newton_step(products, here, gradient, information, longest)

        worse = ~(value >= best_value[active] - ROUNDING)  # then go halfway back
        better = active[~worse]
        best_roots[better], best_value[better], best_gradient[better] = here[~worse], value[~worse], gradient[~worse]
        roots[active] = np.where(worse[:, None], (here + best_roots[active]) / 2, here + step)
        stalled = np.abs(here - best_roots[active]).max(axis=1) < 1e-4 * longest
        converged[active] = np.where(worse, stalled, gain < tolerance) & np.isfinite(best_value[active])
        if not len(left := np.flatnonzero(~converged[active])):
            break
        if len(left) < len(active):
            active, problem, solution = active[left], problem.of(left), for_genes(solution, left)

    variances = variances_at(roots)
    variances[np.abs(variances) < NEGLIGIBLE_VARIANCE * (variances[0] + poisson)] = 0
    return VarianceFit(variances, np.ascontiguousarray(best_gradient.T), poisson, converged)


def _with_secant(information: Floats, moved: Floats, gradient_fall: Floats) -> Floats:
    """Near the optimum, correct the curvature along the last move by what the gradient did (the BFGS update)."""
    along = np.einsum("gab,gb->ga", information, moved)
    expected, seen = np.einsum("ga,ga->g", along, moved), np.einsum("ga,ga->g", gradient_fall, moved)
    usable = (expected < 1) & (seen > expected / 10) & (seen < 10 * expected)

    def outer(vector: Floats, length: Floats) -> Floats:
        return np.einsum("ga,gb,g->gab", vector, vector, usable / np.where(usable, length, 1))

    return information - outer(along, expected) + outer(gradient_fall, seen)


def _newton_step(
    products: Floats, roots: Floats, gradient: Floats, information: Floats, longest: Floats
) -> tuple[Floats, Floats]:
    """The step in the roots, and the log-likelihood that it should gain. The derivatives given are in the variances."""
    jacobian = np.einsum("kab,gb->gka", products, roots)
    slope = np.einsum("gka,gk->ga", jacobian, gradient)
    # Squaring bends the likelihood too. Only the part that keeps it concave is counted: it is what stops a root at
    # zero.
    values, vectors = np.linalg.eigh(np.nan_to_num(-np.einsum("gk,kab->gab", gradient, products)))
    curvature = jacobian.mT @ information @ jacobian + (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT
    # This damping bounds the step's length, and vanishes with the slope.
    damping = np.linalg.norm(slope, axis=1) / longest / 4 + 1e-10 / longest**2
    step = np.linalg.solve(curvature + np.eye(len(products)) * damping[:, None, None], slope[:, :, None])[:, :, 0]
    shortened = step / np.maximum(np.abs(step).max(axis=1) / longest, 1)[:, None]
    return np.nan_to_num(shortened), np.einsum("ga,ga->g", slope, step) / 2
