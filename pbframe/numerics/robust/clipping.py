"""A test on deviance residuals that a few extreme samples cannot carry.

Near the mean, a deviance residual grows about as the cube root of a count, so a regression on null residuals is far
less skewed than the likelihood ratio. Residuals are clipped twice, each time at `CLIP` root mean squares:

- The full model's give the variance. Each is clipped in proportion to its own standard deviation, √(1 - leverage).
- The null model's give the effect. They hold any true effect, so they may go further where other samples agree.

Under the null hypothesis the two lose about the same share of their variance, so no consistency factor is applied.
"""

from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, dense_floats, dot
from pbframe.numerics.jit import kernel
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.linear import combine
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.small_counts import CentredResiduals

CLIP = 2.0  # in root mean squares of a gene's residuals
CLIPPED_NORMAL_VARIANCE = 0.92  # the share of a normal variance that this clip leaves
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
    mean_weight: Floats  # of the samples' working weights times their factors


class ClippedRegression(NamedTuple):
    """The regression of each gene's clipped null residuals on the tested columns."""

    explained_squares: Floats
    estimate: Floats  # of the contrast less its null value; only its sign is used
    skewness: Floats  # of the t, signed so that it is positive where the observed effect lies in the long tail
    relative_weight: Floats  # of the samples that the contrast leans on, over the mean weight of all
    unit_loading: Floats  # where whole units are clipped; see `unit_scores.unit_loading`

    @classmethod
    def uncorrected(cls, explained_squares: Floats, estimate: Floats) -> "ClippedRegression":
        return cls(
            explained_squares, estimate, np.zeros(len(estimate)), np.ones(len(estimate)), np.zeros(len(estimate))
        )


@kernel
def winsorise(values: Floats, effect: Floats, leverage: Floats, clip: Floats) -> None:
    """In place. `effect` is what the tested columns fit of the values, and `leverage` each value's own part in that."""
    for i in range(len(values)):
        for g in range(len(clip)):
            own_part = min(leverage[i, g], 0.999)
            effect_of_others = (effect[i, g] - own_part * values[i, g]) / (1.0 - own_part)
            low = SHARED_EFFECT_ALLOWED * min(effect_of_others + CHANCE_EFFECT * clip[g], 0.0) - clip[g]
            high = SHARED_EFFECT_ALLOWED * max(effect_of_others - CHANCE_EFFECT * clip[g], 0.0) + clip[g]
            values[i, g] = min(max(values[i, g], low), high)


def summarise_full_fit(
    full: Projector, centred: CentredResiduals, one_minus_leverage: Floats, sample_factors: Floats
) -> FullFitResiduals:
    """`sample_factors` multiply the samples' dispersions."""
    # Deviance residuals are only nearly orthogonal to the design, and clipped ones less so.
    residuals = centred.values - full.standardised_fit(centred.values)
    sum_of_squares, df = dot(residuals, residuals), dot(one_minus_leverage, centred.variances)
    positive_df = np.maximum(df, 1e-4)
    clip = np.sqrt(one_minus_leverage * (CLIP**2 * sum_of_squares / positive_df))
    clipped = np.clip(residuals, -clip, clip, out=residuals)
    clipped -= full.standardised_fit(clipped)
    squares = np.square(clipped)
    variance = squares.sum(axis=0) / positive_df
    return FullFitResiduals(
        clipped_variance=variance,
        df=df,
        clipped_skewness=dot(squares, clipped) / ((positive_df + SKEWNESS_PRIOR_DF) * variance**1.5 + 1e-100),
        sum_of_squares=sum_of_squares,
        expected_sum_of_squares=centred.variances.sum(axis=0),
        mean_weight=sample_factors @ full.weights / len(sample_factors),
    )


def regress_clipped(
    nested: NestedDesigns,
    weights: Floats,
    centred: CentredResiduals,
    full_fit: FullFitResiduals,
    sample_factors: Floats,
) -> ClippedRegression:
    """`weights` and `centred` come from the null fit. In a local test, `full_fit` speaks for the samples left out."""
    left_out = nested.share_of_samples_left_out
    full, null = Projector(nested.full, weights), Projector(nested.null, weights)  # both at the null fit's weights
    null.root_weights = full.root_weights
    residuals = centred.values
    residuals -= null.standardised_fit(residuals)

    mean_square = dot(residuals, residuals) + left_out * full_fit.sum_of_squares
    mean_square /= centred.variances.sum(axis=0) + left_out * full_fit.expected_sum_of_squares
    effect = full.standardised_fit(residuals)
    # Each sample's leverage on the tested columns. With one such column, it is proportional to the squared effect.
    if nested.df == 1:
        partial_leverage = np.square(effect)
        partial_leverage /= partial_leverage.sum(axis=0) + 1e-300
    else:
        partial_leverage = full.leverages() - null.leverages()
    winsorise(clipped := residuals, effect, partial_leverage, CLIP * np.sqrt(mean_square))

    coefficients = full.standardised_coefficients(clipped)
    explained = full.standardised(coefficients)
    explained -= null.standardised_fit(clipped)
    squares = np.square(explained)
    explained_squares = squares.sum(axis=0)
    # A weighted sum of residuals has their skewness times the sum of its cubed weights. A joint test is not corrected.
    skewness = np.zeros(len(explained_squares))
    if nested.df == 1:
        skewness = full_fit.clipped_skewness * dot(squares, explained) / (explained_squares**1.5 + 1e-100)
    weights = weights * sample_factors[:, None]
    small_counts = dot(partial_leverage, centred.variances) / nested.df  # how much less than one the residuals vary
    mean_weight = (1 - left_out) * weights.mean(axis=0) + left_out * full_fit.mean_weight
    return ClippedRegression(
        explained_squares=explained_squares * nested.local_variance_share / (small_counts + 1e-12),
        estimate=combine(nested.contrast, coefficients)[0],
        skewness=skewness,
        relative_weight=dot(partial_leverage, weights) / (nested.df * mean_weight),
        unit_loading=np.zeros(len(skewness)),
    )


def clipped_chi_square(regression: ClippedRegression, scale: Floats) -> Floats:
    """The explained squares over their variance. `scale` is the moderated variance of the clipped residuals."""
    # A residual with working weight w and factor k has variance about 1 + (the gene's α - the working α) kw. `scale`
    # estimates that at the mean weight, and the contrast needs it at the weights that it leans on. The bounds keep this
    # linear correction from running away.
    variance = np.clip(1 + (scale - 1) * regression.relative_weight, scale / 2, 4 * scale)
    chi_square = np.maximum(regression.explained_squares, 0) / variance
    # Wilson and Hilferty's cube root makes a z of skewness γ nearly normal: z' = (6/γ)(∛(1 + γz/2) - 1). That equals
    # 3z / (1 + r + r²) with r the cube root, which also holds at γ = 0. Their constant γ/6 is left out, so that zero
    # stays zero. The floor limits the gain on the short tail.
    root = np.cbrt(1 + np.maximum(regression.skewness * np.sqrt(chi_square) / 2, -0.2))
    return chi_square * np.square(3 / (1 + root + root * root))


def regress_clipped_mixed(nested: NestedDesigns, null: Projector, residuals: Floats) -> ClippedRegression:
    """The same in a mixed model. Samples are clipped among samples, and each random term's effects among their like.

    `residuals` are the null fit's, in the rows of a standardised response.
    """
    full = Projector(nested.full, null.weights, null.precision)
    residuals = residuals - null.standardised_fit(residuals)
    effect = full.standardised_fit(residuals)
    partial_leverage = np.minimum(nested.df * np.square(effect) / (dot(effect, effect) + 1e-300), 0.5)
    for rows, _ in null.row_groups():
        values = dense_floats(residuals[rows])
        clip = CLIP * np.sqrt(dot(values, values) / len(values))
        winsorise(values, dense_floats(effect[rows]), dense_floats(partial_leverage[rows]), clip)
        residuals[rows] = values
    coefficients = full.standardised_coefficients(residuals)
    explained = full.standardised(coefficients) - null.standardised_fit(residuals)
    return ClippedRegression.uncorrected(dot(explained, explained), combine(nested.contrast, coefficients)[0])
