"""The pair of models that a test compares: the full one, and the null one in which the contrast is zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.linear import Projector

# A contrast between a few of many levels, as in a screen, is tested locally: on their samples alone, with the other
# coefficients held at the full fit. That needs those to be known so well that they add little to its variance.
MANY_LEVELS = 20
LEAST_LOCAL_VARIANCE_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class NestedDesigns:
    """The full and the null design, on all of a stratum's samples or, for a local test, on some."""

    full: Design
    null: Design
    contrast: Combinations  # on `full`
    log_mean_per_contrast: Floats  # the change in each sample's log mean that moves a single contrast by one
    local_samples: Ints | None = None  # the samples of a local test, and the levels that they have
    local_levels: Ints | None = None
    local_variance_share: float = 1.0  # of the contrast's variance, the share that comes from the samples used
    share_of_samples_left_out: float = 0.0

    @property
    def df(self) -> int:
        return self.full.columns - self.null.columns

    def with_random_levels(self, codes: Ints, levels: int) -> "NestedDesigns":
        return replace(self, full=Design(codes, self.full.dense, levels), null=Design(codes, self.null.dense, levels))

    def wald_chi_square(self, weights: Floats, level_precision: Floats, fitted_values: Floats) -> Floats:
        """βᵀCᵀ(C V Cᵀ)⁻¹Cβ, which is how much worse the null design fits the full one's fitted values."""
        full, null = (Projector(design, weights, level_precision) for design in (self.full, self.null))
        return np.maximum(null.residual_sum_of_squares(fitted_values) - full.residual_sum_of_squares(fitted_values), 0)


def nest(design: Design, members: Sequence[Ints], contrast: Combinations, on_levels_alone: bool) -> NestedDesigns:
    """`design` has orthogonal columns, and `members` holds the samples of each of its levels.

    `on_levels_alone` says that the contrast gives no covariate a weight.
    """
    levels = np.unique(contrast.levels)
    if on_levels_alone and contrast.size == 1 and design.levels >= max(MANY_LEVELS, 4 * len(levels)):
        from_levels = np.sum(contrast.weights**2 / [len(members[level]) for level in contrast.levels])
        share = float(from_levels / (from_levels + np.square(contrast.dense).sum()))
        if share >= LEAST_LOCAL_VARIANCE_SHARE:
            samples = np.concatenate([members[level] for level in levels])
            local_design = Design(levels.searchsorted(design.codes[samples]), np.empty((len(samples), 0)), len(levels))
            local_contrast = contrast._replace(levels=levels.searchsorted(contrast.levels), dense=np.empty((1, 0)))
            return replace(
                _on_all_samples(local_design, local_contrast),
                local_samples=samples,
                local_levels=levels,
                local_variance_share=share,
                share_of_samples_left_out=1 - len(samples) / len(design.codes),
            )
    return _on_all_samples(design, contrast)


def _on_all_samples(design: Design, contrast: Combinations) -> NestedDesigns:
    weights = design.sample_weights(contrast)[:, 0]
    return NestedDesigns(design, _null_design(design, contrast), contrast, weights / np.square(weights).sum())


def _null_design(design: Design, contrast: Combinations) -> Design:
    """The design in which every combination is zero. The levels that they use become dense columns."""
    used = np.unique(contrast.levels)
    lengths = np.sqrt(design.sizes[used])
    columns = np.hstack([(design.codes[:, None] == used) / lengths, design.dense])
    constraints = np.hstack([contrast.level_matrix(used) / lengths, contrast.dense])
    _, singular, right = np.linalg.svd(constraints / np.linalg.norm(constraints, axis=1, keepdims=True))
    unconstrained = right[np.count_nonzero(singular > 1e-9) :].T
    # The other levels are numbered again. The extra last place is where the code -1, for no level, looks.
    stays_level = np.ones(design.levels + 1, dtype=bool)
    stays_level[used] = stays_level[-1] = False
    codes = np.where(stays_level, np.cumsum(stays_level) - 1, -1)[design.codes]
    return Design(codes, np.ascontiguousarray(columns @ unconstrained), design.levels - len(used))
