"""Say what a path holds, from its headers and first values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pbframe.io import annotated, tenx
from pbframe.io.files import PathLike, existing, reading
from pbframe.io.layout import CELL_COLUMNS
from pbframe.io.sources import is_container, matrix_market, open_container
from pbframe.io.stored import is_stored
from pbframe.io.tables import TableOptions, open_table

_PROBED_LINES = 200


@dataclass(frozen=True)
class Description:
    kind: Literal["cells", "samples", "stored"]
    """Cell-level counts, a table of sample-level counts, or what `Pseudobulk.write` stored."""
    layers: tuple[str, ...] = ()
    """What `layer=` can take. `"X"` is the default."""
    count_layers: tuple[str, ...] = ()
    """Those whose first values are counts."""


def describe_source(path: PathLike, *, encoding: str | None = None, sheet: str | None = None) -> Description:
    found = existing(path)
    with reading(found):
        if is_container(found):
            return _describe_container(found)
        if is_stored(found):
            return Description("stored")
        if matrix_market(found):
            return Description("cells")
    table = open_table(found, "the table", TableOptions(encoding, sheet=sheet), _PROBED_LINES)
    return Description("samples" if table.find(*CELL_COLUMNS) is None else "cells")


def _describe_container(path: Path) -> Description:
    with open_container(path) as root:
        if "obs" in root:
            layers = annotated.stored_layers(root, path)
            return Description("cells", tuple(layers.openers), tuple(layers.holding_counts()))
        genomes = tuple(tenx.genomes(root))
    return Description("cells", genomes, genomes) if len(genomes) > 1 else Description("cells")
