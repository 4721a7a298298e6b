"""A quick fit of the most abundant genes, from which the samples' depths, weights and hidden factors are learnt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Counts, Floats, Ints
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.least_squares import AnyDesign
from pbframe.numerics.likelihood import unit_deviances
from pbframe.numerics.small_counts import centred_residuals, moment_table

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
        return 1 / (self.counting_variance + np.outer(sample_factors, dispersions))

    @cached_property
    def dispersions(self) -> Floats:
        """Each gene's, roughly, with the samples taken as equally variable."""
        found, equal = np.full(self.residuals.shape[1], PILOT_DISPERSION), np.ones(len(self.residuals))
        one_minus_leverage = np.full_like(self.residuals, 1 - self.design.columns / len(equal))
        for _ in range(3):
            weights = self.weights(found, equal)
            found = updated_dispersions(found, self.excess(weights, weights * self.residuals**2, one_minus_leverage))
        return found

    def excess(self, weights: Floats, squares: Floats, one_minus_leverage: Floats) -> "Excess":
        """`squares` are the residuals' squares times `weights`."""
        biological_share = 1 - weights * self.counting_variance
        expected = one_minus_leverage * self.small_count_factor
        capped = np.minimum(squares, LARGEST_SQUARE * one_minus_leverage)
        return Excess(biological_share * (capped - expected), np.square(biological_share) * expected)


class Excess(NamedTuple):
    """What each residual says of the log of its biological variance: twice the score, and twice the information."""

    score: Floats
    information: Floats


def updated_dispersions(dispersions: Floats, excess: Excess) -> Floats:
    """One step of Fisher's scoring, drawn towards the median gene."""
    information = excess.information.sum(axis=0)
    total = dispersions * np.maximum(information + excess.score.sum(axis=0), 0)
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
