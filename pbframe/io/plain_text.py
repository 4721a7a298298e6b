"""The text of a file, plain or compressed."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import IO, Any

from pbframe.errors import PbframeError
from pbframe.io.files import reading
from pbframe.io.signatures import format_of

_OPENERS: dict[str | None, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_NO_TEXT = re.compile(rb"(?!\xff\xfe|\xfe\xff).*?([\x01-\x08\x0e-\x19]|\0{4})", re.DOTALL)  # UTF-16 aside


def open_bytes(path: Path) -> IO[bytes]:
    return _OPENERS.get(format_of(path), open)(path, "rb")


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    return _OPENERS.get(format_of(path), open)(path, "rt", encoding=encoding or "utf-8")


def read_all(path: Path, encoding: str | None, most_lines: int | None = None) -> str:
    with reading(path), open_text(path, encoding) as file:
        try:
            text = file.read() if most_lines is None else "".join(islice(file, most_lines))
        except UnicodeError as error:
            raise _not_text(path, encoding) from error
    if "\0" in text:
        raise _not_text(path, encoding)
    return text.removeprefix("\ufeff")


def _not_text(path: Path, encoding: str | None) -> PbframeError:
    with reading(path), open_bytes(path) as file:
        if _NO_TEXT.match(file.read(2**16)):
            return PbframeError(
                f"{path} is a binary file of no format that pbframe reads, or is damaged. "
                "Export the counts as h5ad, parquet, a 10x folder or a TSV file."
            )
    return PbframeError(
        f"{path} is not {encoding or 'UTF-8'} text. "
        'Save it as UTF-8, or name its encoding, such as encoding="cp1252" or encoding="utf-16".'
    )
