"""An AnnData with a row for each profile, as decoupler, scanpy and `Pseudobulk.to_anndata` make it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.blocks import NotACount, Source, Window
from pbframe.io.counts import not_a_count, require_room
from pbframe.io.files import reading
from pbframe.io.matrices import annotated
from pbframe.io.matrices.elements import members, read_array
from pbframe.io.matrices.layers import Layers
from pbframe.io.matrices.sparse_dense import Dense
from pbframe.io.matrices.stores import at_root
from pbframe.io.sources import container_layers
from pbframe.io.tables.libraries import Libraries, SampleRequest, described
from pbframe.io.tables.wide import CountMatrix

CELL_NUMBERS = ("n_cells", "psbulk_cells", "psbulk_n_cells", "n_obs_aggregated", "ncells")
KEY_ENTRIES, OFFSET_LAYER = ("pbframe_sample", "pbframe_by"), "gene_offsets"  # in `uns`, and in `layers`
# Without a column of cell numbers: a sample has this many counts, and no more than this many libraries.
_LEAST_COUNTS, _MOST_LIBRARIES = 20_000, 20


def summed_layers(source: Any) -> Layers:
    layers = container_layers(source) if isinstance(source, Path) else annotated.object_layers(source, "the AnnData")
    if layers is None:
        raise _holds_cells(source, "")
    return replace(layers, default="sum") if "X" not in layers.by_name and "sum" in layers.by_name else layers


def stored_keys(source: Any) -> tuple[tuple[str, ...], ...]:
    """The sample and stratum keys that `to_anndata` noted, if it made this."""
    with reading(source if isinstance(source, Path) else "the AnnData"):
        if isinstance(source, Path):
            return at_root(source, _keys_at)
        return tuple(tuple(map(str, source.uns.get(name, ()))) for name in KEY_ENTRIES)


def _keys_at(root: Any) -> tuple[tuple[str, ...], ...]:
    places = members(root, "uns")
    return tuple(tuple(read_array(root[places[name]])) if name in places else () for name in KEY_ENTRIES)


def from_anndata(source: Any, layer: str | None, request: SampleRequest) -> Libraries:
    with reading(source if isinstance(source, Path) else "the AnnData"):
        layers = summed_layers(source)
        found = layers.source(layer)
        units = found.cells.rename({found.barcode: "profile" if "sample" in found.cells.columns else "sample"})
        numbers = next((name for name in CELL_NUMBERS if name in units.columns), None)
        keys = [key for key in (*request.sample, *request.by) if key in units.columns]
        if numbers is None and keys and units.height > _MOST_LIBRARIES * units.n_unique(keys):
            raise _holds_cells(found.label, "")
        counts = _counts(found, request.fractional)
        if (
            numbers is None
            and not (request.sample or request.samples)
            and np.median(counts.sum(axis=1)) < _LEAST_COUNTS
        ):
            raise _holds_cells(found.label, " If its rows are samples, name their column with sample=.")
        offsets = layers.by_name[OFFSET_LAYER].matrix() if OFFSET_LAYER in layers.by_name else None
        by_gene = offsets.values.part(0, units.height)().astype(float) if isinstance(offsets, Dense) else None
    if numbers:
        units = units.with_columns(n_cells=pl.col(numbers).cast(pl.Int64))
    empty = ~counts.any(axis=1) & (units["n_cells"] == 0).to_numpy() if numbers else np.zeros(len(counts), bool)
    by_gene = None if by_gene is None else by_gene[~empty]
    matrix = CountMatrix(units.filter(~empty), found.genes, counts[~empty], found.notices, by_gene)
    return _without(described(matrix, found.label, request), units.filter(empty))


def _without(libraries: Libraries, empty: pl.DataFrame) -> Libraries:
    """decoupler writes a row of zeros for each sample and cell type that never occur together."""
    if not empty.height:
        return libraries
    notice = f"Left out {counted(empty.height, 'profile')} of no cells: {listing(empty.to_series())}."
    trail: AuditTrail = libraries.trail.dropping(empty, "no cells").noting([notice])
    return replace(libraries, trail=replace(trail, small_profiles=empty))


def _counts(source: Source, fractional: bool) -> np.ndarray:
    rows = np.arange(source.cells.height, dtype=np.int32)
    require_room(len(rows), source.genes.height)
    window = Window(rows, range(source.genes.height), fractional)
    try:
        for block in source.matrix.blocks(rows):
            block.add_to(window)
    except NotACount as fault:
        raise not_a_count(fault.args[0], source.label, source.remedy()) from None
    return window.sums().astype(np.float64 if fractional else np.int64)


def _holds_cells(label: object, advice: str) -> PbframeError:
    return PbframeError(
        f"{label} seems to be cell-level data, and cells do not replicate. Open it with scan_cells.{advice}"
    )
