"""Choose the reader for a source of cell-level counts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pbframe.errors import PbframeError
from pbframe.io.blocks import Source
from pbframe.io.changes import stamps_of, unchanged
from pbframe.io.files import COMPRESSIONS, existing, is_path, reading, suffix
from pbframe.io.matrices import annotated, loom, tenx
from pbframe.io.matrices.layers import Layers
from pbframe.io.matrices.stores import at_root, is_zarr
from pbframe.io.pipelines.folders import find_matrix
from pbframe.io.pipelines.matrix_market import from_matrix_market, matrix_files
from pbframe.io.signatures import format_of
from pbframe.io.stored import is_stored
from pbframe.io.tables.cell_counts import CellRequest, from_table

_HDF5_SUFFIXES = (".h5ad", ".h5mu", ".loom", ".h5", ".hdf5")


def open_source(source: Any, label: str, layer: str | None, request: CellRequest) -> Source:
    """`label` names a source that is no file."""
    path = counts_file(existing(source)) if is_path(source) else None
    with reading(path or label):
        paths, read = _reader(path or source, label, layer, request)
        with unchanged(stamps := stamps_of(paths)):
            found = read()
    return replace(found, stamps={**stamps_of(set(found.paths) - set(paths)), **stamps})


def _reader(
    source: Any, label: str, layer: str | None, request: CellRequest
) -> tuple[tuple[Path, ...], Callable[[], Source]]:
    """The files that will be read, and the call that reads them."""
    path = source if isinstance(source, Path) else None
    if annotated.is_anndata(source):
        return (), partial(annotated.object_layers(source, label).source, layer)
    if path and is_container(path):
        return (path,), partial(_from_container, path, layer)
    if layer is not None:
        raise PbframeError(f"{path or label} has no layers. Leave out layer={layer!r}.")
    if path and is_stored(path):
        raise PbframeError(f"{path} is a stored pseudobulk, not cells. Open it with read_pseudobulk.")
    if path and suffix(path) == ".mtx":
        files = matrix_files(path)
        return files, partial(from_matrix_market, files, request.options)
    return (path,) if path else (), partial(from_table, source, label, request)


def counts_file(path: Path) -> Path:
    """The matrix in a pipeline's folder, or else the path itself."""
    with reading(path):
        return (path.is_dir() and not is_zarr(path) and find_matrix(path)) or path


def is_container(path: Path) -> bool:
    return (
        suffix(path) in _HDF5_SUFFIXES or is_zarr(path) or (format_of(path) == "hdf5" and suffix(path) != ".h5seurat")
    )


def container_layers(path: Path) -> Layers | None:
    """Those of an AnnData, MuData or loom file, and None for Cell Ranger's."""
    if path.suffix.lower() in COMPRESSIONS:
        raise PbframeError(f"{path} is compressed as a whole. Unpack it first.")
    return at_root(path, _layers, path)


def _layers(root: Any, path: Path) -> Layers | None:
    if "obs" in root:
        return annotated.stored_layers(root, path)
    if loom.is_loom(root):
        return loom.loom_layers(root, path)
    if not tenx.genomes(root):
        raise PbframeError(f"{path} is no AnnData, MuData, loom or Cell Ranger matrix. Convert it to h5ad.")
    return None


def _from_container(path: Path, layer: str | None) -> Source:
    layers = container_layers(path)
    return layers.source(layer) if layers else at_root(path, tenx.from_hdf5, path, layer)
