"""The JavaScript that draws charts in the page."""

from contextlib import suppress
from pathlib import Path

import vl_convert

from pbframe.errors import PbframeError
from pbframe.io.output.drafts import drafted

CACHE = Path(__file__).parent / "__pycache__"


def vega_script() -> str:
    """Bundling takes a second, so the result is kept beside the bytecode, as the compiled kernels are."""
    kept = CACHE / f"vega-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    if kept.is_file():
        return kept.read_text(encoding="utf-8")
    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(PbframeError), drafted(kept) as draft:  # a read-only installation bundles in each process
        draft.write_text(script, encoding="utf-8")
    return script
