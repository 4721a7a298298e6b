"""The elements of an AnnData file, in HDF5 or zarr, as every release of anndata has encoded them."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.io.frames import as_text, categorical, from_array
from pbframe.io.matrices.sparse_dense import Compressed, Dense
from pbframe.io.matrices.stores import stored_array


def is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def attribute(node: Any, *names: str) -> Any:
    """The first of these attributes that the node has. Some writers store text as bytes, or as a list of one."""
    value = next((node.attrs[name] for name in names if name in node.attrs), None)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode() if isinstance(value, bytes) else value


def read_array(node: Any) -> pl.Series:
    return from_array(np.atleast_1d(node[...]))


def read_matrix(node: Any, path: Path) -> Compressed | Dense:
    if not is_group(node):
        if len(node.shape) != 2:
            raise ValueError(f"{node.name} is not a matrix")
        return Dense(stored_array(node, path))
    kind = str(attribute(node, "encoding-type", "h5sparse_format"))
    if kind[:3] not in ("csr", "csc"):
        raise ValueError(f"{node.name} is encoded as {kind}, not as a CSR or CSC matrix")
    return read_compressed(node, path, tuple(map(int, attribute(node, "shape", "h5sparse_shape"))), kind[:3] == "csr")


def read_compressed(group: Any, path: Path, shape: tuple[int, ...], by_cell: bool) -> Compressed:
    return Compressed(shape, by_cell, *(stored_array(group[name], path) for name in ("data", "indices", "indptr")))


def read_frame(root: Any, name: str) -> tuple[pl.Series, pl.DataFrame]:
    """The index of obs or var, and its columns."""
    node = root[name]
    if not is_group(node):
        return _read_records(root, node[...])
    index = attribute(node, "_index")
    order = [n.decode() if isinstance(n, bytes) else str(n) for n in np.atleast_1d(node.attrs["column-order"])]
    columns = [_read_column(node, column) for column in order if column != index]
    return as_text(_read_column(node, index)), pl.DataFrame(columns)


def _read_column(frame: Any, name: str) -> pl.Series:
    return _decode(frame[name], frame).alias(name)


def _decode(node: Any, frame: Any) -> pl.Series:
    if not is_group(node):
        if "categories" not in node.attrs:
            return read_array(node)
        categories = frame[node.attrs["categories"]]  # anndata 0.7 points to them
        return categorical(node[...], read_array(categories), ordered=bool(attribute(categories, "ordered")))
    kind = str(attribute(node, "encoding-type"))
    if kind == "categorical":
        ordered = bool(attribute(node, "ordered"))
        return categorical(node["codes"][...], _decode(node["categories"], frame), ordered=ordered)
    if kind.startswith("nullable"):
        values = read_array(node["values"])
        values = values.cast(pl.Boolean) if kind == "nullable-boolean" else values
        return values.scatter(np.flatnonzero(node["mask"][...]), None)
    raise ValueError(f"{node.name} is encoded as {kind}, which is no kind of column that pbframe knows")


def _read_records(root: Any, records: np.ndarray) -> tuple[pl.Series, pl.DataFrame]:
    """Before anndata 0.7, a frame was one compound array, with its categories in uns."""
    columns = []
    for name in records.dtype.names or ():
        categories = f"uns/{name}_categories"
        if categories in root:
            columns.append(categorical(records[name], read_array(root[categories]), ordered=False).alias(name))
        elif records[name].ndim == 1:
            columns.append(from_array(records[name]).alias(name))
    return as_text(columns[0]).alias("_index"), pl.DataFrame(columns[1:])
