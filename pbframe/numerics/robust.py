"""A test on deviance residuals that a few extreme samples cannot carry.

A deviance residual grows about as the cube root of a count, so a regression on null residuals is far less skewed
than the likelihood ratio. They are then clipped, but less where other samples show the same effect.
"""

import numpy as np

from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.comparison import Comparison
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design, level_sums
from pbframe.numerics.likelihood import means_and_weights
from pbframe.numerics.linear import Projector, combine, fitted

CLIP = 2.0  # root mean squares
SHARED_CREDIT = 0.5  # of the effect that the other samples show, by which a sample may pass the clip


@kernel
def _winsorise(values: Floats, effect: Floats, leverage: Floats, bound: Floats) -> Floats:
    """`effect` is what the tested columns fit of the values, and `leverage` each value's own part in that."""
    out = np.empty_like(values)
    for i in range(len(values)):
        for g in range(len(bound)):
            own = min(leverage[i, g], 0.999)
            shared = SHARED_CREDIT * (effect[i, g] - own * values[i, g]) / (1.0 - own)
            out[i, g] = min(max(values[i, g], min(shared, 0.0) - bound[g]), max(shared, 0.0) + bound[g])
    return out


def residual_spread(projector: Projector, residuals: Floats, variances: Floats, room: Floats) -> tuple[Floats, ...]:
    """From the full fit: the clipped variance, its degrees of freedom, and the raw squares with their expectation."""
    roots = np.sqrt(projector.weights)
    residuals = residuals - projector.standardised_fit(residuals, roots)[0]
    squares, df = dot(residuals, residuals), dot(room, variances)
    divisor = np.maximum(df, 1e-4)
    bound = np.sqrt(room * (CLIP**2 * squares / divisor))
    clipped = np.clip(residuals, -bound, bound, out=residuals)
    clipped -= projector.standardised_fit(clipped, roots)[0]
    return dot(clipped, clipped) / divisor, df, squares, variances.sum(axis=0)


def evidence(
    comparison: Comparison, weights: Floats, residuals: Floats, variances: Floats, elsewhere: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """The sum of squares that the contrast explains in the clipped null residuals, and its estimate from them.

    `elsewhere` holds the squares, and their expectation, of the samples that a local test leaves out.
    """
    roots = np.sqrt(weights)
    full, null = Projector(comparison.full, weights), Projector(comparison.null, weights)
    residuals -= null.standardised_fit(residuals, roots)[0]
    mean_square = (dot(residuals, residuals) + elsewhere[0]) / (variances.sum(axis=0) + elsewhere[1])
    effect = full.standardised_fit(residuals, roots)[0]
    if comparison.df == 1:
        leverage = np.square(effect)
        leverage /= leverage.sum(axis=0) + 1e-300
    else:
        leverage = full.leverages() - null.leverages()
    clipped = _winsorise(residuals, effect, leverage, CLIP * np.sqrt(mean_square))
    explained, coefficients = full.standardised_fit(clipped, roots)
    explained -= null.standardised_fit(clipped, roots)[0]
    return dot(explained, explained), combine(comparison.weights, coefficients)[0]


def mixed_evidence(
    comparison: Comparison, problem: Problem, solution: Solution, deviances: Floats
) -> tuple[Floats, Floats]:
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
    return np.maximum(null.misfit(within) - full.misfit(within), 0), combine(
        comparison.weights, full.coefficients(within)
    )[0]


def _fixed_part(projector: Projector, response: Floats) -> Floats:
    codes, dense, _ = projector.design
    return fitted(Design(np.full(len(codes), -1), dense, 0), projector.coefficients(response))
