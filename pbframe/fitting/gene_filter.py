"""Which genes a stratum tests."""

import numpy as np

from pbframe.design.settings import LEAST_TOTAL
from pbframe.design.strata import Stratum
from pbframe.fitting.columns import STATUS_CODE
from pbframe.numerics.arrays import Counts, Floats, Ints

# As in edgeR's filter. Beyond LARGE_GROUP samples, a gene must be seen in only SHARE_OF_LARGE_GROUP of the rest.
LARGE_GROUP, SHARE_OF_LARGE_GROUP = 10, 0.7
TOTAL_OVER_MIN_COUNT = 1.5


def filter_status(counts: Counts, library_size: Floats, stratum: Stratum, min_count: str | float) -> np.ndarray:
    """Each gene's status code: `ok` if it is to be tested, or else why not."""
    totals = counts.sum(axis=0)
    if isinstance(min_count, str):
        enough_counts = totals >= LEAST_TOTAL
        kept = enough_counts & (np.count_nonzero(counts, axis=0) >= min(stratum.min_units, 2))
    elif min_count == 0 or not totals.any():
        enough_counts = kept = totals > 0
    else:
        smallest_group = 1 / stratum.basis.leverage.max()  # a sample's leverage is one over its group's size
        samples_needed = min(smallest_group, LARGE_GROUP + SHARE_OF_LARGE_GROUP * (smallest_group - LARGE_GROUP))
        reached = _samples_reaching(counts, library_size, min_count) >= samples_needed - 1e-9
        kept, enough_counts = reached & (totals >= TOTAL_OVER_MIN_COUNT * min_count), totals >= min_count * len(counts)
    return np.where(
        kept, STATUS_CODE["ok"], np.where(enough_counts, STATUS_CODE["rarely_detected"], STATUS_CODE["low_count"])
    )


def _samples_reaching(counts: Counts, library_size: Floats, min_count: float) -> Ints:
    """For each gene, how many samples have `min_count` at the median depth."""
    at_own_depth = min_count * library_size / np.median(library_size[library_size > 0])
    cutoff = np.maximum(at_own_depth * (1 - 1e-12), 1e-300)  # a tie passes despite rounding, and a zero never does
    if counts.dtype.kind == "i":  # comparing like types is much faster
        cutoff = np.ceil(cutoff).astype(counts.dtype)
    return np.count_nonzero(counts >= cutoff[:, None], axis=0)
