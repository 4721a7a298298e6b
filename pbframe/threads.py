"""Which threads do the work: pbframe's own pool, or the one that the user brought."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, cached_property
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from pbframe.errors import PbframeError

Value = TypeVar("Value", covariant=True)

OWN_VARIABLE, OTHER_VARIABLES = "PBFRAME_THREADS", ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS")


class Threads(NamedTuple):
    """A limit on the threads, and the pool that holds them if it is the user's."""

    limit: int | None = None
    borrowed: ThreadPoolExecutor | None = None

    @property
    def size(self) -> int:
        return self.limit or default_thread_count()

    @property
    def pool(self) -> ThreadPoolExecutor | None:
        """None where the calling thread does everything."""
        return self.borrowed or (_own_pool(os.getpid(), self.size) if self.size > 1 else None)


_in_use = ContextVar("threads", default=Threads())  # noqa: B039
threads_in_use = _in_use.get
_limiting_blas = Lock()


def default_thread_count() -> int:
    own = os.environ.get(OWN_VARIABLE, "").strip()
    if own and not (own.isdecimal() and int(own)):
        raise PbframeError(f"{OWN_VARIABLE} is {own!r}. Set it to a whole number of threads, such as 4, or unset it.")
    for name in (OWN_VARIABLE, *OTHER_VARIABLES):
        first = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP has a number for each depth of nesting
        if first.isdecimal() and int(first):
            return int(first)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _own_pool(process: int, size: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves its parent's threads behind."""
    return ThreadPoolExecutor(size, "pbframe")


def threads_of(executor: Executor | None) -> Threads:
    """A pool of threads takes all the work. Beside processes or a cluster, what cannot be sent stays on our own."""
    workers = getattr(executor, "_max_workers", None)
    if isinstance(executor, ThreadPoolExecutor):
        return Threads(workers, executor)
    return Threads(min(workers, threads_in_use().size)) if workers else threads_in_use()


@contextmanager
def using(threads: Threads) -> Iterator[None]:
    token = _in_use.set(threads)
    try:
        with _serial_blas():
            yield
    finally:
        _in_use.reset(token)


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Tasks already fill the cores. The limit holds for the process, and only the thread that set it can lift it."""
    with ExitStack() as stack:
        if _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


@cache
def _blas() -> Any:
    import numpy  # noqa: F401  # only a library that is loaded can be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class concurrent_property(cached_property[Value]):
    """Python 3.11's `cached_property` has one lock for all instances, so it would run strata and blocks in turn."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()
