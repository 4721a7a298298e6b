"""`normalize="robust"`: offsets under which the commonest change is none.

Each sample is first levelled with its own group, by residuals that count zeros like any other value. Then each of the
design's effects is centred on its mode over the genes, which many genes moving one way do not shift.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pbframe.numerics.across_genes.pilot import PILOT_DISPERSION, Pilot
from pbframe.numerics.arrays import Counts, Floats

RESIDUAL_CLIP = 1.5  # standard deviations: Huber's, at 96% efficiency
BANDWIDTH = 0.8  # of the kernel that finds a mode, in standard errors
MEAN_SHIFTS = 12
# An effect's genes are taken to scatter by more than their errors, once a quarter of them no longer lie within this
# many errors of the centre. For normal errors alone it is 0.32, and 0.5 leaves room for a third of them to change.
QUARTILE_DISTANCE = 0.5
# A second mode is a rival if it has this share of the first one's height, and stands this far above the dip between.
RIVAL_HEIGHT, RIVAL_OVER_DIP = 0.6, 1.3


def rough_offsets(counts: Counts, gene_offsets: Floats | float, library_size: Floats) -> Floats:
    """Each sample's log depth, from sums in which no abundant gene weighs more than another."""
    rates = counts.sum(axis=0) / library_size.sum()
    weights = 1 / (1 + PILOT_DISPERSION * rates * np.median(library_size))
    return np.log((counts / np.exp(gene_offsets)) @ weights + 0.5)


def sample_shifts(pilot: Pilot) -> Floats:
    """What each sample's residuals have in common."""
    root_weights = np.sqrt(pilot.weights(pilot.dispersions, np.ones(len(pilot.residuals))))
    weights, standardised = np.square(root_weights), np.empty_like(root_weights)
    shifts = np.zeros(len(root_weights))
    for _ in range(3):
        np.subtract(pilot.residuals, shifts[:, None], out=standardised)
        standardised *= root_weights
        # Clipping is around each sample's own spread, so that a noisy sample is not cut on its long side alone.
        mean_square = np.vecdot(standardised, standardised) / standardised.shape[1]
        clip = RESIDUAL_CLIP * np.sqrt(np.maximum(mean_square, 1))[:, None]
        slope = np.vecdot(weights, np.abs(standardised) < clip) + 1
        shifts += np.vecdot(root_weights, np.clip(standardised, -clip, clip, out=standardised)) / slope
    return shifts


class GeneEffects(NamedTuple):
    """effects x genes, on the natural log scale."""

    values: Floats
    variances: Floats

    @classmethod
    def of(cls, pilot: Pilot, estimates: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> "GeneEffects":
        return cls(*estimates(pilot.log_rates, np.minimum(pilot.counting_variance, 1e12) + pilot.dispersions))


def modes(effects: GeneEffects) -> Floats:
    """For each effect, the value that most genes agree with, found by mean shift from the weighted median."""
    values, variances = effects
    order = np.argsort(values, axis=1)
    cumulative = np.cumsum(np.take_along_axis(variances, order, axis=1) ** -0.5, axis=1)
    middle = (cumulative < cumulative[:, -1:] / 2).sum(axis=1, keepdims=True)
    centre = np.take_along_axis(values, np.take_along_axis(order, middle, axis=1), axis=1)
    # Between cell types, say, nearly every gene differs. The kernel is then as wide as their scatter.
    scatter = np.quantile(np.square((values - centre) / QUARTILE_DISTANCE) - variances, 0.25, axis=1, keepdims=True)
    precision = 1 / (variances + np.maximum(scatter, 0))
    for _ in range(MEAN_SHIFTS):
        weights = precision * np.exp(-0.5 * np.square(values - centre) * precision / BANDWIDTH**2)
        centre = centre + ((values - centre) * weights).sum(axis=1, keepdims=True) / (
            weights.sum(axis=1, keepdims=True) + 1e-300
        )
    return centre[:, 0]


def rival_mode(effect: GeneEffects) -> float:
    """Of one centred effect: another value that nearly as many genes agree with, or else zero."""
    values, variances = effect
    if np.mean(np.square(values) > 4 * variances) < RIVAL_HEIGHT / 2:
        return 0.0
    best, best_height = 0.0, 0.0
    for end in np.quantile(values, [0.05, 0.95]):
        places = np.linspace(0, end, 40)
        heights = np.exp(-0.5 * np.square(values - places[:, None]) / (BANDWIDTH**2 * variances)).sum(axis=1)
        peaks = heights * (heights > RIVAL_OVER_DIP * np.minimum.accumulate(heights))
        if peaks.max() > max(RIVAL_HEIGHT * heights[0], best_height):
            best, best_height = float(places[peaks.argmax()]), peaks.max()
    return best
