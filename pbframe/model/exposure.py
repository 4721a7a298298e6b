"""The first steps for a stratum: which genes to test, and each sample's offset."""

from dataclasses import dataclass

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.model.spec import DesignSpec
from pbframe.numerics.arrays import Counts, Floats, Ints
from pbframe.numerics.scaling import norm_factors

LARGE_GROUP, SHARE_OF_LARGE_GROUP = 10, 0.7
TOTAL_OVER_MIN_COUNT = 1.5
ABUNDANCE_PRIOR = 2.0  # counts in a library of average size


@dataclass(frozen=True, eq=False)
class Exposure:
    library_size: Floats
    norm_factor: Floats  # NaN under the user's own offset
    offset: Floats
    abundance: Floats  # mean log2 CPM of every gene
    tested: Ints  # the genes that pass the filter
    counts: Counts  # samples x tested genes

    @classmethod
    def of(
        cls, spec: DesignSpec, stratum: Stratum, counts: Counts, library_size: Floats, offset: Floats | None
    ) -> "Exposure":
        tested = np.flatnonzero(expressed(counts, library_size, stratum.basis.leverage, spec.min_count))
        kept = counts if len(tested) == counts.shape[1] else counts.take(tested, axis=1)
        if offset is None:
            factor = norm_factors(spec.normalize, kept, library_size)
            size = library_size * factor
            offset = np.log(size)
        else:
            factor, size = np.full(len(counts), np.nan), library_size
        share = np.einsum("i,ig->g", (size > 0) / np.maximum(size, 1e-300), counts) / len(counts)
        abundance = np.log2(1e6 * (share + ABUNDANCE_PRIOR / max(size.mean(), 1)))
        return cls(library_size, factor, offset, abundance, tested, kept)


def expressed(counts: Counts, library_size: Floats, leverage: Floats, min_count: float) -> np.ndarray:
    """Genes that reach `min_count`, at the median depth, in as many samples as the design's smallest group has."""
    totals = counts.sum(axis=0)
    if min_count == 0 or not totals.any():
        return totals > 0
    smallest = 1 / leverage.max()
    needed = min(smallest, LARGE_GROUP + SHARE_OF_LARGE_GROUP * (smallest - LARGE_GROUP))
    cutoff = np.maximum(min_count * library_size / np.median(library_size[library_size > 0]) * (1 - 1e-12), 1e-300)
    reached = np.count_nonzero(
        counts >= (np.ceil(cutoff).astype(counts.dtype) if counts.dtype.kind == "i" else cutoff)[:, None], axis=0
    )
    return (reached >= needed - 1e-9) & (totals >= TOTAL_OVER_MIN_COUNT * min_count)
