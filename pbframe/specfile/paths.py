"""Paths in a spec file, which are relative to the file."""

import os
from pathlib import Path

from pbframe.design.language.spec_toml import BACKSLASH_HINT
from pbframe.errors import PbframeError
from pbframe.io.files import existing, reading


def locate(text: str, folder: Path) -> Path:
    """The file that a spec in `folder` means."""
    if not text.strip():
        raise PbframeError("The path is empty. Name a file.")
    if any(character < " " for character in text):
        raise PbframeError(f"A backslash in {text!r} was read as an escape. {BACKSLASH_HINT}")
    with reading(repr(text[:200]), "Check the path."):
        path = folder / Path(text).expanduser()
        if not path.exists():
            hint = BACKSLASH_HINT if "\\" in text else "Paths are relative to the spec file."
            raise PbframeError(f"{path} does not exist. {hint}")
    return _without_steps_up(existing(path))


def _without_steps_up(path: Path) -> Path:
    """Links are followed only as far as the last `..`, since a link's own name may be what names a sample."""
    if ".." not in path.parts:
        return path
    end = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:end]).resolve().joinpath(*path.parts[end:])


def as_written(path: Path, folder: Path) -> str:
    """How a spec in `folder` names the file: relatively, unless the two share only the root or not even that."""
    folder = folder.resolve()
    related = path.parts[:2] == folder.parts[:2]
    text = (Path(os.path.relpath(path, folder)) if related else path).as_posix()
    return f"./{text}" if text.startswith("~") else text
