"""How noisy each sample is across genes, from a weighted linear model of the log counts.

A bad sample drags its group's fit along and inflates every dispersion, which hides it. So samples are weighted by
their own noise in turn (as in Ritchie et al. 2006), which leaves the misfit with the sample that caused it.
"""

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.linear import Projector, fitted
from pbframe.numerics.residuals import LEAST_ROOM, Residuals

ROUNDS = 5
PRIOR_DF = 4.0  # of a gene's variance around the typical one
PRIOR_GENES = 20.0  # of a sample's variance, likewise


def sample_noise(residuals: Residuals) -> tuple[Floats, Floats]:
    """Each sample's residual scale (NaN where it fits exactly), and samples x genes squared deletion residuals."""
    genes = residuals.genes
    response = np.log(residuals.observed + 0.5) - genes.offset_column
    shifted = residuals.fitted + 0.5
    precision = 1 / (np.median(genes.dispersion) + 1 / shifted)
    variance = np.ones((len(response), 1))
    for turn in range(ROUNDS):
        projector = Projector(genes.design, precision / variance, genes.level_precision)
        squares = projector.weights * np.square(response - fitted(genes.design, projector.coefficients(response)))
        room = np.maximum(1 - projector.leverages(), 0)
        totals, df = squares.sum(axis=0), room.sum(axis=0)
        prior = PRIOR_DF * np.median(totals / np.maximum(df, LEAST_ROOM)) + 1e-12
        if turn == 0:
            own = squares / np.maximum(room, LEAST_ROOM)
            deletion = own * (df - 1 + PRIOR_DF) / (np.maximum(totals - own, 0) + prior)
        seen = np.einsum("ig,g->i", squares, (df + PRIOR_DF) / (totals + prior))
        pull = PRIOR_GENES * room.mean(axis=1) + LEAST_ROOM
        variance[:, 0] = (variance[:, 0] * seen + pull) / (room.sum(axis=1) + pull)
        variance /= np.median(variance)
    return np.where(room.max(axis=1) > LEAST_ROOM, np.sqrt(variance[:, 0]), np.nan), deletion
