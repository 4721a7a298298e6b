"""Tell normalised and log values from estimated counts. Both have fractions, so `fractional=True` admits both."""

from collections.abc import Callable

import numpy as np

from pbframe.errors import PbframeError

FEWEST_GENES, MOST_ROWS = 20, 200
LARGEST_LOG = 30.0
# Counting alone makes a gene's variance equal its mean. These values vary by less than this share of it.
LEAST_VARIANCE_OVER_MEAN, LEAST_OF_SMALL_VALUES = 0.25, 0.1
_UNDO_LOG: tuple[Callable[[np.ndarray], np.ndarray], ...] = (np.expm1, lambda x: np.exp2(x) - 1, lambda x: 10**x - 1)


def refuse_normalised(values: np.ndarray, label: str, remedy: Callable[[], str] = str) -> None:
    """`values` has a row for each of some cells or samples."""
    values = values[:MOST_ROWS]
    values = values[values.any(axis=1)].astype(float)
    if values.shape[1] < FEWEST_GENES or (values == np.floor(values)).all():
        return
    if evidence := _scaling(values) or _log_scale(values) or _lack_of_noise(values):
        raise PbframeError(
            f"Not counts: {label} holds normalised values, since {evidence}. Their precision is unknown, so give the "
            f"raw or estimated counts. {remedy()}".strip()
        )


def _scaling(values: np.ndarray) -> str:
    totals = values.sum(axis=1)
    if len(values) > 1 and np.ptp(totals) < 1e-4 * totals[0] and np.ptp(values, axis=0).any():
        return f"the values of each sample or cell sum to {totals[0]:,.0f}"
    if len(values) > 2 and ((totals > 0.9e6) & (totals < 1.0001e6)).all():
        return "each sample sums to nearly a million, as TPM and CPM do"
    steps = np.where(values > 0, values, np.inf).min(axis=1)
    multiples = values / steps[:, None]
    misses = (np.abs(multiples - multiples.round()) > 0.01) & (multiples < 20)
    is_scaled = ~misses.any(axis=1) & (multiples.round() == 2).any(axis=1) & (np.abs(steps - steps.round()) > 1e-6)
    if 2 * is_scaled.sum() > len(values) and len(np.unique(steps[is_scaled].round(5))) >= max(
        3, min(len(values), 20) / 2
    ):
        return "they are whole numbers times a factor for each sample or cell"
    return ""


def _log_scale(values: np.ndarray) -> str:
    if values.max() > LARGEST_LOG:
        return ""
    if any(_scaling(undo(values)) for undo in _UNDO_LOG):
        return "they are the logs of scaled counts"
    if any(np.allclose(counts := undo(values), counts.round(), rtol=1e-4, atol=0) for undo in _UNDO_LOG[:2]):
        return "they are the logs of counts" if values.max() < 8 or _is_smooth(values, 1, np.inf, 1) else ""
    if _is_smooth(values, 1, np.inf, LEAST_VARIANCE_OVER_MEAN):
        return f"none exceeds {values.max():.3g} and they vary far less than counts can, as logs do"
    return ""


def _lack_of_noise(values: np.ndarray) -> str:
    is_smooth = _is_smooth(values, 0.05, 2, LEAST_OF_SMALL_VALUES)
    return "the small ones vary far less than counts can, as FPKM and TPM do" if is_smooth else ""


def _is_smooth(values: np.ndarray, least_mean: float, most_mean: float, ratio: float) -> bool:
    """Whether the typical gene, of those with such a mean, has a variance under `ratio` times its mean."""
    means = values.mean(axis=0)
    chosen = (means > least_mean) & (means < most_mean) & (np.ptp(values, axis=0) > 0)
    if len(values) < 3 or chosen.sum() < FEWEST_GENES:
        return False
    return bool(np.median(values[:, chosen].var(axis=0, ddof=1) / means[chosen]) < ratio)
