"""Find the user's files, and turn whatever a reading library raises into an error that names them."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polars.exceptions import PanicException

from pbframe.errors import PbframeError

PathLike = str | os.PathLike[str]

COMPRESSIONS = (".gz", ".bz2", ".xz")
_CLUTTER = ("._", ".DS_Store", "Thumbs.db")  # what file managers leave behind
# What a pipeline adds to a sample's name, or calls its output whatever the sample.
_PIPELINE_NAME = re.compile(
    r"^(outs|count|quant|abundance|DGE_filtered)$|(^|_)((sample_)?(filtered|raw)_feature_bc_)?matrix$"
    r"|[._]?ReadsPerGene\.out$|\.(genes|isoforms)$"
)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def existing(source: PathLike) -> Path:
    """The absolute path, which also holds on a worker with another working folder."""
    with reading(repr(str(source)[:200])):
        path = Path(source).expanduser().absolute()
        if not path.exists():
            raise PbframeError(f"{path} does not exist. Check the path.")
    return path


def plain_name(path: Path) -> Path:
    """The file's name without the suffix of its compression."""
    return Path(path.stem if path.suffix.lower() in COMPRESSIONS else path.name)


def suffix(path: Path) -> str:
    return plain_name(path).suffix.lower()


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


@contextmanager
def reading(
    label: object, remedy: str = "Check that it is whole and of the format that its name says."
) -> Iterator[None]:
    """Libraries raise almost any class for a damaged file, so all are caught."""
    try:
        yield
    except PbframeError:
        raise
    except MemoryError as error:
        raise PbframeError(f"Reading {label} needs more memory than there is. Read a part at a time.") from error
    except (Exception, PanicException) as error:
        raise PbframeError(f"Cannot read {label}: {first_line(error).rstrip('.')}. {remedy}") from error


def named_sources(sources: Sequence[Any] | Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A name for each source, from its file or else the folder that tells it from the others; and notices."""
    if not sources:
        raise PbframeError("The list of counts is empty. Check the pattern that should have found the files.")
    given = sources.values() if isinstance(sources, Mapping) else sources
    paths = [existing(source) for source in given if is_path(source)]
    twice = [f"{path} is given {times} times." for path, times in Counter(paths).items() if times > 1]
    if isinstance(sources, Mapping):
        return {str(name): source for name, source in sources.items()}, twice
    if twice:
        raise PbframeError(f"{twice[0]} List each file once.")
    for names in zip(*map(_telling_parts, paths), strict=False):
        if len(set(names)) == len(sources):
            return dict(zip(names, paths, strict=True)), []
    raise PbframeError("The sources in the list have no names that tell them apart. Pass a dict of {name: source}.")


def _telling_parts(path: Path) -> list[str]:
    own = path.name if path.is_dir() and path.suffix != ".zarr" else plain_name(path).stem
    return [name for part in (own, *reversed(path.parent.parts)) if (name := _PIPELINE_NAME.sub("", part))]


def files_below(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The file itself, or a folder's files in order. Links are followed, and a broken one is an error."""
    if not path.is_dir():
        yield path
        return
    if (real := path.resolve()) in above:
        raise PbframeError(f"{path} is a link to a folder above it. Remove the link.")
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.is_symlink() and not Path(entry).exists():
            raise PbframeError(f"{entry.path} is a link to something that is not there. Restore or remove it.")
        if entry.is_dir():
            yield from files_below(Path(entry), above | {real})
        elif not entry.name.startswith(_CLUTTER):
            yield Path(entry)
