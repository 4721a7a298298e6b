"""Replace a folder's output all at once, and touch nothing else in it.

`run.json` holds a checksum of each file that pbframe wrote. Only a file that still matches may be replaced.
"""

import hashlib
import json
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.files import PathLike, first_line, is_path
from pbframe.io.output.drafts import drafted
from pbframe.tasks import ordered_map
from pbframe.version import __version__

Writer = Callable[[Path], object]

RECORD, RECORD_FORMAT, RECORD_VERSION = "run.json", "pbframe.run", 2
_SET_ASIDE = ".pbframe-previous"


@dataclass(frozen=True)
class OutputFolder:
    """A folder that a fit's files can be written to."""

    path: Path

    @classmethod
    def ready_for(cls, folder: PathLike, names: Iterable[str]) -> "OutputFolder":
        """Raises now, before any long work, if these files could not be written there. Creates nothing."""
        if not is_path(folder):
            raise PbframeError(f"The output folder must be a path, not {folder!r}.")
        with _writing(folder):
            output = cls(Path(folder).expanduser())
            nearest = next(path for path in (output.path, *output.path.absolute().parents) if os.path.lexists(path))
            if not nearest.is_dir():
                raise PbframeError(
                    f"Cannot write to {folder}: {nearest} is not a folder. Choose another output folder."
                )
            TemporaryFile(dir=nearest).close()
            if (output.path / _SET_ASIDE).exists():
                raise output._busy()
            output._replaceable(names)
        return output

    def publish(self, batches: Iterable[Mapping[str, Writer]], facts: Mapping[str, Any]) -> Path:
        """Write every file out of sight, then exchange them for the previous ones.

        While one batch is being written, the next is drawn from `batches`, and may be made only then.
        """
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".pbframe-unfinished-", dir=self.path) as hidden:
                staging = Path(hidden).absolute()
                written = ordered_map(partial(_write_all, staging), batches)
                checksums = {name: checksum for batch in written for name, checksum in batch.items()}
                record = json.dumps({**_environment(), **facts, "files": checksums}, indent=2)
                (staging / RECORD).write_text(record + "\n", encoding="utf-8")
                _seal(staging / RECORD)
                self._exchange(staging, [*checksums, RECORD])
        return self.path

    def replace_one(self, name: str, write: Writer) -> Path:
        """Write one file of a folder that has a record, and leave the others as they are."""
        record, path = read_record(self.path), self.path / name
        assert record is not None
        with _writing(self.path):
            self._replaceable([name])
            with drafted(self.path / RECORD) as new_record, drafted(path) as draft:
                write(draft)
                record["files"][name] = _seal(draft)
                new_record.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        return path

    def _exchange(self, staging: Path, names: list[str]) -> None:
        """All old files leave before a new one arrives, and the record leaves first and arrives last."""
        aside = self.path / _SET_ASIDE
        try:
            aside.mkdir()  # also a lock against a second run
        except FileExistsError:
            raise self._busy() from None
        moves: list[tuple[Path, Path]] = []
        try:
            planned = [(self.path / name, aside / name) for name in self._replaceable(names)]
            for source, target in (*planned, *((staging / name, self.path / name) for name in names)):
                moves.append((source, target))
                source.replace(target)
        except BaseException:
            for source, target in reversed(moves):
                if not source.exists():
                    target.replace(source)
            aside.rmdir()
            raise
        aside.rename(staging / _SET_ASIDE)  # to be removed with it

    def _replaceable(self, names: Iterable[str]) -> list[str]:
        """The previous output, record first. Raises if anything else has one of these names."""
        present = {entry.name: entry for entry in self.path.iterdir()} if self.path.is_dir() else {}
        record = read_record(self.path)
        recorded = None if record is None else record["files"]
        ours = [] if recorded is None else [RECORD]
        for name, checksum in (recorded or {}).items():
            file = present.get(name)
            if file and file.is_file() and not file.is_symlink() and _checksum(file) == checksum:
                ours.append(name)
        wanted = dict.fromkeys([*names, RECORD])
        if others := [name for name in wanted if name not in ours and os.path.lexists(self.path / name)]:
            raise PbframeError(
                f"{self.path} holds {listing(others)}, which pbframe did not write or which changed since. "
                "Nothing was replaced. Move them away, or choose another output folder."
            )
        return ours

    def _busy(self) -> PbframeError:
        return PbframeError(
            f"Another run is replacing the files in {self.path}, or was killed while it did. The earlier files that "
            f"it set aside are in {self.path / _SET_ASIDE}. Remove that folder, or choose another output folder."
        )


def _write_all(folder: Path, writers: Mapping[str, Writer]) -> dict[str, str]:
    """Each file's checksum."""

    def write(name: str) -> tuple[str, str]:
        writers[name](folder / name)
        return name, _seal(folder / name)

    return dict(ordered_map(write, list(writers), label="Writing files"))


@contextmanager
def _writing(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise PbframeError(
            f"Cannot write to {folder}: {getattr(error, 'strerror', None) or first_line(error)}. Check its "
            "permissions and free space, and close any of its files that are open; or choose another output folder."
        ) from error


def read_record(folder: Path) -> dict[str, Any] | None:
    """None if the folder has none of pbframe's."""
    path = folder / RECORD
    if path.is_file() and not path.is_symlink():
        with suppress(ValueError, RecursionError):
            record = json.loads(path.read_bytes())
            if isinstance(record, dict) and record.get("format") == RECORD_FORMAT:
                return record if isinstance(record.get("files"), dict) else None
    return None


def require_as_recorded(folder: Path, record: Mapping[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if not (folder / name).is_file() or _checksum(folder / name) != record["files"].get(name):
            raise PbframeError(
                f"{folder / name} is missing, or has changed since it was written. Restore it, or fit again."
            )


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(path: Path) -> str:
    """Get the file onto the disk before the one that it replaces is removed, and give its checksum."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return _checksum(path)


def _environment() -> dict[str, Any]:
    packages = {"pbframe": __version__}
    with suppress(metadata.PackageNotFoundError):
        required = (line for line in metadata.requires("pbframe") or () if "extra ==" not in line)
        for name in (re.split(r"[^\w.-]", line)[0] for line in required):
            with suppress(metadata.PackageNotFoundError):
                packages[name] = metadata.version(name)
    return {
        "format": RECORD_FORMAT,
        "version": RECORD_VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": packages,
    }
