"""The pair of models that a test compares: the full one, and the null one in which the contrast is zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.least_squares import AnyDesign, Projector

# A contrast between a few of many levels, as in a screen, is tested locally: on their samples alone, with the other
# coefficients held at the full fit. That needs those to be known so well that they add little to its variance.
MANY_LEVELS = 20
LEAST_LOCAL_VARIANCE_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class NestedDesigns:
    """The full and the null design, on all of a stratum's samples or, for a local test, on some."""

    full: AnyDesign
    null: AnyDesign
    contrast: Combinations  # on `full`
    log_mean_per_contrast: Floats  # the change in each sample's log mean that moves a single contrast by one
    local_samples: Ints | None = None  # the samples of a local test, and the levels that they have
    local_levels: Ints | None = None
    local_variance_share: float = 1.0  # of the contrast's variance, the share that comes from the samples used
    share_of_samples_left_out: float = 0.0

    @property
    def df(self) -> int:
        return self.full.columns - self.null.columns

    def wald_chi_square(self, weights: Floats, precision: Floats, fitted_values: Floats) -> Floats:
        """βᵀCᵀ(C V Cᵀ)⁻¹Cβ, which is how much worse the null design fits the full one's fitted values."""
        full, null = (Projector(design, weights, precision) for design in (self.full, self.null))
        return np.maximum(null.residual_sum_of_squares(fitted_values) - full.residual_sum_of_squares(fitted_values), 0)


class LocalContrast(NamedTuple):
    """A contrast on the samples of its own levels alone."""

    samples: Ints
    levels: Ints
    design: Design
    contrast: Combinations
    variance_share: float  # of the whole contrast's

    @classmethod
    def of(cls, design: Design, members: Sequence[Ints], contrast: Combinations) -> "LocalContrast | None":
        """None where the contrast needs all samples.

        `design` has orthogonal columns, and `members` holds the samples of each of its levels.
        """
        if contrast.size > 1 or design.levels < max(MANY_LEVELS, 4 * len(levels := np.unique(contrast.levels))):
            return None
        from_levels = np.sum(contrast.weights**2 / [len(members[level]) for level in contrast.levels])
        share = float(from_levels / (from_levels + np.square(contrast.dense).sum()))
        if share < LEAST_LOCAL_VARIANCE_SHARE:
            return None
        samples = np.concatenate([members[level] for level in levels])
        local_design = Design(levels.searchsorted(design.codes[samples]), np.empty((len(samples), 0)), len(levels))
        local_contrast = contrast._replace(levels=levels.searchsorted(contrast.levels), dense=np.empty((1, 0)))
        return cls(samples, levels, local_design, local_contrast, share)

    @property
    def sample_weights(self) -> Floats:
        return self.design.sample_weights(self.contrast)

    def nested(self, all_samples: int) -> NestedDesigns:
        return replace(
            nest(self.design, self.contrast, self.sample_weights[:, 0]),
            local_samples=self.samples,
            local_levels=self.levels,
            local_variance_share=self.variance_share,
            share_of_samples_left_out=1 - len(self.samples) / all_samples,
        )


def nest(design: AnyDesign, contrast: Combinations, sample_weights: Floats) -> NestedDesigns:
    """`sample_weights` are those with which least squares estimates the contrast's first row."""
    return NestedDesigns(
        design, _null_design(design, contrast), contrast, sample_weights / np.square(sample_weights).sum()
    )


def _null_design(design: AnyDesign, contrast: Combinations) -> AnyDesign:
    """The design in which every combination is zero. The levels that they use become dense columns."""
    used = np.unique(contrast.levels)
    lengths = np.sqrt(design.sizes[used])
    columns = np.hstack([design.indicators(used) / lengths, design.dense])
    constraints = np.hstack([contrast.level_matrix(used) / lengths, contrast.dense])
    _, singular, right = np.linalg.svd(constraints / np.linalg.norm(constraints, axis=1, keepdims=True))
    unconstrained = right[np.count_nonzero(singular > 1e-9) :].T
    return design.replacing(used, np.ascontiguousarray(columns @ unconstrained))
