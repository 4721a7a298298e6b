"""The HDF5 file that Cell Ranger and CellBender write."""

from pathlib import Path
from typing import Any

import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.blocks import Matrix, Source
from pbframe.io.features import other_types
from pbframe.io.matrices.elements import is_group, read_array, read_compressed

_H5_FEATURES = {
    "gene": ("features/name", "gene_names"),
    "gene_id": ("features/id", "genes"),
    "feature_type": ("features/feature_type",),
    "genome": ("features/genome",),
}


def genomes(root: Any) -> list[str]:
    """Version 3 has one group, `matrix`. Version 2 has one for each genome."""
    return [name for name in root if is_group(node := root[name]) and "barcodes" in node and "indptr" in node]


def from_hdf5(root: Any, path: Path, layer: str | None) -> Source:
    names = genomes(root)
    if layer is not None and layer not in names:
        raise unknown("layer", layer, names, path.name)
    if layer is None and len(names) > 1:
        raise PbframeError(f'{path.name} holds the genomes {listing(names)}. Choose one: layer="{names[0]}".')
    group = root[layer or names[0]]
    genes = pl.DataFrame(
        {column: read_array(group[name]) for column, places in _H5_FEATURES.items() for name in places if name in group}
    )
    barcodes = read_array(group["barcodes"])
    if tuple(group["shape"][...]) != (genes.height, len(barcodes)):
        raise ValueError("the shape of its matrix does not fit its genes and barcodes")
    matrix = read_compressed(group, path, (len(barcodes), genes.height), by_cell=True)
    return tenx_source(path.name, barcodes, genes, matrix, (path,))


def tenx_source(label: str, cells: pl.Series, genes: pl.DataFrame, matrix: Matrix, paths: tuple[Path, ...]) -> Source:
    others = other_types(genes)
    if len(others) and not others.has_nulls():
        named = listing(others.unique(maintain_order=True))
        raise PbframeError(f"{label} has no Gene Expression features, only {named}. Give the matrix of gene counts.")
    return Source(label, pl.DataFrame({"barcode": cells}), "barcode", genes, matrix, paths)
