"""A quick fit of the most abundant genes, from which the samples' depths, weights and hidden factors are learnt."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Counts, Floats, Ints, block_buffer, gene_blocks, join_blocks
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.least_squares import AnyDesign
from pbframe.numerics.likelihood import unit_deviances
from pbframe.numerics.small_counts import centred_residuals, moment_table
from pbframe.tasks import ordered_map
from pbframe.threads import concurrent_property

PILOT_DISPERSION = 0.1  # only sets the fit's weights; each gene's own is estimated from the residuals
PRIOR_DF = 4.0  # with which a gene's dispersion is drawn to the median gene's
LARGEST_SQUARE = 9.0  # of a standardised residual, so that no single count sets a variance
SMALLEST_DISPERSION = 1e-3


def pilot_genes(counts: Counts, most: int, most_counts: int) -> Ints:
    """The most abundant by their total. Ties at the edge are all kept, so that the order of genes cannot matter."""
    totals = counts.sum(axis=0)
    wanted = min(len(totals), max(most // 4, min(most, most_counts // len(counts))))
    return np.flatnonzero(totals >= max(np.partition(totals, -wanted)[-wanted], 1e-300))


@dataclass(frozen=True, eq=False)
class Pilot:
    """Each array is samples x genes, on the scale of log counts."""

    design: AnyDesign
    log_rates: Floats  # the fitted log means, less the offsets
    residuals: Floats  # centred deviance residuals over the roots of their weights
    counting_variance: Floats  # 1/μ
    small_count_factor: Floats  # what small counts multiply a residual's variance by

    @classmethod
    def of(cls, design: AnyDesign, counts: Counts, offset: Floats) -> "Pilot":
        models = GeneModels.unfitted(design, Exposure(offset, np.ones(len(counts))), counts)
        models = replace(models, dispersion=np.full(models.size, PILOT_DISPERSION))
        return cls(design, *models.map(_pilot_block, None))

    def weights(self, dispersions: Floats, sample_factors: Floats) -> Floats:
        variance = np.multiply(sample_factors[:, None], dispersions, out=block_buffer(self.residuals.shape))
        variance += self.counting_variance
        return np.reciprocal(variance, out=variance)

    def blocks(self) -> list[tuple[slice, "Pilot"]]:
        """Views of the genes in parts, which threads can share out."""
        arrays = self.log_rates, self.residuals, self.counting_variance, self.small_count_factor
        return [
            (genes, Pilot(self.design, *(array[:, genes] for array in arrays)))
            for genes in gene_blocks(*self.residuals.shape)
        ]

    @concurrent_property
    def dispersions(self) -> Floats:
        """Each gene's, roughly, with the samples taken as equally variable."""
        found, equal = np.full(self.residuals.shape[1], PILOT_DISPERSION), np.ones(len(self.residuals))

        def excess(block: tuple[slice, Pilot]) -> Excess:
            genes, part = block
            weights = part.weights(found[genes], equal)
            squares = np.square(part.residuals)
            squares *= weights
            return part.excess(weights, squares, 1 - self.design.columns / len(equal)).by_gene()

        for _ in range(3):
            found = updated_dispersions(found, join_blocks(ordered_map(excess, self.blocks())))
        return found

    def excess(self, weights: Floats, squares: Floats, one_minus_leverage: Floats | float) -> "Excess":
        """`squares` are the residuals' squares times `weights`, and are overwritten."""
        biological_share = np.multiply(weights, self.counting_variance, out=block_buffer(weights.shape))
        np.subtract(1, biological_share, out=biological_share)
        information = np.multiply(one_minus_leverage, self.small_count_factor, out=block_buffer(weights.shape))
        score = np.minimum(squares, LARGEST_SQUARE * one_minus_leverage, out=squares)
        score -= information  # which so far is what the squares are expected to be
        score *= biological_share
        information *= np.square(biological_share, out=biological_share)
        return Excess(score, information)


class Excess(NamedTuple):
    """What residuals say of the log of their biological variance: twice the score, and twice the information."""

    score: Floats
    information: Floats

    def by_gene(self) -> "Excess":
        return Excess(self.score.sum(axis=0), self.information.sum(axis=0))


def updated_dispersions(dispersions: Floats, by_gene: Excess) -> Floats:
    """One step of Fisher's scoring, drawn towards the median gene."""
    score, information = by_gene
    total = dispersions * np.maximum(information + score, 0)
    typical = np.median(total / (information + 1e-12))
    return np.clip((total + PRIOR_DF * typical) / (information + PRIOR_DF), SMALLEST_DISPERSION, 10)


class _PilotBlock(NamedTuple):
    """The arrays of a `Pilot`."""

    log_rates: Floats
    residuals: Floats
    counting_variance: Floats
    small_count_factor: Floats


def _pilot_block(models: GeneModels) -> _PilotBlock:
    problem = models.problem()
    log_mean = irls.fit(models.design, problem, models.exposure.offset).log_mean
    means, weights = models.moments(log_mean)
    deviances = unit_deviances(problem.counts, log_mean, problem.dispersion)
    centred = centred_residuals(
        moment_table(PILOT_DISPERSION), problem.dispersion.by_sample, problem.counts, log_mean, deviances
    )
    return _PilotBlock(
        log_mean - models.exposure.offset, centred.values / np.sqrt(weights), 1 / means, centred.variances
    )
