"""How noisy each sample is across genes, from a weighted linear model of the log counts.

A bad sample drags its group's fit along and inflates every dispersion, which hides it. So samples are weighted by
their own noise in turn (as in Ritchie et al. 2006), which leaves the misfit with the sample that caused it.
"""

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.least_squares import Projector, fitted
from pbframe.numerics.residuals import EXACT_FIT, Residuals

ROUNDS = 5
PRIOR_DF = 4.0  # of a gene's variance around the typical one
PRIOR_GENES = 20.0  # of a sample's variance, likewise


def sample_noise(residuals: Residuals) -> tuple[Floats, Floats]:
    """Each sample's residual scale (NaN where it fits exactly), and samples x genes squared deletion residuals."""
    models = residuals.models
    response = np.log(residuals.observed + 0.5) - models.exposure.offset
    shifted = residuals.fitted + 0.5
    weights = 1 / (np.median(models.dispersion) + 1 / shifted)
    variance = np.ones((len(response), 1))
    for turn in range(ROUNDS):
        projector = Projector(models.design, weights / variance, models.precision)
        squares = projector.weights * np.square(response - fitted(models.design, projector.coefficients(response)))
        one_minus_leverage = np.maximum(1 - projector.leverages(), 0)
        totals, df = squares.sum(axis=0), one_minus_leverage.sum(axis=0)
        prior = PRIOR_DF * np.median(totals / np.maximum(df, EXACT_FIT)) + 1e-12
        if turn == 0:
            own = squares / np.maximum(one_minus_leverage, EXACT_FIT)
            deletion = own * (df - 1 + PRIOR_DF) / (np.maximum(totals - own, 0) + prior)
        scaled_squares = np.einsum("ig,g->i", squares, (df + PRIOR_DF) / (totals + prior))
        prior_df = PRIOR_GENES * one_minus_leverage.mean(axis=1) + EXACT_FIT
        variance[:, 0] = (variance[:, 0] * scaled_squares + prior_df) / (one_minus_leverage.sum(axis=1) + prior_df)
        variance /= np.median(variance)
    return np.where(one_minus_leverage.max(axis=1) > EXACT_FIT, np.sqrt(variance[:, 0]), np.nan), deletion
