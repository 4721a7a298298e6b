"""polars' threads do not survive a fork, and a query in the child would wait for them for ever."""

import os
import sys
from functools import cache
from pathlib import Path
from threading import Thread

import polars as pl

from pbframe.errors import PbframeError

PROBE_SECONDS = 5
_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process


@cache
def _working_process() -> int | None:
    """The process in which polars was found to work. The parent may have used it without pbframe, so a child tries."""
    if _may_be_forked():
        probe = Thread(target=lambda: pl.LazyFrame({"key": [1, 2]}).group_by("key").len().collect(), daemon=True)
        probe.start()
        probe.join(PROBE_SECONDS)
        if probe.is_alive():
            return None
    return os.getpid()


def _may_be_forked() -> bool:
    if sys.platform == "linux" and (status := Path("/proc/self/stat")).exists():
        return bool(int(status.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def require_own_process() -> None:
    """Call before work that runs polars queries."""
    if _working_process() != os.getpid():
        raise PbframeError(
            "This process was forked from one that had used polars, which would hang here. Start processes with "
            'multiprocessing.get_context("spawn"), or use threads.'
        )
