"""Run pure tasks on an executor, in order and a bounded number at a time."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import TypeVar
from weakref import WeakSet

from pbframe.errors import PbframeError

Item = TypeVar("Item")
Result = TypeVar("Result")

QUIET_SECONDS = 1.0
REMOTE_TASKS_IN_FLIGHT = 64
RESTART_SECONDS = 20  # ample for Dask to restart a worker

_staffed: WeakSet[Executor] = WeakSet()  # the Dask executors that have had workers


def thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    task: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None, label: str = ""
) -> Iterator[Result]:
    """Yield `task(item)` for each item. Without an executor, threads do the work. A label shows progress."""
    total = len(items) if isinstance(items, Sized) else None
    if executor is not None:
        yield from with_progress(_submit(task, items, executor, REMOTE_TASKS_IN_FLIGHT), label, total)
    elif total == 1:
        yield from map(task, items)
    else:
        # A pool for each call costs microseconds, and leaves no thread behind for a fork to lose.
        with ThreadPoolExecutor(thread_count()) as pool:
            yield from with_progress(_submit(task, items, pool, 2 * thread_count()), label, total)


def _submit(task: Callable[[Item], Result], items: Iterable[Item], executor: Executor, most: int) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    _lost_its_workers(executor)  # notes that it has some
    try:
        for item in items:
            pending.append(executor.submit(task, item))
            if len(pending) >= most:
                yield _result(pending.popleft(), executor)
        while pending:
            yield _result(pending.popleft(), executor)
    finally:
        for future in pending:
            future.cancel()


def expect_workers(executor: Executor) -> None:
    """From now on, a Dask executor without workers has lost them."""
    _staffed.add(executor)


def _result(future: Future[Result], executor: Executor) -> Result:
    """Dask would wait for a new worker for ever."""
    seconds_without = 0
    while hasattr(executor, "_client") and not wait([future], timeout=1).done:
        seconds_without = seconds_without + 1 if _lost_its_workers(executor) else 0
        if seconds_without > RESTART_SECONDS:
            raise PbframeError(
                f"The Dask cluster lost its last worker, and none came back in {RESTART_SECONDS} seconds. "
                "See the workers' logs: they may lack memory, or their jobs may have ended."
            )
    return future.result()


def _lost_its_workers(executor: Executor) -> bool:
    """A cluster that has had none yet, or that adapts, may still be waiting in a queue."""
    client = getattr(executor, "_client", None)
    if client is None or getattr(client.cluster, "_adaptive", None):
        return False
    if client.nthreads():
        expect_workers(executor)
        return False
    return executor in _staffed


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def with_progress(results: Iterable[Result], label: str, total: int | None) -> Iterator[Result]:
    """Pass the results through, with a bar on a terminal once the work has taken a while."""
    if not (label and on_terminal()):
        yield from results
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    row = bar.add_task(escape(label), total=total)
    started = time.monotonic()
    with ExitStack() as shown:
        for result in results:
            bar.advance(row)
            if not bar.live.is_started and time.monotonic() - started > QUIET_SECONDS:
                shown.enter_context(bar)
            yield result
