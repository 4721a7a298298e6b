"""Run pure tasks on an executor, in order and a bounded number at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import partial
from operator import call
from threading import current_thread
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from pbframe.errors import PbframeError
from pbframe.progress import with_progress
from pbframe.threads import Threads, threads_of, using

Item = TypeVar("Item")
Result = TypeVar("Result")

REMOTE_TASKS_IN_FLIGHT = 64
RESTART_SECONDS = 20  # ample for Dask to restart a worker

_staffed: WeakSet[Executor] = WeakSet()  # the Dask executors that have had workers


def ordered_map(
    task: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Executor | None = None,
    label: str = "",
    *,
    brief: bool = False,
) -> Iterator[Result]:
    """Yield `task(item)` for each item. Without an executor, the threads in use do the work. A label shows progress.

    Tasks may map further tasks, which go to the same threads. `brief` ones run on the calling thread, since more
    threads would only queue for the interpreter lock.
    """
    total = len(items) if isinstance(items, Sized) else None
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        threads = Threads(1) if brief else threads_of(executor)
        return with_progress(_on_threads(task, items, threads, total == 1), label, total)
    return with_progress(_sent_away(task, items, executor), label, total)


def together(*steps: Callable[[], Any]) -> list[Any]:
    """What some steps return that do not depend on each other."""
    return list(ordered_map(call, steps))


def _run(threads: Threads, task: Callable[[Item], Result], item: Item) -> Result:
    with using(threads):
        return task(item)


class _Job(Generic[Result]):
    """A task in a pool's queue, which the thread that waits for it can take back."""

    def __init__(self, pool: ThreadPoolExecutor, work: Callable[[], Result]) -> None:
        self._work = held = [work]  # emptied by whoever runs it, so that the queue keeps no counts alive
        self.future = pool.submit(lambda: held.pop()())

    def run_here(self) -> None:
        if self.future.cancel():
            self.future = Future()
            try:
                self.future.set_result(self._work.pop()())
            except BaseException as error:  # raised when its turn comes, as from any other thread
                self.future.set_exception(error)


def _on_threads(
    task: Callable[[Item], Result], items: Iterable[Item], threads: Threads, alone: bool
) -> Iterator[Result]:
    if alone or (pool := threads.pool) is None:
        yield from map(partial(_run, threads, task), items)
        return
    pending: deque[_Job[Result]] = deque()
    most = 2 * threads.size

    def first_result() -> Result:
        # A worker that only waited would waste its core, and a pool of waiting workers would never finish.
        # The pool lists a new worker only after it has started, but before it takes a further job.
        for job in pending if current_thread() in pool._threads else ():
            if not pending[0].future.done():
                job.run_here()
        result = pending[0].future.result()
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append(_Job(pool, partial(_run, threads, task, item)))
            if len(pending) >= most:
                yield first_result()
        while pending:
            yield first_result()
    finally:
        wait([job.future for job in pending if not job.future.cancel()])


def _sent_away(task: Callable[[Item], Result], items: Iterable[Item], executor: Executor) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    alone = partial(_run, Threads(1), task)  # a worker starts no threads of its own
    _lost_its_workers(executor)  # notes that it has some
    try:
        for item in items:
            pending.append(executor.submit(alone, item))
            if len(pending) >= REMOTE_TASKS_IN_FLIGHT:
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
