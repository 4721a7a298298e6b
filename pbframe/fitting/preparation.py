"""The first steps for a stratum: which genes to test, and each sample's offset."""

from dataclasses import dataclass

import numpy as np

from pbframe.numerics.across_genes.normalisation import norm_factors
from pbframe.numerics.arrays import Counts, Floats, Ints

# As in edgeR's filter. Beyond LARGE_GROUP samples, a gene must be seen in only SHARE_OF_LARGE_GROUP of the rest.
LARGE_GROUP, SHARE_OF_LARGE_GROUP = 10, 0.7
TOTAL_OVER_MIN_COUNT = 1.5
ABUNDANCE_PRIOR = 2.0  # counts added to a library of average size, so that a gene of zeros has a log


def expressed_genes(counts: Counts, library_size: Floats, leverage: Floats, min_count: float) -> Ints:
    """Those that reach `min_count`, at the median depth, in as many samples as the design's smallest group has."""
    totals = counts.sum(axis=0)
    if min_count == 0 or not totals.any():
        return np.flatnonzero(totals > 0)
    smallest_group = 1 / leverage.max()  # in a design of groups, a sample's leverage is one over its group's size
    samples_needed = min(smallest_group, LARGE_GROUP + SHARE_OF_LARGE_GROUP * (smallest_group - LARGE_GROUP))
    at_own_depth = min_count * library_size / np.median(library_size[library_size > 0])
    cutoff = np.maximum(at_own_depth * (1 - 1e-12), 1e-300)  # a tie passes despite rounding, and a zero never does
    if counts.dtype.kind == "i":  # comparing like types is much faster
        cutoff = np.ceil(cutoff).astype(counts.dtype)
    samples_reached = np.count_nonzero(counts >= cutoff[:, None], axis=0)
    return np.flatnonzero((samples_reached >= samples_needed - 1e-9) & (totals >= TOTAL_OVER_MIN_COUNT * min_count))


@dataclass(frozen=True, eq=False)
class Depths:
    """How deeply each of a stratum's samples was counted."""

    library_size: Floats
    norm_factor: Floats  # NaN under the user's own offset
    offset: Floats

    @classmethod
    def normalised(cls, method: str, counts: Counts, library_size: Floats) -> "Depths":
        factor = norm_factors(method, counts, library_size)
        return cls(library_size, factor, np.log(library_size * factor))

    @classmethod
    def given(cls, offset: Floats, library_size: Floats) -> "Depths":
        return cls(library_size, np.full(len(offset), np.nan), offset)

    def mean_log2_cpm(self, counts: Counts) -> Floats:
        """Each gene's abundance: the log of its mean share of the normalised libraries."""
        size = self.library_size * np.nan_to_num(self.norm_factor, nan=1.0)
        mean_share = np.einsum("i,ig->g", (size > 0) / np.maximum(size, 1e-300), counts) / len(counts)
        return np.log2(1e6 * (mean_share + ABUNDANCE_PRIOR / max(size.mean(), 1)))
