"""polars' threads do not survive a fork, and a query in the child would wait for them for ever."""

import os
from functools import cache

from pbframe.errors import PbframeError


@cache
def _first_user() -> int:
    return os.getpid()


def require_own_process() -> None:
    """Call before work that runs polars queries."""
    if _first_user() != os.getpid():
        raise PbframeError(
            "This process was forked from one that had used polars, which would hang here. Start processes with "
            'multiprocessing.get_context("spawn"), or use threads.'
        )
