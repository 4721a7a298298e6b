"""Write a file whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from polars.exceptions import PolarsError

from pbframe.errors import PbframeError
from pbframe.io.files import first_line


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A place to write, which takes the place of `path` once the writing has succeeded."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".pbframe-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except (OSError, PolarsError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise PbframeError(f"Cannot write {path}: {cause}. Choose a place that you can write to.") from error
