"""What a count is, and how many sums fit in memory."""

import numpy as np

from pbframe.errors import PbframeError

LARGEST_COUNT = 2**53 - 1  # up to here a float64 holds every whole number
MOST_SUMS = 2**30  # 8 GiB


def require_room(profiles: int, genes: int) -> None:
    if profiles * genes > MOST_SUMS:
        raise PbframeError(
            f"{profiles:,} profiles by {genes:,} genes would take {profiles * genes / 2**27:,.1f} GiB, and the limit "
            f"is {MOST_SUMS / 2**27:.0f} GiB. Check that the keys name samples and not cells, or take a part at a "
            "time with filter."
        )


def are_counts(values: np.ndarray, fractional: bool = False) -> np.ndarray:
    valid = (values >= 0) & (values <= np.float64(LARGEST_COUNT))
    return valid if fractional else valid & (values == np.floor(values))


def not_a_count(value: float, where: str, remedy: str = "") -> PbframeError:
    if np.isnan(value):
        fault = "a missing value. Write 0 where nothing was counted, or leave the gene out"
    elif value < 0:
        fault = f"the negative value {value:.7g}. Give raw counts, not scaled or centred values"
    elif value > LARGEST_COUNT:
        fault = f"{value:.7g}, which is too large to be a count. Give raw counts"
    else:
        fault = (
            f"{value:.8g}, which is not a whole number. Give raw counts: normalised and log values cannot be "
            "fitted. Only estimated counts, as from salmon or an ambient correction, need fractional=True"
        )
    return PbframeError(f"Not counts: {where} holds {fault}. {remedy}".strip())
