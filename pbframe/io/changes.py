"""Notice that an input changed while it was in use, which would put one cell's labels on another's counts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pbframe.errors import PbframeError
from pbframe.io.files import files_below, reading

Stamp = tuple[tuple[str, int, int, int, int], ...]


def stamps_of(paths: Iterable[Path]) -> dict[Path, Stamp]:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> Stamp:
    """A copy can keep a file's size and time of modification, but not its inode and time of change."""
    with reading(path):
        statuses = ((str(file), os.stat(file)) for file in files_below(path))  # noqa: PTH116
        return tuple((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for name, s in statuses)


def require_unchanged(stamps: Mapping[Path, Stamp]) -> None:
    for path, stamp in stamps.items():
        if _stamp(path) != stamp:
            raise changed(path)


def changed(path: Path) -> PbframeError:
    return PbframeError(f"{path} has changed since it was opened. Wait until it is written, and open it again.")


@contextmanager
def unchanged(stamps: Mapping[Path, Stamp]) -> Iterator[None]:
    """Checks afterwards, also after an error, of which a change is the likelier cause."""
    try:
        yield
    except PbframeError:
        require_unchanged(stamps)
        raise
    require_unchanged(stamps)
