"""Check the names and numbers that a user gives to a plot."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, unknown


def stratum_name(key: Any) -> str:
    return " / ".join(map(str, key if isinstance(key, tuple) else (key,)))


def stratum_names(asked: Any, keys: Sequence[str]) -> list[str]:
    """Of one stratum or a list of them, each given as a value, a tuple or a dict."""
    wanted = asked if isinstance(asked, list) else [asked]
    if any(isinstance(one, Mapping) and set(one) != set(keys) for one in wanted):
        raise PbframeError(f"A stratum given as a dict needs exactly the keys {', '.join(keys)}.")
    return [stratum_name(tuple(one[key] for key in keys) if isinstance(one, Mapping) else one) for one in wanted]


def listed(asked: Any) -> list[Any]:
    return list(asked) if isinstance(asked, list | tuple | pl.Series | np.ndarray) else [asked]


def known(kind: str, asked: Sequence[Any], choices: Sequence[str]) -> list[str]:
    if not asked:
        raise PbframeError(f"The list is empty. Name at least one {kind}.")
    for name in asked:
        if not isinstance(name, str) or name not in choices:
            raise unknown(kind, name, choices)
    return list(dict.fromkeys(asked))


def rate(fdr: Any) -> float:
    if not isinstance(fdr, Real) or not 0 < float(fdr) < 1:
        raise PbframeError(f"fdr must be a number between 0 and 1, such as 0.05, not {fdr!r}.")
    return float(fdr)


def check_components(components: Any, available: int) -> None:
    numbers = listed(components)
    if len(numbers) != 2 or not all(isinstance(one, int) and 1 <= one <= available for one in numbers):
        raise PbframeError(f"components must be two numbers from 1 to {available}, such as (1, 3), not {components!r}.")
