"""One stratum's model matrix as a full-rank, orthogonal design, and what it can estimate."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, Design, LevelTerm, level_sums

RANK_TOLERANCE = 1e-11  # on columns of unit length
ESTIMABLE_TOLERANCE = 1e-7
NEGLIGIBLE = 1e-8  # an entry of a vector of about unit length


def places_by_code(codes: Ints, count: int) -> list[Ints]:
    """Where each of the codes from 0 to `count` - 1 occurs."""
    order = np.argsort(codes, kind="stable")
    edges = np.searchsorted(codes[order], np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(edges)]


@dataclass(frozen=True, eq=False)
class Basis:
    """A design that spans the raw columns, and the way from weights on those columns to weights on it."""

    design: Design  # its dense columns are orthonormal, and centred within levels
    absorbed_codes: Ints  # the code, in the model matrix of all strata, of each level that this stratum has
    scale: Floats  # the length of each raw column; zero for a column of zeros
    means: Floats  # levels x raw columns, scaled
    centred: Floats  # samples x raw columns, scaled
    rotation: Floats  # raw columns x dense columns
    null_space: Floats  # raw columns x dependencies

    @classmethod
    def of(cls, absorbed_codes: Ints, raw: Floats) -> "Basis":
        present, codes = np.unique(absorbed_codes, return_inverse=True)
        if present[0] < 0:
            present, codes = present[:0], absorbed_codes
        largest = np.abs(raw).max(axis=0)
        scale = largest * np.linalg.norm(raw / np.where(largest > 0, largest, 1), axis=0)
        centred = raw / np.where(scale > 0, scale, 1)
        means = level_sums(codes, len(present), centred) / np.bincount(codes[codes >= 0])[:, None]
        if len(present):
            centred = centred - means[codes]
        left, singular, right = np.linalg.svd(centred, full_matrices=centred.shape[0] < centred.shape[1])
        rank = np.count_nonzero(singular > RANK_TOLERANCE)
        design = Design(codes.astype(np.int64), np.ascontiguousarray(left[:, :rank]), len(present))
        return cls(design, present, scale, means, centred, right[:rank].T / singular[:rank], right[rank:].T)

    @property
    def rank(self) -> int:
        return self.design.columns

    @property
    def residual_df(self) -> int:
        return len(self.design.codes) - self.rank

    @cached_property
    def sizes(self) -> Ints:
        return self.design.sizes

    @cached_property
    def members(self) -> list[Ints]:
        """The samples of each level."""
        return places_by_code(self.design.codes, self.design.levels)

    def variances(self, weights: Combinations) -> Floats:
        """Of each combination's least-squares estimate, for samples of unit variance."""
        return weights.least_squares_variances(self.sizes)

    def scaled_sample_weights(self, weights: Combinations, samples: Ints) -> Floats:
        """Some rows of `Design.sample_weights` scaled to unit length, without a pass over the other samples."""
        by_level = np.zeros((self.design.levels + 1, weights.size))
        by_level[weights.levels, weights.owners] = weights.weights / self.sizes[weights.levels]
        part = self.design.of(samples)
        return (by_level[part.codes] + part.dense @ weights.dense.T) / np.sqrt(self.variances(weights))

    @cached_property
    def leverage(self) -> Floats:
        from_levels = np.append(1 / self.sizes, 0)[self.design.codes]
        return from_levels + np.square(self.design.dense).sum(axis=1)

    def residuals(self, values: Floats) -> Floats:
        """What the model leaves of samples x columns values."""
        codes, dense, levels = self.design
        if levels:
            values = values - (level_sums(codes, levels, values) / self.sizes[:, None])[codes]
        return values - dense @ (dense.T @ values)

    def spans(self, term: LevelTerm) -> bool:
        """Whether the model fits any effects of the term exactly. If it fits one irregular set, it fits them all."""
        effects = np.random.default_rng(0).normal(size=(term.levels, term.width))
        return bool(np.abs(self.residuals((term.values * effects[term.codes]).sum(axis=1, keepdims=True))).max() < 1e-7)

    def estimable_part(self, raw: Combinations) -> Combinations:
        """Independent combinations of these rows that span all that can be estimated of them. There may be none."""
        weights, size, _, present = self.within_levels(raw)
        levels, absent = np.unique(raw.levels), np.unique(raw.levels[~present])
        by_level = raw.level_matrix(levels)
        lengths = np.linalg.norm(np.hstack([by_level, raw.dense]), axis=1)[:, None]
        needs = [
            weights @ self.null_space / (size.max() + 1e-300),
            raw.dense[:, self.scale == 0] / lengths.max(),
            by_level[:, levels.searchsorted(absent)] / lengths.max(),
        ]
        left, singular, _ = np.linalg.svd(np.hstack(needs))
        mixes = left[:, np.count_nonzero(singular > ESTIMABLE_TOLERANCE) :].T

        def mixed(values: Floats) -> Floats:
            """What cancels must be exactly zero."""
            out = mixes @ values
            return np.where(np.abs(out) > NEGLIGIBLE * np.abs(values).max(axis=0), out, 0)

        on_levels, on_dense = mixed(by_level), mixed(raw.dense)
        kept = on_levels.any(axis=1) | on_dense.any(axis=1)
        return Combinations.from_matrices(levels, on_levels[kept], on_dense[kept])

    def within_levels(self, raw: Combinations) -> tuple[Floats, Floats, Ints, Flags]:
        """Weights on the centred columns and their size before cancelling; each entry's level, and if it exists."""
        levels = np.minimum(self.absorbed_codes.searchsorted(raw.levels), len(self.absorbed_codes) - 1)
        present = self.absorbed_codes[levels] == raw.levels
        scaled = raw.dense / np.where(self.scale > 0, self.scale, np.inf)
        through_levels = (raw.weights * present)[:, None] * self.means[levels]
        size = np.abs(scaled) + level_sums(raw.owners, raw.size, np.abs(through_levels))
        return scaled - level_sums(raw.owners, raw.size, through_levels), np.linalg.norm(size, axis=1), levels, present

    def reduce(self, raw: Combinations) -> tuple[Combinations, Flags]:
        """Weights on absorbed levels and raw columns as weights on this design, and which of them are estimable."""
        weights, size, levels, present = self.within_levels(raw)
        estimable = np.linalg.norm(weights @ self.null_space, axis=1) <= ESTIMABLE_TOLERANCE * size
        estimable &= ~raw.dense[:, self.scale == 0].any(axis=1)
        estimable[raw.owners[~present]] = False
        return Combinations(raw.starts, levels, raw.weights, np.ascontiguousarray(weights @ self.rotation)), estimable


def codes_of(*columns: np.ndarray) -> Ints:
    """Each row's combination of these columns' values, numbered from zero."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        levels, own = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(levels) + own, return_inverse=True)[1]
    return codes


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether each level of `inner` lies within one level of `outer`. Both are codes from zero."""
    of_inner = np.zeros(inner.max() + 1, dtype=outer.dtype)
    of_inner[inner] = outer
    return bool((of_inner[inner] == outer).all())
