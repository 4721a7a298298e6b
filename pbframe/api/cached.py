"""A table that is computed once, and that nobody who asks for it can corrupt."""

from collections.abc import Callable
from typing import Any

import polars as pl


class cached_table:
    """Like `cached_property`, but each caller gets a frame of its own. That copies no column."""

    def __init__(self, compute: Callable[[Any], pl.DataFrame]) -> None:
        self.func, self._key, self.__doc__ = compute, f"_cached_{compute.__name__}", compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> pl.DataFrame:
        if owner is None:  # asked of the class, as `help` does
            return self  # type: ignore[return-value]
        if self._key not in vars(owner):
            vars(owner)[self._key] = self.func(owner)
        return vars(owner)[self._key].clone()
