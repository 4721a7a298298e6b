"""Compile kernels with numba, cached under a key that covers every kernel source."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from pbframe.numerics.kernel_cache import KernelCache
from pbframe.progress import say

Function = TypeVar("Function", bound=Callable[..., Any])

# numba would notice a change in a kernel's own file only, and run stale code for its callees.
_SOURCES = sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))).hexdigest()[:12]

# Enough freedom to vectorise. Full fastmath would also assume that NaN and infinity never occur.
_FLOAT_FLAGS = {"contract", "nsz"}


def _compile(function: Function, flags: set[str] = _FLOAT_FLAGS, **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "fastmath": flags, "no_cfunc_wrapper": True}
    return numba.njit(function, **options)


def kernel(function: Function, flags: set[str] = _FLOAT_FLAGS) -> Function:
    """A compiled function that Python calls. It releases the GIL."""
    function.__qualname__ += f"_{_SOURCES}"
    compiled = _compile(function, flags)
    with suppress(RuntimeError):  # no writable folder: compile in each process
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def summing_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, so that a sum along the inner loop vectorises."""
    return kernel(function, _FLOAT_FLAGS | {"reassoc"})


def device(function: Function) -> Function:
    """A compiled function that only kernels call."""
    return cast(Function, _compile(function, no_cpython_wrapper=True))


def inlined(function: Function) -> Function:
    """A scalar function that kernels call in loops which must vectorise."""
    return cast(Function, _compile(function, no_cpython_wrapper=True, forceinline=True))


class _CompileNotice(event.Listener):
    """Says once why the first run pauses."""

    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("pbframe."):
            self.said = True
            say("Compiling the kernels for this kind of data and design. That takes a few seconds, only once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
