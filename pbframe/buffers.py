"""Arrays in memory that an earlier block has finished with.

Memory that is handed back to the system must be faulted in again, which costs as much as the arithmetic on it.
"""

from collections import deque
from math import prod
from typing import Any
from weakref import finalize

import numpy as np


class Buffers:
    """Keeps at `most` so many spare ones, of `size` bytes each."""

    def __init__(self, size: int, most: int) -> None:
        self._size, self._spare = size, deque[np.ndarray](maxlen=most)

    def array(self, shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
        """Like `np.empty`, which also serves any array that is too large for a buffer or would waste it."""
        count = prod(shape)
        if not self._size // 8 < count * np.dtype(dtype).itemsize <= self._size:
            return np.empty(shape, dtype)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(self._size, np.uint8)
        # Every view of `values` refers to it, and not to `memory`, so it lives exactly as long as they do.
        values = np.frombuffer(memory.data, dtype, count)
        finalize(values, self._spare.append, memory).atexit = False
        return values.reshape(shape)
