"""Write a text file whole or not at all."""

from pathlib import Path
from tempfile import TemporaryDirectory


def write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".pbframe-") as folder:
        draft = Path(folder, "draft")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
