"""Variance components of log counts, from quadratic forms that all genes share (MINQUE; Rao 1971).

With covariance Σ θₜKₜ + counting noise, the forms yᵀPKₜPy have expectations that are linear in θ. They are most
precise where P comes from a gene's own θ, so genes are estimated once, grouped by the result, and estimated again.
"""

from collections.abc import Sequence

import numpy as np

from pbframe.numerics.arrays import Counts, Floats, dot

PRIOR_COUNT = 0.5  # for a sample of average size
LEAST_WORKING_SHARE = 0.02


def log_counts(counts: Counts, size: Floats) -> tuple[Floats, Floats]:
    """Log counts over sizes, and an estimate of each one's Poisson variance from its differences at the count."""
    prior = PRIOR_COUNT * size
    at, below, further = (np.log(np.maximum(counts - step, 0) + prior) for step in range(3))
    slope, bend = at - below, at - 2 * below + further
    return at - np.log(size), counts * (np.square(slope) - 0.5 * np.maximum(counts - 1, 0) * np.square(bend))


def variance_components(columns: Sequence[Floats], values: Floats, noise: Floats) -> Floats:
    """The terms, the counting noise and the residual x genes. Term t has Kₜ = ZₜZₜᵀ for its `columns` Zₜ."""
    mean_noise = np.maximum(noise.mean(axis=0), 0)
    first = _estimates(columns, np.ones(len(columns) + 1), values, noise)
    first[-1] += mean_noise
    shares = first / (first.sum(axis=0) + 1e-300)
    group = 2 * shares.argmax(axis=0) + (shares.max(axis=0) > 0.7)
    found = np.empty_like(first)
    for genes in (np.flatnonzero(group == number) for number in np.unique(group)):
        working = np.maximum(shares[:, genes].mean(axis=1), LEAST_WORKING_SHARE)
        found[:, genes] = _estimates(columns, working, values[:, genes], noise[:, genes])
    return np.vstack([found[:-1], mean_noise, found[-1]])


def information(columns: Sequence[Floats], projector: Floats) -> tuple[Floats, list[Floats]]:
    """tr(PKₜPKᵤ) for the terms and the residual, and PZ for each."""
    projected = [*(projector @ own for own in columns), projector]
    products = [[np.square(own.T @ other).sum() for other in projected] for own in columns]
    return np.array([*products, [np.square(other).sum() for other in projected]]), projected


def _estimates(columns: Sequence[Floats], working: Floats, values: Floats, noise: Floats) -> Floats:
    covariance = working[-1] * np.eye(len(values)) + sum(
        share * own @ own.T for share, own in zip(working, columns, strict=False)
    )
    inverse = np.linalg.inv(covariance)
    totals = inverse.sum(axis=0)
    projector = inverse - np.outer(totals, totals) / totals.sum()  # which takes out the mean
    traces, projected = information(columns, projector)
    weighted = projector @ values
    forms = np.array([dot(sums, sums) for sums in (*(own.T @ weighted for own in columns), weighted)])
    forms -= np.array([np.square(own).sum(axis=1) for own in projected]) @ noise
    found = np.linalg.solve(traces, forms)
    # A negative component is set to zero, and the others are solved for again.
    for _ in range(2):
        patterns = ((found > 0) << np.arange(len(traces))[:, None]).sum(axis=0)
        for genes in (np.flatnonzero(patterns == pattern) for pattern in np.unique(patterns)):
            free = found[:, genes[0]] > 0
            found[np.ix_(~free, genes)] = 0
            found[np.ix_(free, genes)] = np.linalg.solve(traces[np.ix_(free, free)], forms[np.ix_(free, genes)])
    return np.maximum(found, 0)
