"""Say what is happening once it has taken a while: a bar on a terminal, and plain lines in a log or a notebook."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from threading import current_thread, main_thread
from typing import TypeVar

Result = TypeVar("Result")

QUIET_SECONDS = 1.0
FIRST_LINE_SECONDS, SECONDS_BETWEEN_LINES = 5.0, 30.0


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def say(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):  # nobody is reading any more, which is no reason to lose the work
            print(f"pbframe: {message}", file=sys.stderr, flush=True)


def with_progress(results: Iterable[Result], label: str, total: int | None) -> Iterator[Result]:
    """Pass the results through. Work inside a task stays silent, since the task itself is being counted."""
    if not label or current_thread() is not main_thread():
        return iter(results)
    return (_with_bar if on_terminal() else _with_lines)(results, label, total)


def _with_lines(results: Iterable[Result], label: str, total: int | None) -> Iterator[Result]:
    due = time.monotonic() + FIRST_LINE_SECONDS
    for done, result in enumerate(results, 1):
        if time.monotonic() > due and done != total:
            say(f"{label}: {done:,} {f'of {total:,}' if total else 'parts'} done")
            due = time.monotonic() + SECONDS_BETWEEN_LINES
        yield result


def _with_bar(results: Iterable[Result], label: str, total: int | None) -> Iterator[Result]:
    started, bar = time.monotonic(), None
    with ExitStack() as shown:
        for done, result in enumerate(results, 1):
            if bar is None and time.monotonic() - started > QUIET_SECONDS:
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                bar = shown.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
                row = bar.add_task(escape(label), total=total)
            if bar is not None:
                bar.update(row, completed=done)
            yield result
