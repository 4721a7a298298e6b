"""Say what a path holds, from its headers and first values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pbframe.io.files import PathLike, existing, reading, suffix
from pbframe.io.matrices import tenx
from pbframe.io.matrices.stores import at_root
from pbframe.io.sources import container_layers, counts_file, is_container
from pbframe.io.stored import is_stored
from pbframe.io.summed_anndata import CELL_NUMBERS
from pbframe.io.tables.opening import TableOptions, is_parquet, open_table
from pbframe.io.tables.shapes import CELL_COLUMNS

_PROBED_LINES = 200


@dataclass(frozen=True)
class SourceContents:
    """What kind of counts a path holds."""

    kind: Literal["cells", "samples", "stored"]
    """Cell-level counts, a table of sample-level counts, or what `Pseudobulk.write` stored."""
    layers: tuple[str, ...] = ()
    """What `layer=` can take."""
    count_layers: tuple[str, ...] = ()
    """Those whose first values are counts."""
    default_layer: str | None = None


def describe_source(path: PathLike, *, encoding: str | None = None, sheet: str | None = None) -> SourceContents:
    found = counts_file(existing(path))
    with reading(found):
        if is_container(found):
            return _describe_container(found)
        if is_stored(found):
            return SourceContents("stored")
        if suffix(found) == ".mtx":
            return SourceContents("cells")
        if found.is_dir() and not is_parquet(found):
            return SourceContents("samples")
    table = open_table(found, "the table", TableOptions(encoding, sheet=sheet), _PROBED_LINES)
    return SourceContents("samples" if table.find(*CELL_COLUMNS) is None else "cells")


def _describe_container(path: Path) -> SourceContents:
    layers = container_layers(path)
    if layers is None:
        genomes = tuple(at_root(path, tenx.genomes))
        return SourceContents("cells", genomes, genomes) if len(genomes) > 1 else SourceContents("cells")
    columns = next((layer.cells().columns.columns for layer in layers.by_name.values()), [])
    kind: Literal["cells", "samples"] = "cells" if set(CELL_NUMBERS).isdisjoint(columns) else "samples"
    return SourceContents(kind, tuple(layers.by_name), tuple(layers.holding_counts()), layers.default)
