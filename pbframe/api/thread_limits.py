"""Keep all that a fit computes later within the threads that it was fitted on."""

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import isfunction
from typing import Any, TypeVar

from pbframe.api.cached import cached_table
from pbframe.threads import Threads, threads_in_use, using

Class = TypeVar("Class", bound=type)


def thread_limit() -> int | None:
    """Only the number is kept, since the user's executor may be shut down by the time that a table is asked for."""
    return threads_in_use().limit


def within_thread_limit(kind: Class) -> Class:
    """Every method and property of the class runs within its instance's `_thread_limit`."""
    for name, member in list(vars(kind).items()):
        if isinstance(member, cached_property | cached_table):
            member.func = _limited(member.func)
        elif isinstance(member, property) and member.fget:
            setattr(kind, name, member.getter(_limited(member.fget)))
        elif isfunction(member) and not name.startswith("__"):
            setattr(kind, name, _limited(member))
    return kind


def _limited(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def limited(self: Any, *arguments: Any, **named: Any) -> Any:
        with using(threads_in_use() if thread_limit() else Threads(self._thread_limit)):
            return method(self, *arguments, **named)

    return limited
