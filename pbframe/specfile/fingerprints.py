"""Tell one version of an input from another, at a cost that does not grow with its size."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pbframe.io.files import files_below, reading

PIECES, PIECE_BYTES = 64, 2**18


def fingerprint(path: Path) -> dict[str, Any]:
    with reading(path):
        files = sorted(files_below(path))
        statuses = [file.stat() for file in files]
        size = sum(status.st_size for status in statuses)
        modified = datetime.fromtimestamp(max((status.st_mtime for status in statuses), default=0), UTC)
        if path.is_dir():
            digest = {"sampled_sha256": _folder_digest(path, files, [status.st_size for status in statuses])}
        else:
            digest = {"sha256" if size <= PIECES * PIECE_BYTES else "sampled_sha256": _digest(path, size, PIECES)}
    return {"path": str(path), "bytes": size, "modified": modified.isoformat(timespec="seconds"), **digest}


def _digest(path: Path, size: int, pieces: int) -> str:
    """Of the whole file, or of evenly spread pieces from its first byte to its last."""
    with path.open("rb") as file:
        if size <= pieces * PIECE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256()
        for piece in range(pieces):
            file.seek((size - PIECE_BYTES) * piece // (pieces - 1))
            digest.update(file.read(PIECE_BYTES))
    return digest.hexdigest()


def _folder_digest(folder: Path, files: list[Path], sizes: list[int]) -> str:
    """Of every file's name and size, and the content of some."""
    step, pieces = len(files) // PIECES + 1, max(2, PIECES // max(1, len(files)))
    entries = [
        (file.relative_to(folder).as_posix(), size, "" if number % step else _digest(file, size, pieces))
        for number, (file, size) in enumerate(zip(files, sizes, strict=True))
    ]
    return hashlib.sha256(ascii(entries).encode()).hexdigest()
