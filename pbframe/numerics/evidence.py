"""Fit a contrast's null model to a block of genes, and measure the evidence against it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls, robust
from pbframe.numerics.arrays import Flags, Floats, gene_blocks
from pbframe.numerics.comparison import Comparison
from pbframe.numerics.genes import Genes, penalised_deviance
from pbframe.numerics.likelihood import means_and_weights
from pbframe.numerics.linear import Coefficients, Projector
from pbframe.numerics.small_counts import MomentTable, centred_residuals


class Evidence(NamedTuple):
    deviance_drop: Floats
    robust: Floats  # the rows of `robust.Evidence`, or none
    converged: Flags


@dataclass(frozen=True, eq=False)
class NullFit:
    """A task: the contrast fixed at `value`."""

    comparison: Comparison
    value: float
    genes: Genes
    maximum: Floats  # the contrast at the full fit
    deviance: Floats  # of the full fit
    robust: bool
    table: MomentTable | None = None
    background: Floats | None = None  # the rows of `robust.Background`

    @property
    def block_count(self) -> int:
        return len(gene_blocks(len(self.comparison.full.codes), self.genes.size))

    def blocks(self) -> Iterator["NullFit"]:
        genes = self.genes if self.comparison.samples is None else self._local_genes()
        for block in genes.blocks():
            background = None if self.background is None else self.background[:, block]
            per_gene = genes.of(block), self.maximum[block], self.deviance[block]
            yield NullFit(self.comparison, self.value, *per_gene, self.robust, self.table, background)

    def _local_genes(self) -> Genes:
        genes, samples = self.genes, self.comparison.samples
        return replace(
            genes,
            design=self.comparison.full._replace(dense=genes.design.dense[samples]),
            offset=genes.offset[samples],
            counts=genes.counts[samples],
            coefficients=Coefficients(genes.coefficients.levels[self.comparison.levels], genes.coefficients.dense),
        )


def weigh(task: NullFit) -> Evidence:
    comparison, genes = task.comparison, task.genes
    problem, full, deviance = genes.problem(comparison.null), genes.solution(), task.deviance
    if comparison.samples is None:
        offset = (genes.offset + task.value * comparison.direction).reshape(-1, 1)
    else:
        offset = full.log_mean + np.outer(comparison.direction, task.value - task.maximum)
        deviance = penalised_deviance(problem, full)[1]
    null = irls.fit(comparison.null, problem, offset, means_and_weights(full.log_mean, genes.dispersion)[0])
    deviances, null_deviance = penalised_deviance(problem, null)
    drop = np.maximum(null_deviance - deviance, 0)
    found: tuple[Floats, ...] = ()
    if task.table is not None and task.background is not None:
        weights = means_and_weights(null.log_mean, genes.dispersion)[1]
        residuals = centred_residuals(task.table, problem.counts, null.log_mean, deviances)
        found = robust.evidence(comparison, weights, *residuals, robust.Background(*task.background))
    elif task.robust:
        found = robust.mixed_evidence(comparison, problem, null, deviances)
    return Evidence(drop * comparison.own_variance, np.reshape(found, (len(found), genes.size)), null.converged)


def joint_wald(comparison: Comparison, weights: Floats, level_precision: Floats, fitted_values: Floats) -> Floats:
    """βᵀCᵀ(C V Cᵀ)⁻¹Cβ, which is how much worse the null design fits the fitted values."""
    full, null = (Projector(design, weights, level_precision) for design in (comparison.full, comparison.null))
    return np.maximum(null.misfit(fitted_values) - full.misfit(fitted_values), 0)


def joint_wald_block(comparison: Comparison, genes: Genes) -> tuple[Floats]:
    log_mean = genes.log_mean()
    fixed = log_mean - genes.offset_column
    if genes.level_precision.any():
        fixed -= genes.coefficients.levels[genes.design.codes]
    return (joint_wald(comparison, means_and_weights(log_mean, genes.dispersion)[1], genes.level_precision, fixed),)
