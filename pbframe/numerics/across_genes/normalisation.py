"""Normalisation factors: what multiplies each library size, with a geometric mean of one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pbframe.numerics.arrays import Counts, Floats
from pbframe.tasks import ordered_map

RATIO_TRIM, ABUNDANCE_TRIM = 0.3, 0.05  # TMM's share of genes cut from each end
# A sample is too shallow to pair with another if it has DEPTH_GAP times fewer counts and lacks ZERO_SHARE of the genes.
DEPTH_GAP, ZERO_SHARE = 20.0, 0.05
SEEN_COUNT = 5.0  # a gene with this expected count is rarely zero
ENOUGH_GENES = 50  # for a median to be steady
VALUES_PER_TASK = 60_000


def norm_factors(method: str, counts: Counts, library_size: Floats) -> Floats:
    if method == "library_size" or counts.shape[1] == 0:
        return np.ones(len(counts))
    factors = {"tmm": _tmm, "median_ratio": _median_ratio, "upper_quartile": _upper_quartile}[method](
        counts, library_size
    )
    # A sample that is too empty to compare with the rest has only its library size to go by.
    known = np.isfinite(factors) & (factors > 0)
    logs = np.log(np.where(known, factors, 1.0))
    return np.exp(np.where(known, logs - logs[known].mean(), 0.0)) if known.any() else np.ones(len(counts))


def _by_samples(task: Callable[[Counts, Floats], Floats], counts: Counts, library_size: Floats) -> Floats:
    height = max(1, VALUES_PER_TASK // counts.shape[1])
    chunks = [slice(start, start + height) for start in range(0, len(counts), height)]
    return np.concatenate(list(ordered_map(lambda rows: task(counts[rows], library_size[rows]), chunks)))


def _quantiles(share: float, counts: Counts, library_size: Floats) -> Floats:
    position = share * (counts.shape[1] - 1)
    below = int(position)
    split = np.partition(counts, below, axis=1)
    low = split[:, below]
    high = split[:, below + 1 :].min(axis=1) if position > below else low
    return (low + (position - below) * (high - low)) / library_size


def _upper_quartile(counts: Counts, library_size: Floats) -> Floats:
    quartiles = _by_samples(partial(_quantiles, 0.75), counts, library_size)
    if np.median(quartiles) > 0:
        return quartiles
    # Go as far up as the upper quartile of the genes that the typical sample detects.
    detected = np.median(np.count_nonzero(counts, axis=1)) / counts.shape[1]
    return _by_samples(partial(_quantiles, 1 - 0.25 * detected), counts, library_size)


def _median_ratio(counts: Counts, library_size: Floats) -> Floats:
    detected = np.count_nonzero(counts, axis=0)
    used = detected == len(counts)
    if used.sum() < min(ENOUGH_GENES, counts.shape[1] / 2):
        used = detected >= max(1, np.quantile(detected, 0.75))
    chosen = counts[:, used]
    logs = np.log(np.where(chosen > 0, chosen / library_size[:, None], 1.0))
    logs -= logs.sum(axis=0) / detected[used]
    medians = [np.median(row[seen]) if seen.any() else np.nan for row, seen in zip(logs, chosen > 0, strict=True)]
    return np.exp(medians)


def _tmm(counts: Counts, library_size: Floats) -> Floats:
    """Robinson and Oshlack (2010): the precision-weighted, trimmed mean of log ratios to a typical sample."""
    quartiles = _by_samples(partial(_quantiles, 0.75), counts, library_size)
    # The reference has the upper quartile nearest the mean or, where most of those are zero, the most even counts.
    if np.median(quartiles) > 0:
        distance = np.abs(quartiles / quartiles.mean() - 1).round(12)
        reference = int(np.lexsort((-library_size, distance))[0])
    else:
        reference = np.sqrt(counts).sum(axis=1).argmax()
    if _has_shallow_pair(counts, library_size, reference):
        return 2 ** _by_samples(partial(_against_pool, counts.sum(axis=0), library_size.sum()), counts, library_size)
    return 2 ** _by_samples(partial(_trimmed_means, counts[reference], library_size[reference]), counts, library_size)


def _has_shallow_pair(counts: Counts, library_size: Floats, reference: int) -> bool:
    """Whether one of a pair is far shallower and has many zeros. Leaving those out would bias its ratio upwards."""
    far = np.abs(np.log(library_size / library_size[reference])) > np.log(DEPTH_GAP)
    zero_in_one = np.count_nonzero((counts[far] == 0) != (counts[reference] == 0), axis=1)
    return counts.shape[1] > ENOUGH_GENES and bool((zero_in_one > ZERO_SHARE * counts.shape[1]).any())


def _against_pool(pool: Counts, pool_size: float, counts: Counts, library_size: Floats) -> Floats:
    """Each sample against the sum of all, on the genes that are abundant enough to be seen at its depth."""
    least = np.minimum(SEEN_COUNT * pool_size / library_size, np.partition(pool, -ENOUGH_GENES)[-ENOUGH_GENES])
    return _trimmed_means(pool, pool_size, counts * (pool >= least[:, None]), library_size)


def _trimmed_means(reference: Counts, reference_size: float, counts: Counts, library_size: Floats) -> Floats:
    """Each sample's log2 factor, from the genes that both it and the reference have."""
    sizes = library_size[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        shares, reference_shares = counts / sizes, reference / reference_size
        ratio = np.log2(shares / reference_shares)
        abundance = np.log2(shares)
        abundance += np.log2(reference_shares)
        missing = ~np.isfinite(ratio)
        np.copyto(ratio, np.inf, where=missing)
        np.copyto(abundance, np.inf, where=missing)
        seen = counts.shape[1] - np.count_nonzero(missing, axis=1)
        kept = _within_trim(ratio, seen, RATIO_TRIM) & _within_trim(abundance, seen, ABUNDANCE_TRIM)
        variance = 1 / counts  # of the log ratio, for binomial counts
        variance += 1 / reference - 1 / reference_size
        variance -= 1 / sizes
        weights = kept / np.maximum(variance, 1e-100)
        np.copyto(ratio, 0.0, where=missing)
        return np.nan_to_num(np.einsum("ig,ig->i", weights, ratio) / weights.sum(axis=1))


def _within_trim(values: Floats, seen: np.ndarray, trim: float) -> np.ndarray:
    """Which values rank inside the trimmed range, with ties at their mean rank. Missing values are infinite."""
    bounds = np.full((2, len(values), 1), np.nan)
    for row, (ordered, size) in enumerate(zip(np.sort(values, axis=1), seen.tolist(), strict=True)):
        if size:
            first = int(size * trim)
            last = size - 1 - first
            edges = ordered[[first, last]]
            # Values tied with an edge stay or go together, by their mean rank.
            low, high = (ordered.searchsorted(edges, "left") + ordered.searchsorted(edges, "right") - 1) / 2
            bounds[0, row] = edges[0] if low >= first else np.nextafter(edges[0], np.inf)
            bounds[1, row] = edges[1] if high <= last else np.nextafter(edges[1], -np.inf)
    return (values >= bounds[0]) & (values <= bounds[1])
