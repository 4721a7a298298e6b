"""The JavaScript that draws charts in the page. Run as a script, it only fills its cache."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

from pbframe.errors import PbframeError
from pbframe.io.output.drafts import drafted
from pbframe.threads import threads_in_use

CACHE = Path(__file__).parent / "__pycache__"


def _kept() -> Path:
    return CACHE / f"vega-{version('vl-convert-python')}.js"


def vega_script() -> str:
    """Bundling takes a second, so the result is kept beside the bytecode, as the compiled kernels are."""
    if _kept().is_file():
        return _kept().read_text(encoding="utf-8")
    import vl_convert

    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(PbframeError), drafted(_kept()) as draft:  # a read-only installation bundles in each process
        draft.write_text(script, encoding="utf-8")
    return script


@contextmanager
def bundling_meanwhile() -> Iterator[None]:
    """In a first run, use the core that compiling leaves idle. A thread could not: the bundler holds the GIL."""
    is_useful = threads_in_use().size > 1 and not _kept().is_file() and os.access(CACHE.parent, os.W_OK)
    command = [sys.executable, "-P", "-m", __name__]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) if is_useful else nullcontext()
    ):
        yield


if __name__ == "__main__":
    vega_script()
