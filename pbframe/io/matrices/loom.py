"""Loom files: a dense matrix of genes by cells in HDF5."""

from functools import partial
from html import unescape
from pathlib import Path
from typing import Any

import polars as pl

from pbframe.io.frames import as_text
from pbframe.io.matrices.elements import Frame, read_array
from pbframe.io.matrices.layers import Layer, Layers
from pbframe.io.matrices.sparse_dense import Dense
from pbframe.io.matrices.stores import at_root, stored_array

# The attributes that name rows and columns, as loompy, anndata and Seurat write them.
_NAMES = {
    "row_attrs": ("Gene", "var_names", "gene_names", "Accession"),
    "col_attrs": ("CellID", "obs_names", "cell_names"),
}


def is_loom(root: Any) -> bool:
    return all(name in root for name in ("matrix", *_NAMES))


def loom_layers(root: Any, path: Path) -> Layers:
    places = {"X": "matrix", **{name: f"layers/{name}" for name in root.get("layers", ()) if name != "X"}}
    frames = [partial(at_root, path, _frame, name) for name in ("col_attrs", "row_attrs")]
    layers = {name: Layer(partial(at_root, path, _matrix, place, path), *frames) for name, place in places.items()}
    return Layers(path.name, layers, paths=(path,))


def _matrix(root: Any, place: str, path: Path) -> Dense:
    return Dense(stored_array(root[place], path, transposed=True))


def _frame(root: Any, group: str) -> Frame:
    columns = {name: _unescaped(read_array(node)) for name, node in root[group].items() if node.ndim == 1}
    texts = [name for name, column in columns.items() if column.dtype == pl.String and column.is_unique().all()]
    index = next((name for name in (*_NAMES[group], *texts) if name in columns), None)
    if index is None:
        raise ValueError(f"none of its {group} holds names")
    return Frame(as_text(columns.pop(index)).alias(index if group == "col_attrs" else "_index"), pl.DataFrame(columns))


def _unescaped(column: pl.Series) -> pl.Series:
    """Loom writes what is not ASCII as in XML."""
    if column.dtype != pl.String:
        return column
    escaped = column.filter(column.str.contains("&#", literal=True)).unique()
    return column.replace(escaped, [unescape(text) for text in escaped]) if len(escaped) else column
