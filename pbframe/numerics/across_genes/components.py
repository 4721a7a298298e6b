"""Leading principal components."""

import numpy as np

from pbframe.numerics.arrays import Floats


def leading_components(values: Floats, count: int) -> Floats:
    """samples x at most `count` scores of a samples x genes matrix, each with its largest entry positive."""
    if not values.any():
        return values[:, :0]
    tall = values.shape[0] > values.shape[1]
    squares, vectors = np.linalg.eigh(values.T @ values if tall else values @ values.T)
    kept = np.flatnonzero(squares > 1e-10 * squares[-1])[::-1][:count]
    scores = values @ vectors[:, kept] if tall else vectors[:, kept] * np.sqrt(squares[kept])
    return scores * np.sign(scores[np.abs(scores).round(9).argmax(axis=0), np.arange(len(kept))])
