"""Choose the reader for a source of cell-level counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pbframe.errors import PbframeError
from pbframe.io.blocks import Source
from pbframe.io.files import COMPRESSIONS, existing, is_path, reading, suffix
from pbframe.io.matrices import annotated, tenx
from pbframe.io.matrices.stores import is_zarr, open_root
from pbframe.io.stored import is_stored
from pbframe.io.tables.cell_counts import CellRequest, from_table

_HDF5_SUFFIXES = (".h5ad", ".h5", ".hdf5")


def open_source(source: Any, label: str, layer: str | None, request: CellRequest) -> Source:
    """`label` names a source that is no file."""
    path = existing(source) if is_path(source) else None
    with reading(path or label):
        if annotated.is_anndata(source):
            return annotated.from_object(source, label, layer)
        if path and is_container(path):
            with open_container(path) as root:
                read = annotated.from_store if "obs" in root else tenx.from_hdf5
                return read(root, path, layer)
        if layer is not None:
            raise PbframeError(f"{path or label} has no layers. Leave out layer={layer!r}.")
        if path and is_stored(path):
            raise PbframeError(f"{path} is a stored pseudobulk, not cells. Open it with read_pseudobulk.")
        if path and (matrix := matrix_market(path)):
            return tenx.from_matrix_market(matrix, request.options.encoding)
        return from_table(source, label, request)


def matrix_market(path: Path) -> Path | None:
    return tenx.find_matrix(path) if path.is_dir() else path if suffix(path) == ".mtx" else None


def is_container(path: Path) -> bool:
    return suffix(path) in _HDF5_SUFFIXES or is_zarr(path)


@contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """The root group of an AnnData or of a Cell Ranger file."""
    if path.suffix.lower() in COMPRESSIONS:
        raise PbframeError(f"{path} is compressed as a whole. Unpack it first.")
    with open_root(path) as root:
        if "obs" not in root and not tenx.genomes(root):
            raise PbframeError(f"{path} is neither an AnnData nor a Cell Ranger matrix. Convert it to h5ad.")
        yield root
