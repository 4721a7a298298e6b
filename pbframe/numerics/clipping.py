"""A test on deviance residuals that a few extreme samples cannot carry.

Near the mean, a deviance residual grows about as the cube root of a count, so a regression on null residuals is far
less skewed than the likelihood ratio. Residuals are clipped twice, each time at `CLIP` root mean squares:

- The full model's give the variance. Each is clipped in proportion to its own standard deviation, √(1 - leverage).
- The null model's give the effect. They hold any true effect, so they may go further where other samples agree.

Under the null hypothesis the two lose about the same share of their variance, so no consistency factor is applied.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.jit import kernel
from pbframe.numerics.layout import Design, level_sums
from pbframe.numerics.likelihood import moments
from pbframe.numerics.linear import Projector, combine, fitted
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.small_counts import CentredResiduals

CLIP = 2.0  # in root mean squares of a gene's residuals
SKEWNESS_PRIOR_DF = 20.0  # shrinks the skewness of few residuals towards zero
# Samples that agree are evidence. So a residual may pass the clip by SHARED_EFFECT_ALLOWED of the effect that the other
# samples show, once CHANCE_EFFECT of the clip is taken off that effect as what chance alone would give.
SHARED_EFFECT_ALLOWED, CHANCE_EFFECT = 0.9, 0.25


class FullFitResiduals(NamedTuple):
    """A summary of each gene's residuals from the full model."""

    clipped_variance: Floats
    df: Floats
    clipped_skewness: Floats
    sum_of_squares: Floats  # before clipping
    expected_sum_of_squares: Floats  # under the NB with the working dispersion, had nothing been fitted
    mean_weight: Floats  # of the samples' working weights


class ClippedRegression(NamedTuple):
    """The regression of each gene's clipped null residuals on the tested columns."""

    explained_squares: Floats
    estimate: Floats  # of the contrast less its null value; only its sign is used
    skewness: Floats  # of the t, signed so that it is positive where the observed effect lies in the long tail
    relative_weight: Floats  # of the samples that the contrast leans on, over the mean weight of all


@kernel
def winsorise(values: Floats, effect: Floats, leverage: Floats, clip: Floats) -> Floats:
    """`effect` is what the tested columns fit of the values, and `leverage` each value's own part in that."""
    out = np.empty_like(values)
    for i in range(len(values)):
        for g in range(len(clip)):
            own_part = min(leverage[i, g], 0.999)
            effect_of_others = (effect[i, g] - own_part * values[i, g]) / (1.0 - own_part)
            low = SHARED_EFFECT_ALLOWED * min(effect_of_others + CHANCE_EFFECT * clip[g], 0.0) - clip[g]
            high = SHARED_EFFECT_ALLOWED * max(effect_of_others - CHANCE_EFFECT * clip[g], 0.0) + clip[g]
            out[i, g] = min(max(values[i, g], low), high)
    return out


def summarise_full_fit(full: Projector, centred: CentredResiduals, one_minus_leverage: Floats) -> FullFitResiduals:
    root_weights = np.sqrt(full.weights)
    # Deviance residuals are only nearly orthogonal to the design, and clipped ones less so.
    residuals = centred.values - full.standardised_fit(centred.values, root_weights)
    sum_of_squares, df = dot(residuals, residuals), dot(one_minus_leverage, centred.variances)
    positive_df = np.maximum(df, 1e-4)
    clip = np.sqrt(one_minus_leverage * (CLIP**2 * sum_of_squares / positive_df))
    clipped = np.clip(residuals, -clip, clip, out=residuals)
    clipped -= full.standardised_fit(clipped, root_weights)
    squares = np.square(clipped)
    variance = squares.sum(axis=0) / positive_df
    return FullFitResiduals(
        clipped_variance=variance,
        df=df,
        clipped_skewness=dot(squares, clipped) / ((positive_df + SKEWNESS_PRIOR_DF) * variance**1.5 + 1e-100),
        sum_of_squares=sum_of_squares,
        expected_sum_of_squares=centred.variances.sum(axis=0),
        mean_weight=full.weights.mean(axis=0),
    )


def regress_clipped(
    nested: NestedDesigns, weights: Floats, centred: CentredResiduals, full_fit: FullFitResiduals
) -> ClippedRegression:
    """`weights` and `centred` come from the null fit. In a local test, `full_fit` speaks for the samples left out."""
    left_out = nested.share_of_samples_left_out
    root_weights = np.sqrt(weights)
    full, null = Projector(nested.full, weights), Projector(nested.null, weights)  # both at the null fit's weights
    residuals = centred.values
    residuals -= null.standardised_fit(residuals, root_weights)

    mean_square = dot(residuals, residuals) + left_out * full_fit.sum_of_squares
    mean_square /= centred.variances.sum(axis=0) + left_out * full_fit.expected_sum_of_squares
    effect = full.standardised_fit(residuals, root_weights)
    # Each sample's leverage on the tested columns. With one such column, it is proportional to the squared effect.
    if nested.df == 1:
        partial_leverage = np.square(effect)
        partial_leverage /= partial_leverage.sum(axis=0) + 1e-300
    else:
        partial_leverage = full.leverages() - null.leverages()
    clipped = winsorise(residuals, effect, partial_leverage, CLIP * np.sqrt(mean_square))

    coefficients = full.standardised_coefficients(clipped, root_weights)
    explained = fitted(nested.full, coefficients)
    explained *= root_weights
    explained -= null.standardised_fit(clipped, root_weights)
    squares = np.square(explained)
    explained_squares = squares.sum(axis=0)
    # A weighted sum of residuals has their skewness times the sum of its cubed weights. A joint test is not corrected.
    skewness = np.zeros(len(explained_squares))
    if nested.df == 1:
        skewness = full_fit.clipped_skewness * dot(squares, explained) / (explained_squares**1.5 + 1e-100)
    mean_weight = (1 - left_out) * weights.mean(axis=0) + left_out * full_fit.mean_weight
    return ClippedRegression(
        explained_squares=explained_squares * nested.local_variance_share,
        estimate=combine(nested.contrast, coefficients)[0],
        skewness=skewness,
        relative_weight=dot(partial_leverage, weights) / (nested.df * mean_weight),
    )


def clipped_chi_square(regression: ClippedRegression, scale: Floats) -> Floats:
    """The explained squares over their variance. `scale` is the moderated variance of the clipped residuals."""
    # A residual with working weight w has variance about 1 + (the gene's α - the working α) w. `scale` estimates that
    # at the mean weight, and the contrast needs it at the weights that it leans on. The bounds keep this linear
    # correction from running away.
    variance = np.clip(1 + (scale - 1) * regression.relative_weight, scale / 2, 4 * scale)
    chi_square = regression.explained_squares / variance
    # Wilson and Hilferty's cube root makes a z of skewness γ nearly normal: z' = (6/γ)(∛(1 + γz/2) - 1). That equals
    # 3z / (1 + r + r²) with r the cube root, which also holds at γ = 0. Their constant γ/6 is left out, so that zero
    # stays zero. The floor limits the gain on the short tail.
    root = np.cbrt(1 + np.maximum(regression.skewness * np.sqrt(chi_square) / 2, -0.2))
    return chi_square * np.square(3 / (1 + root + root * root))


def regress_clipped_by_unit(
    nested: NestedDesigns, problem: Problem, solution: Solution, deviances: Floats
) -> ClippedRegression:
    """The same with a random intercept: whole units are clipped among units, and samples within them."""
    codes, units = nested.full.codes, nested.full.levels
    precision = problem.level_precision
    means, weights = moments(solution.log_mean, problem.dispersion)
    root_weights = np.sqrt(weights)
    # Residuals on the scale of log means, with each unit's fitted effect put back.
    response = np.copysign(np.sqrt(deviances), problem.counts - means) / root_weights
    response += solution.coefficients.levels[codes]
    full, null = (Projector(design, weights, precision) for design in (nested.full, nested.null))
    response -= _fixed_part(null, response)
    unit_weight = level_sums(codes, units, weights)
    unit_error = np.sqrt(1 / precision + 1 / unit_weight)

    def between_and_within(values: Floats) -> tuple[Floats, Floats]:
        unit_means = level_sums(codes, units, weights * values) / unit_weight
        return unit_means / unit_error, root_weights * (values - unit_means[codes])

    between, within = between_and_within(response)
    effect_between, effect_within = between_and_within(_fixed_part(full, response))
    explained = dot(effect_between, effect_between) + dot(effect_within, effect_within) + 1e-300

    def clip(values: Floats, effect: Floats, count: int) -> Floats:
        leverage = np.minimum(nested.df * effect**2 / explained, 0.5)
        return winsorise(values, effect, leverage, CLIP * np.sqrt(dot(values, values) / count))

    sizes = nested.full.sizes
    clipped = clip(within, effect_within, sizes[sizes > 1].sum()) / root_weights
    unit_means = clip(between, effect_between, units) * unit_error
    clipped += (unit_means - level_sums(codes, units, weights * clipped) / unit_weight)[codes]
    squares = np.maximum(null.residual_sum_of_squares(clipped) - full.residual_sum_of_squares(clipped), 0)
    estimate = combine(nested.contrast, full.coefficients(clipped))[0]
    return ClippedRegression(squares, estimate, skewness=np.zeros(len(squares)), relative_weight=np.ones(len(squares)))


def _fixed_part(projector: Projector, response: Floats) -> Floats:
    without_units = Design(np.full(len(response), -1), projector.design.dense, 0)
    return fitted(without_units, projector.coefficients(response))
