"""Hidden factors: what many genes share, and the design does not explain (after Wang et al. 2017).

Residuals show a factor only where it is orthogonal to the design. Its part along each of the design's effects is found
by regressing the genes' effects on their loadings, robustly, since most genes have no true effect.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.centring import GeneEffects
from pbframe.numerics.across_genes.components import leading_components
from pbframe.numerics.arrays import Flags, Floats, Ints, dot
from pbframe.numerics.layout import level_sums

# A factor is kept if its eigenvalue is this many times the largest that independent genes would give.
BEYOND_NOISE = 1.6
MOST_FACTORS, MOST_SHARE_OF_DF = 30, 1 / 3
ONE_UNIT_SHARE = 0.5  # of a component's variance, beyond which it shows a noisy unit and no factor
BIWEIGHT, ROUNDS = 3.5, 6  # Tukey's, in robust standard deviations


class Spectrum(NamedTuple):
    """The principal components of a pilot's standardised residuals."""

    shares: Floats  # of their variance, largest first
    scores: Floats  # samples x components, each of length one
    largest_by_chance: float  # the share that independent genes would give the first

    @classmethod
    def of(cls, residuals: Floats, df: int, components: int | None = None) -> "Spectrum":
        genes = residuals.shape[1]
        standardised = residuals / np.sqrt(dot(residuals, residuals) * genes + 1e-300)
        scores = leading_components(standardised, components or df)
        shares = np.square(scores).sum(axis=0)
        return cls(shares, scores / np.sqrt(shares), (1 + np.sqrt(df / genes)) ** 2 / df)

    def clear_factors(self, df: int) -> int:
        """How many stand out from what is left once the earlier ones are removed."""
        before = np.arange(len(self.shares))
        left = 1 - (np.cumsum(self.shares) - self.shares)
        clear = self.shares > BEYOND_NOISE * self.largest_by_chance * left * df / (df - before)
        return int(min(np.cumprod(clear).sum(), MOST_SHARE_OF_DF * df, MOST_FACTORS))

    def is_shared(self, units: Ints) -> Flags:
        """Whether each component is spread over several units."""
        return level_sums(units, int(units.max()) + 1, np.square(self.scores)).max(axis=0) <= ONE_UNIT_SHARE

    def overfit(self, factors: Ints, df: int) -> float:
        """How much more variance these components leave in a contrast than in the residuals that they were learnt from.

        A factor learnt from `df` directions leans towards each later component, by about their ratio over `df`.
        """
        kept, later = self.shares[factors, None], np.delete(self.shares, factors)
        growth = 1 + np.minimum(later / kept, 1).sum(axis=0) / df
        return float(growth @ later / later.sum()) if len(later) else 1.0


def parts_along_effects(effects: GeneEffects, loadings: Floats, noise: Floats) -> Floats:
    """effects x factors. `loadings` is factors x genes, and `noise` each gene's variance beside the factors."""
    predictors = np.vstack([loadings, np.ones(loadings.shape[1])])  # the constant stands for an error of normalisation
    ridge = 1e-9 * np.eye(len(predictors))
    found = np.empty((len(effects.values), len(loadings)))
    for row, values in enumerate(effects.values):
        weights = precision = 1 / noise
        for turn in range(ROUNDS):
            slopes = np.linalg.solve((predictors * weights) @ predictors.T + ridge, predictors @ (weights * values))
            misfit = np.abs(values - slopes @ predictors) * np.sqrt(precision)
            misfit /= 1.4826 * np.median(misfit) + 1e-300
            # Huber's weights lead to the right optimum, and the biweight then ignores the true effects.
            weights = precision * (
                1 / np.maximum(misfit, 1) if turn < 2 else np.square(np.maximum(1 - np.square(misfit / BIWEIGHT), 0))
            )
        found[row] = slopes[:-1]
    return found
