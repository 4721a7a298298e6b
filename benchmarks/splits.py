"""Random labels make every discovery false, until binomial thinning plants known effects in the real counts."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from running import options

Rng = np.random.Generator


def generators(splits: int) -> Iterator[Rng]:
    """One for each split, so that every method gets the same."""
    return (np.random.default_rng([options.seed, number]) for number in range(splits))


def mean_over(splits: int, measure: Callable[[Rng], dict[str, float]]) -> dict[str, float]:
    return pl.DataFrame([measure(rng) for rng in generators(splits)]).fill_nan(None).mean().row(0, named=True)


def halves(rng: Rng, size: int) -> np.ndarray:
    return rng.permutation(size) % 2 == 1


def true_effects(rng: Rng, genes: int, samples: int = 0, share: float = 0.1) -> np.ndarray:
    """log2 fold changes of 0.5 to 2 in either direction, and smaller where over 16 samples would find them all."""
    sizes = rng.uniform(0.5, 2, genes) * np.sqrt(16 / max(samples, 16))
    return (rng.random(genes) < share) * rng.choice([-1, 1], genes) * sizes


def thinned(rng: Rng, counts: np.ndarray, is_changed: np.ndarray, log2_fc: np.ndarray) -> np.ndarray:
    """A rise in the changed samples is a loss of counts in the others."""
    return rng.binomial(counts, 2.0 ** np.minimum(0, np.where(is_changed, 1, -1)[:, None] * log2_fc))


def called(results: pl.DataFrame, column: str = "p_adj") -> np.ndarray:
    return (results[column] < 0.05).fill_null(False).to_numpy()


def errors(null: np.ndarray, found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """From the discoveries before and after thinning."""
    true = float((found & (truth != 0)).sum())
    return {"false_splits": float(null.any()), "fdp": (found.sum() - true) / max(found.sum(), 1), "true": true}
