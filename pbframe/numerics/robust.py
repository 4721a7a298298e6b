"""A test on deviance residuals that a few extreme samples cannot carry.

A deviance residual grows about as the cube root of a count, so a regression on null residuals is far less skewed
than the likelihood ratio. They are then clipped, but less where other samples show the same effect.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.comparison import Comparison
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design, level_sums
from pbframe.numerics.likelihood import means_and_weights
from pbframe.numerics.linear import Projector, combine, fitted

CLIP = 2.0  # root mean squares
SKEWNESS_PRIOR_DF = 20.0  # pulls the skewness of few residuals towards zero
# A sample may pass the clip by most of the effect that the other samples show, beyond what chance would.
SHARED_CREDIT, CHANCE_EFFECT = 0.9, 0.25


class Background(NamedTuple):
    """What the full fit says of each gene's residuals."""

    squares: Floats
    expected_squares: Floats
    skewness: Floats
    weight: Floats  # the samples' mean


class Evidence(NamedTuple):
    """What the clipped null residuals say of a contrast."""

    squares: Floats
    estimate: Floats  # of the contrast less its null value; only its sign is used
    skewness: Floats  # of the statistic's root
    relative_weight: Floats  # of the samples that the contrast leans on


@kernel
def _winsorise(values: Floats, effect: Floats, leverage: Floats, bound: Floats) -> Floats:
    """`effect` is what the tested columns fit of the values, and `leverage` each value's own part in that."""
    out = np.empty_like(values)
    for i in range(len(values)):
        for g in range(len(bound)):
            own = min(leverage[i, g], 0.999)
            shared = (effect[i, g] - own * values[i, g]) / (1.0 - own)
            low = SHARED_CREDIT * min(shared + CHANCE_EFFECT * bound[g], 0.0) - bound[g]
            high = SHARED_CREDIT * max(shared - CHANCE_EFFECT * bound[g], 0.0) + bound[g]
            out[i, g] = min(max(values[i, g], low), high)
    return out


def residual_spread(projector: Projector, residuals: Floats, variances: Floats, room: Floats) -> tuple[Floats, ...]:
    """From the full fit: the clipped variance and its degrees of freedom, then the rows of `Background`."""
    roots = np.sqrt(projector.weights)
    residuals = residuals - projector.standardised_fit(residuals, roots)[0]
    squares, df = dot(residuals, residuals), dot(room, variances)
    divisor = np.maximum(df, 1e-4)
    bound = np.sqrt(room * (CLIP**2 * squares / divisor))
    clipped = np.clip(residuals, -bound, bound, out=residuals)
    clipped -= projector.standardised_fit(clipped, roots)[0]
    clipped_squares = np.square(clipped)
    variance = clipped_squares.sum(axis=0) / divisor
    skewness = dot(clipped_squares, clipped) / ((divisor + SKEWNESS_PRIOR_DF) * variance**1.5 + 1e-100)
    return variance, df, squares, variances.sum(axis=0), skewness, projector.weights.mean(axis=0)


def evidence(
    comparison: Comparison, weights: Floats, residuals: Floats, variances: Floats, background: Background
) -> Evidence:
    outside = comparison.share_left_out
    roots = np.sqrt(weights)
    full, null = Projector(comparison.full, weights), Projector(comparison.null, weights)
    residuals -= null.standardised_fit(residuals, roots)[0]
    mean_square = dot(residuals, residuals) + outside * background.squares
    mean_square /= variances.sum(axis=0) + outside * background.expected_squares
    effect = full.standardised_fit(residuals, roots)[0]
    if comparison.df == 1:
        leverage = np.square(effect)
        leverage /= leverage.sum(axis=0) + 1e-300
    else:
        leverage = full.leverages() - null.leverages()
    clipped = _winsorise(residuals, effect, leverage, CLIP * np.sqrt(mean_square))
    explained, coefficients = full.standardised_fit(clipped, roots)
    explained -= null.standardised_fit(clipped, roots)[0]
    parts = np.square(explained)
    squares = parts.sum(axis=0)
    skewness = background.skewness * dot(parts, explained) / (squares**1.5 + 1e-100) * (comparison.df == 1)
    typical = (1 - outside) * weights.mean(axis=0) + outside * background.weight
    weight = dot(leverage, weights) / (comparison.df * typical)
    return Evidence(squares * comparison.own_variance, combine(comparison.weights, coefficients)[0], skewness, weight)


def statistic(found: Evidence, scale: Floats) -> Floats:
    """The squares over their variance, as a chi-square."""
    # What a gene varies beyond the working model grows with a sample's weight, and counting noise does not.
    squares = found.squares / np.clip(1 + (scale - 1) * found.relative_weight, scale / 2, 4 * scale)
    # Wilson and Hilferty's cube root, for a statistic that leans on a small group of skewed residuals.
    root = np.cbrt(1 + np.maximum(found.skewness * np.sqrt(squares) / 2, -0.2))
    return squares * np.square(3 / (1 + root + root * root))


def mixed_evidence(comparison: Comparison, problem: Problem, solution: Solution, deviances: Floats) -> Evidence:
    """The same with a random intercept: whole units are clipped among units, and samples within them."""
    codes, _, units = comparison.full
    precision = problem.level_precision
    means, weights = means_and_weights(solution.log_mean, problem.dispersion)
    roots = np.sqrt(weights)
    response = np.copysign(np.sqrt(deviances), problem.counts - means) / roots + solution.coefficients.levels[codes]
    full, null = (Projector(design, weights, precision) for design in (comparison.full, comparison.null))
    response -= _fixed_part(null, response)
    totals = level_sums(codes, units, weights)
    unit_error = np.sqrt(1 / precision + 1 / totals)

    def split(values: Floats) -> tuple[Floats, Floats]:
        by_unit = level_sums(codes, units, weights * values) / totals
        return by_unit / unit_error, roots * (values - by_unit[codes])

    parts, effects = split(response), split(_fixed_part(full, response))
    explained = dot(effects[0], effects[0]) + dot(effects[1], effects[1]) + 1e-300
    sizes = comparison.full.sizes
    between, within = (
        _winsorise(
            part,
            effect,
            np.minimum(comparison.df * effect**2 / explained, 0.5),
            CLIP * np.sqrt(dot(part, part) / count),
        )
        for part, effect, count in zip(parts, effects, (units, sizes[sizes > 1].sum()), strict=True)
    )
    within /= roots
    within += (between * unit_error - level_sums(codes, units, weights * within) / totals)[codes]
    squares = np.maximum(null.misfit(within) - full.misfit(within), 0)
    estimate = combine(comparison.weights, full.coefficients(within))[0]
    return Evidence(squares, estimate, np.zeros(len(squares)), np.ones(len(squares)))


def _fixed_part(projector: Projector, response: Floats) -> Floats:
    codes, dense, _ = projector.design
    return fitted(Design(np.full(len(codes), -1), dense, 0), projector.coefficients(response))
