"""`hidden=`: add to a stratum's design the factors that its counts show."""

from dataclasses import replace

import numpy as np

from pbframe.fitting.preparation import FEWEST_GENES
from pbframe.methods.observations import Observations
from pbframe.numerics.across_genes.centring import GeneEffects
from pbframe.numerics.across_genes.latent import Spectrum, parts_along_effects
from pbframe.numerics.across_genes.pilot import Pilot, pilot_genes
from pbframe.numerics.arrays import dot

GENES_FOR_FACTORS, MOST_COUNTS = 3000, 1_000_000
RESIDUAL_CLIP = 3.0  # standard deviations, so that a single count makes no factor


def with_hidden_factors(data: Observations, wanted: str | int) -> Observations:
    """`wanted` is a number, or "auto". A stratum gets no more than leave it half its degrees of freedom."""
    stratum, basis = data.stratum, data.stratum.basis
    if data.counts.shape[1] < FEWEST_GENES or basis.residual_df < 2:
        return data
    genes = pilot_genes(data.counts, GENES_FOR_FACTORS, MOST_COUNTS)
    pilot = Pilot.of(stratum.fixed_design, data.counts.take(genes, axis=1), data.exposure.of_genes(genes).offset)
    total = pilot.dispersions + pilot.counting_variance
    clip = RESIDUAL_CLIP * np.sqrt(total)
    residuals = basis.residuals(np.clip(pilot.residuals, -clip, clip))
    spectrum = Spectrum.of(residuals, basis.residual_df)
    is_shared = spectrum.is_shared(stratum.units)
    if isinstance(wanted, str):
        chosen = np.flatnonzero(is_shared[: spectrum.clear_factors(basis.residual_df)])
    else:
        chosen = np.argsort(~is_shared, kind="stable")[: min(wanted, basis.residual_df // 2)]
    scores = spectrum.scores[:, chosen]
    if not scores.size:
        return data
    loadings = scores.T @ residuals
    left = residuals - scores @ loadings
    noise = dot(left, left)
    noise = noise + 4 * np.median(noise) / (basis.residual_df - len(chosen))
    effects = stratum.effects
    factors = scores + effects.in_samples(
        parts_along_effects(GeneEffects.of(pilot, effects.estimates), loadings, noise)
    )
    factors -= factors.mean(axis=0)
    extended = stratum.extended(factors / factors.std(axis=0))
    return replace(data, stratum=extended, variance_inflation=spectrum.overfit(chosen, basis.residual_df))
