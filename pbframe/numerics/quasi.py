"""The quasi-likelihood fit: one working dispersion, and a quasi-dispersion for each gene."""

from typing import NamedTuple

import numpy as np

from pbframe.numerics import dispersion, robust
from pbframe.numerics.arrays import Flags, Floats, dense_floats
from pbframe.numerics.genes import Genes, penalised_deviance, solve
from pbframe.numerics.small_counts import MomentTable, centred_residuals, corrected_deviance

ABUNDANT_SHARE, LEAST_ABUNDANT_GENES = 0.1, 100
MOST_ABUNDANT_COUNTS = 200_000  # one number needs no more data than this
LARGEST_WORKING_DISPERSION = 4.0
SATURATED = 1e-4  # a sample this close to full leverage leaves no residual


class QuasiFit(NamedTuple):
    levels: Floats
    dense: Floats
    converged: Flags
    deviance: Floats
    quasi_dispersion: Floats
    df: Floats
    mean_count: Floats
    robust_spread: Floats  # the rows of `robust.residual_spread`, or none


def working_dispersion(genes: Genes, abundance: Floats) -> float:
    """From the most abundant genes, where counting noise hides it least."""
    wanted = max(LEAST_ABUNDANT_GENES, min(int(ABUNDANT_SHARE * genes.size), MOST_ABUNDANT_COUNTS // len(genes.counts)))
    level = abundance.round(8)
    top = level >= np.partition(level, -min(wanted, genes.size))[-min(wanted, genes.size)]
    counts = dense_floats(genes.counts[:, top])
    return dispersion.common(genes.design, counts, genes.offset_column, LARGEST_WORKING_DISPERSION)


def fit_block(table: MomentTable, with_robust: bool, genes: Genes) -> QuasiFit:
    problem, solution = solve(genes)
    counts, log_mean = problem.counts, solution.log_mean
    deviances, deviance = penalised_deviance(problem, solution)
    projector = genes.projector(log_mean)
    room = 1 - projector.leverages()
    room *= room > SATURATED
    corrected, df = corrected_deviance(table, deviances, log_mean, room)
    spread: tuple[Floats, ...] = ()
    if with_robust:
        spread = robust.residual_spread(projector, *centred_residuals(table, counts, log_mean, deviances), room)
    return QuasiFit(
        *solution.coefficients,
        solution.converged,
        deviance,
        np.where(df > SATURATED, corrected / np.maximum(df, SATURATED), 0),
        df,
        counts.mean(axis=0),
        np.reshape(spread, (len(spread), genes.size)),
    )
