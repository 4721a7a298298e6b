"""A weighted Gaussian model of log counts per million (Law et al. 2014), here on the natural log scale."""

import numpy as np

from pbframe.numerics.arrays import Floats, dense_floats, dot
from pbframe.numerics.comparison import Comparison
from pbframe.numerics.evidence import joint_wald
from pbframe.numerics.genes import Estimates, Genes
from pbframe.numerics.layout import Combinations
from pbframe.numerics.linear import Projector, combine, fitted, variances

Curve = tuple[Floats, Floats]  # the root of the residual standard deviation, against the log count
SPAN = 0.5


def _response(genes: Genes) -> Floats:
    return np.log(dense_floats(genes.counts) + 0.5) - genes.offset_column


def _residual_variance(projector: Projector, response: Floats) -> Floats:
    residuals = response - fitted(projector.design, projector.coefficients(response))
    return dot(projector.weights * residuals, residuals) / (len(response) - projector.design.columns)


def trend_points(genes: Genes) -> tuple[Floats, Floats]:
    response = _response(genes)
    variance = _residual_variance(Projector(genes.design, np.ones_like(response)), response)
    return response.mean(axis=0) + genes.offset.mean(), variance**0.25


def _weighted(curve: Curve, genes: Genes) -> tuple[Projector, Floats]:
    response = _response(genes)
    log_counts = fitted(genes.design, Projector(genes.design, np.ones_like(response)).coefficients(response))
    return Projector(genes.design, weights_at(curve, log_counts + genes.offset_column)), response


def weights_at(curve: Curve, log_counts: Floats) -> Floats:
    return 1 / np.square(np.square(np.maximum(np.interp(log_counts, *curve), 1e-3)))


def variance_block(curve: Curve, genes: Genes) -> tuple[Floats]:
    return (_residual_variance(*_weighted(curve, genes)),)


def estimate_block(curve: Curve, combinations: Combinations, genes: Genes) -> Estimates:
    projector, response = _weighted(curve, genes)
    value = combine(combinations, projector.coefficients(response))
    return Estimates(value, variances(combinations, projector.information), np.zeros(value.shape, dtype=bool), value)


def joint_block(curve: Curve, comparison: Comparison, genes: Genes) -> tuple[Floats]:
    projector, response = _weighted(curve, genes)
    return (joint_wald(comparison, projector.weights, genes.level_precision, response),)
