"""AnnData and MuData: h5ad and h5mu files, zarr stores, and objects in memory, backed or lazy."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.io.changes import changed
from pbframe.io.files import existing
from pbframe.io.frames import as_text, from_pandas_column
from pbframe.io.matrices.elements import Frame, encoding, members, read_frame, read_matrix
from pbframe.io.matrices.layers import AnyMatrix, Layer, Layers
from pbframe.io.matrices.sparse_dense import Deferred, in_memory
from pbframe.io.matrices.stores import at_root

_RNA = re.compile(r"(?i)m?rna|gex|gene[ _]?expression")


def is_anndata(source: object) -> bool:
    return hasattr(type(source), "obs") and (hasattr(type(source), "layers") or hasattr(source, "mod"))


def stored_layers(root: Any, path: Path) -> Layers:
    encoding(root)
    if "mod" not in root:
        return _stored(root, path, "")
    modalities = {name: _stored(root, path, f"{place}/") for name, place in members(root, "mod").items()}
    return _multimodal(path.name, modalities, partial(at_root, path, read_frame, "obs"))


def _stored(root: Any, path: Path, prefix: str) -> Layers:
    def layer(place: str, var: str) -> Layer | None:
        if place not in root or encoding(root[place])[0] == "null":
            return None
        frames = (partial(at_root, path, read_frame, prefix + name) for name in ("obs", var))
        return Layer(partial(at_root, path, _matrix_at, place, path), *frames)

    raw = layer(f"{prefix}raw/X", "raw/var") or layer("raw.X", "raw.var")
    others = {name: layer(place, "var") for name, place in members(root, f"{prefix}layers").items()}
    return _named(path.name, layer(f"{prefix}X", "var"), raw, others, (path,))


def _matrix_at(root: Any, place: str, path: Path) -> AnyMatrix:
    return read_matrix(root[place], path)


def _named(
    label: str, main: Layer | None, raw: Layer | None, others: Mapping[str, Layer | None], paths: tuple[Path, ...]
) -> Layers:
    """An entry of `layers` keeps its name, even X or raw. The main matrix is then .X, and the raw one raw.X."""
    default = ".X" if "X" in others and main else "X"
    every = {default: main, "raw.X" if "raw" in others else "raw": raw, **others}
    return Layers(label, {name: layer for name, layer in every.items() if layer}, default, paths)


def object_layers(data: Any, label: str) -> Layers:
    if hasattr(data, "mod"):
        modalities = {name: object_layers(modality, label) for name, modality in data.mod.items()}
        return _multimodal(label, modalities, partial(_pandas_frame, data.obs))

    def layer(get: Callable[[], Any], var: Any) -> Layer:
        return Layer(partial(_matrix_of, get), partial(_pandas_frame, data.obs), partial(_pandas_frame, var))

    main = layer(partial(getattr, data, "X"), data.var) if data.isbacked or data.X is not None else None
    raw = None if data.raw is None else layer(partial(getattr, data.raw, "X"), data.raw.var)
    others = {name: layer(partial(data.layers.get, name), data.var) for name in data.layers if name}
    return _named(label, main, raw, others, (existing(data.filename),) if data.isbacked else ())


def _matrix_of(get: Callable[[], Any]) -> AnyMatrix:
    matrix = get()
    node = getattr(matrix, "group", matrix)
    if hasattr(node, "file"):  # backed by HDF5
        node.file.flush()
        path = existing(node.file.filename)
        if node.file.driver == "sec2" and not os.path.samestat(os.fstat(node.file.id.get_vfd_handle()), path.stat()):
            raise changed(path)
        return read_matrix(node, path)
    if hasattr(matrix, "compute"):  # a Dask array
        cuts = pairwise(np.cumsum([0, *matrix.chunks[0]]).tolist())
        return Deferred(matrix.shape, [(range(start, stop), matrix[start:stop].compute) for start, stop in cuts])
    if hasattr(matrix, "to_memory"):
        return Deferred(matrix.shape, [(range(matrix.shape[0]), matrix.to_memory)])
    return in_memory(matrix[...] if hasattr(matrix, "store_path") else matrix)


def _pandas_frame(frame: Any) -> Frame:
    frame = frame.to_memory() if hasattr(frame, "to_memory") else frame
    index = as_text(from_pandas_column(frame.index)).alias(frame.index.name or "_index")
    columns = [from_pandas_column(column).alias(str(name)) for name, column in frame.items() if name != index.name]
    return Frame(index, pl.DataFrame(columns))


def _multimodal(label: str, modalities: Mapping[str, Layers], shared: Callable[[], Frame]) -> Layers:
    """The layers of the RNA keep their names. Those of any modality are also called as in prot/X."""
    by_name, default = {}, "X"
    rna = [name for name in modalities if _RNA.fullmatch(name) or len(modalities) == 1]
    for modality, layers in modalities.items():
        for name, layer in layers.by_name.items():
            by_name[f"{modality}/{name}"] = joined = replace(layer, cells=partial(_with_shared, layer.cells, shared))
            if rna == [modality]:
                by_name[name], default = joined, layers.default
    return Layers(label, by_name, default, tuple(path for layers in modalities.values() for path in layers.paths))


def _with_shared(own: Callable[[], Frame], shared: Callable[[], Frame]) -> Frame:
    """A modality's cells, with the columns that MuData keeps for all modalities."""
    ours, theirs = own(), shared()
    if ours.names.equals(theirs.names):
        rows = pl.int_range(len(ours.names), eager=True)
    else:
        rows = ours.names.replace_strict(theirs.names, pl.int_range(len(theirs.names), eager=True), default=None)
    added = [column.gather(rows) for column in theirs.columns if column.name not in ours.columns.columns]
    return Frame(ours.names, pl.DataFrame([*ours.columns, *added]), (*ours.notices, *theirs.notices))
