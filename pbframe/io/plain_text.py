"""The text of a file, plain or compressed."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import IO, Any

from pbframe.errors import PbframeError
from pbframe.io.files import reading

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding or "utf-8")


def read_all(path: Path, encoding: str | None, most_lines: int | None = None) -> str:
    remedy = 'Save it as UTF-8, or name its encoding, such as encoding="cp1252" or encoding="utf-16".'
    with reading(path), open_text(path, encoding) as file:
        try:
            text = file.read() if most_lines is None else "".join(islice(file, most_lines))
        except UnicodeError as error:
            raise PbframeError(f"{path} is not {encoding or 'UTF-8'} text. {remedy}") from error
    if "\0" in text:
        raise PbframeError(f"{path} is not {encoding or 'UTF-8'} text: it holds zero bytes. {remedy}")
    return text.removeprefix("\ufeff")
