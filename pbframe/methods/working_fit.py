"""A method's fit as a weighted linear model, from which the units' scores are taken."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dense_floats
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.likelihood import unit_deviances
from pbframe.numerics.small_counts import CentredResiduals, MomentTable, centred_residuals


class WorkingFit(NamedTuple):
    """A block of fitted genes as a weighted linear model."""

    projector: Projector
    residuals: CentredResiduals  # whose values are a standardised response
    fixed_part: Floats  # Xβ


class WorkingModel(NamedTuple):
    """All of a stratum's genes, and how to make a `WorkingFit` of any block of them."""

    models: GeneModels
    fit: Callable[[GeneModels], WorkingFit]
    first_order_fit: Callable[[GeneModels], WorkingFit]  # whose residuals are those that move the estimates
    poisson_scale: Floats  # the scale of a gene that has only counting noise

    @classmethod
    def of_counts(cls, models: GeneModels, table: MomentTable) -> "WorkingModel":
        by_deviance, by_pearson = (partial(_count_working_fit, table, pearson) for pearson in (False, True))
        return cls(models, by_deviance, by_pearson, 1 / (1 + models.dispersion * models.counts.mean(axis=0)))


def _count_working_fit(table: MomentTable, pearson: bool, models: GeneModels) -> WorkingFit:
    """Of an NB model, with centred deviance residuals or else Pearson's."""
    counts, log_mean = dense_floats(models.counts), models.log_mean()
    projector = models.projector(log_mean)
    centred = centred_residuals(
        table,
        models.count_dispersion.by_sample,
        counts,
        log_mean,
        unit_deviances(counts, log_mean, models.count_dispersion),
    )
    values = (counts * np.exp(-log_mean) - 1) * projector.root_weights if pearson else centred.values
    with_effects = projector.standardised_residuals(values, models.coefficients)
    return WorkingFit(projector, centred._replace(values=with_effects), models.fixed_part())
