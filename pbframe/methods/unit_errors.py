"""Each unit's part in the error of an estimate.

Units are independent, so these parts give the variance of any sum of estimates, over strata or over genes, however
the estimates are correlated.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from pbframe.methods.observations import Observations
from pbframe.methods.unit_scale import GENES_FOR_CORRELATION, TypicalGene
from pbframe.methods.working_fit import WorkingFit, WorkingModel
from pbframe.numerics.across_genes.trend import GENES_FOR_A_TREND
from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.layout import Combinations
from pbframe.numerics.robust.replication import UnitReplication
from pbframe.numerics.robust.unit_scores import unit_variance

LARGEST_VARIANCE = 25.0


class UnitErrors(NamedTuple):
    """Of one contrast's estimates on the natural log scale. Genes run along the last axis."""

    by_unit: Floats  # units x genes; their squares sum to the estimate's variance between units
    df: Floats
    expected: Floats  # that variance in a typical gene of this abundance, which the gene's own residuals do not enter
    counting: Floats  # the part of it that is counting noise
    crossed: Floats  # the further variance from random terms that cross the units


def effective_genes(by_unit: Floats, counting: Floats, df: Floats) -> float:
    """How many independent genes the most precise ones amount to, from how unequal their components are."""
    if len(counting) < GENES_FOR_A_TREND:
        return np.inf
    genes = counting <= np.sort(counting)[:GENES_FOR_CORRELATION][-1]
    scores = by_unit[:, genes] / (np.linalg.norm(by_unit[:, genes], axis=0) + 1e-300)
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-300
    most_df = int(np.quantile(df[genes], 0.9))
    components = np.linalg.eigvalsh(scores @ scores.T)[-max(most_df, 2) :]
    return float(np.clip((most_df + 1) * components.mean() ** 2 / (components.var() + 1e-300), 1, genes.sum()))


def errors_of_model(
    data: Observations, model: WorkingModel, weights: Combinations, executor: Executor | None, tamed: bool
) -> UnitErrors:
    stratum, (models, tamed_fit, first_order_fit, poisson_scale) = data.stratum, model
    working_fit = tamed_fit if tamed else first_order_fit
    task = partial(
        _block, working_fit, stratum.solver.weights(weights), stratum.replication(weights), TypicalGene.of(models)
    )
    found = models.map(task, executor)
    inflation = data.variance_inflation
    counting = np.minimum(found.counting * poisson_scale, found.expected)
    return found._replace(by_unit=found.by_unit * np.sqrt(inflation), counting=counting)


def _block(
    working_fit: Callable[[GeneModels], WorkingFit],
    weights: Combinations,
    replication: UnitReplication,
    typical: TypicalGene,
    models: GeneModels,
) -> UnitErrors:
    projector, residuals, fixed_part = working_fit(models)
    direction = projector.standardised(projector.inverse_times(weights))
    variance = np.maximum(dot(direction, direction), 1e-300)
    direction /= np.sqrt(variance)
    found, scores = unit_variance(direction, replication, projector, residuals)
    share, sample_weights = np.minimum(found.share, 1), direction[: len(fixed_part)] * projector.root_weights
    if_typical = typical.variance_of(sample_weights, models, projector.weights)
    # Where one side has no count, the model's variance is boundless. Real estimates stay within a few units.
    bounded = variance / (1 + variance / LARGEST_VARIANCE)
    within = np.maximum(dot(sample_weights, sample_weights / projector.weights), 1e-6)
    return UnitErrors(
        (scores * np.sqrt(bounded * share)).astype(np.float32),
        found.df,
        bounded * share * np.maximum(if_typical, 1e-6),
        bounded * within,
        bounded * (1 - share),
    )
