"""Each sample's factor k on the biological variance, so that Var(Y) = μ + αkμ² (after Liu et al. 2015).

log k is a regression on the sample's groups, cells and depth, plus a part of its own. That part is shrunk by how
uncertain it is, which depends on how many independent genes the correlated ones amount to.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.pilot import Pilot, updated_dispersions
from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.least_squares import Projector

# A sample's own part is estimated from the very residuals that it then weighs, which makes them look too small. It is
# shrunk as if its error were this many times larger.
OWN_PART_CAUTION = 4.0
PAIRED_LEVERAGE = 0.45
ROUNDS = 4
COEFFICIENT_PRIOR = 2.0  # the variance of each regression coefficient, which only keeps small groups within reason
MOST_FACTOR = 30.0


class SampleFactors(NamedTuple):
    """What the genes say together of the samples."""

    factors: Floats  # with a geometric mean of one
    effective_genes: float


def sample_factors(pilot: Pilot, covariates: Floats, independent: bool) -> SampleFactors:
    """`covariates` is samples x columns.

    Each round weighs the fit by the last one's factors, which leaves a misfit with the sample that caused it. In pairs,
    or where residuals are not `independent`, nothing shows which that is, and more rounds would only pick one.
    """
    dispersions, log_factors = pilot.dispersions, np.zeros(len(covariates))
    is_like_pairs = pilot.design.columns > PAIRED_LEVERAGE * len(covariates)
    for turn in range(ROUNDS if independent and not is_like_pairs else 1):
        projector = Projector(pilot.design, pilot.weights(dispersions, np.exp(log_factors)))
        standardised = pilot.residuals * projector.root_weights
        standardised -= projector.standardised_fit(standardised)
        one_minus_leverage = np.maximum(1 - projector.leverages(), 0)
        excess = pilot.excess(projector.weights, np.square(standardised), one_minus_leverage)
        if turn < 2:
            genes = effective_genes(standardised, one_minus_leverage.mean(axis=1))
        dispersions = updated_dispersions(dispersions, excess.by_gene())
        score, information = excess.score.mean(axis=1), excess.information.mean(axis=1) + 1e-9
        unshrunk = log_factors + np.log(np.clip(1 + score / information, 1 / 4, MOST_FACTOR))
        # A residual holds other samples' noise too, so a sample's own variance is less certain than its group's.
        error = 2 / (genes * information * one_minus_leverage.mean(axis=1) + 1e-6)
        log_factors = _shrunk(unshrunk, error, covariates)
        dispersions = dispersions * np.exp(log_factors.mean())
        log_factors = np.clip(log_factors - log_factors.mean(), -np.log(MOST_FACTOR), np.log(MOST_FACTOR))
    return SampleFactors(np.exp(log_factors - log_factors.mean()), genes)


def effective_genes(standardised: Floats, one_minus_leverage: Floats) -> float:
    """How many independent genes would make the samples' residuals correlate as much by chance (Efron 2009)."""
    (samples, genes), df = standardised.shape, one_minus_leverage.sum()
    values = standardised / (np.sqrt(dot(standardised, standardised)) + 1e-300)
    # Each sample is brought to its expected size, since unequal sizes are what is to be estimated.
    values *= np.sqrt(one_minus_leverage / (np.square(values).sum(axis=1) + 1e-300))[:, None]
    products = values @ values.T if samples < genes else values.T @ values
    free_correlations = max(df * (df - 1) / 2, 0.5)
    return float(np.clip(2 * free_correlations / max(np.square(products).sum() - df, 1e-9), 1, genes))


def _shrunk(values: Floats, error: Floats, covariates: Floats) -> Floats:
    """Posterior means, where the values scatter around a ridge regression by more than their errors."""
    columns = np.column_stack([np.ones(len(values)), covariates])
    prior = np.diag([1e-9, *np.full(covariates.shape[1], 1 / COEFFICIENT_PRIOR)])
    own_variance = 0.1
    for _ in range(5):
        weights = 1 / (error + own_variance)
        solver = np.linalg.solve((columns.T * weights) @ columns + prior, columns.T * weights)
        regression, leverage = columns @ (solver @ values), np.einsum("ij,ji->i", columns, solver)
        information = np.square(weights) * (1 - leverage)
        beyond_error = np.square(weights * (values - regression)).sum() - information @ error
        own_variance, last = max(beyond_error / (information.sum() + 1e-12), 0), own_variance
        if own_variance == last:
            break
    return regression + (values - regression) * own_variance / (own_variance + OWN_PART_CAUTION * error)
