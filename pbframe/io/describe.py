"""Say what a path holds, from its headers and first values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pbframe.io.files import PathLike, existing, reading
from pbframe.io.matrices import annotated, tenx
from pbframe.io.sources import is_container, matrix_market, open_container
from pbframe.io.stored import is_stored
from pbframe.io.tables.opening import TableOptions, open_table
from pbframe.io.tables.shapes import CELL_COLUMNS

_PROBED_LINES = 200


@dataclass(frozen=True)
class SourceContents:
    """What kind of counts a path holds."""

    kind: Literal["cells", "samples", "stored"]
    """Cell-level counts, a table of sample-level counts, or what `Pseudobulk.write` stored."""
    layers: tuple[str, ...] = ()
    """What `layer=` can take. `"X"` is the default."""
    count_layers: tuple[str, ...] = ()
    """Those whose first values are counts."""


def describe_source(path: PathLike, *, encoding: str | None = None, sheet: str | None = None) -> SourceContents:
    found = existing(path)
    with reading(found):
        if is_container(found):
            return _describe_container(found)
        if is_stored(found):
            return SourceContents("stored")
        if matrix_market(found):
            return SourceContents("cells")
    table = open_table(found, "the table", TableOptions(encoding, sheet=sheet), _PROBED_LINES)
    return SourceContents("samples" if table.find(*CELL_COLUMNS) is None else "cells")


def _describe_container(path: Path) -> SourceContents:
    with open_container(path) as root:
        if "obs" in root:
            layers = annotated.stored_layers(root, path)
            return SourceContents("cells", tuple(layers.openers), tuple(layers.holding_counts()))
        genomes = tuple(tenx.genomes(root))
    return SourceContents("cells", genomes, genomes) if len(genomes) > 1 else SourceContents("cells")
