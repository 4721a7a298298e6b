"""AnnData: h5ad files, zarr stores, and objects in memory or backed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.blocks import Source
from pbframe.io.counts import are_counts
from pbframe.io.files import existing, reading
from pbframe.io.frames import as_text, free_name, from_pandas_column, tidy
from pbframe.io.gene_names import gene_table
from pbframe.io.matrices.elements import attribute, read_frame, read_matrix
from pbframe.io.matrices.sparse_dense import Compressed, Dense
from pbframe.io.matrices.stores import MemoryArray, open_root

Frame = tuple[pl.Series, pl.DataFrame]


@dataclass(frozen=True)
class Layers:
    """The matrices of one AnnData, by the name that `layer=` takes."""

    label: str
    openers: Mapping[str, Callable[[], Compressed | Dense]]

    def holding_counts(self) -> list[str]:
        """Judged by the first values of each."""
        with reading(self.label):
            return [name for name, matrix in self.openers.items() if are_counts(matrix().sample()).all()]

    def remedy(self, tried: str) -> str:
        others = [name for name in self.holding_counts() if name != tried]
        if not others:
            return "No other layer holds counts."
        return f'These layers seem to hold counts: {listing(others)}. Try layer="{others[0]}".'

    def choose(self, layer: str | None) -> str:
        if not self.openers:
            raise PbframeError(f"{self.label} holds no matrix: it has no X, raw or layers. Save it with its counts.")
        if (layer or "X") not in self.openers:
            raise unknown("layer", layer or "X", self.openers, self.label)
        return layer or "X"


def is_anndata(source: object) -> bool:
    return all(hasattr(type(source), name) for name in ("obs", "var", "layers"))


def stored_layers(root: Any, path: Path) -> Layers:
    places = {"X": "X", "raw": "raw/X" if "raw/X" in root else "raw.X"}
    places |= {name: f"layers/{name}" for name in sorted(root["layers"])} if "layers" in root else {}
    openers = {
        name: partial(_read_layer, path, place)
        for name, place in places.items()
        if place in root and attribute(root[place], "encoding-type") != "null"
    }
    return Layers(path.name, openers)


def _read_layer(path: Path, place: str) -> Compressed | Dense:
    with open_root(path) as root:
        return read_matrix(root[place], path)


def from_store(root: Any, path: Path, layer: str | None) -> Source:
    layers = stored_layers(root, path)
    chosen = layers.choose(layer)
    var = "var"
    if chosen == "raw" and "layers/raw" not in root:
        var = "raw.var" if "raw.var" in root else "raw/var"
    return _source(layers, chosen, read_frame(root, "obs"), read_frame(root, var), (path,))


def from_object(data: Any, label: str, layer: str | None) -> Source:
    holders = {"X": data} if data.isbacked or data.X is not None else {}
    holders |= {"raw": data.raw} if data.raw is not None else {}
    openers = {name: partial(_matrix_of, partial(getattr, holder, "X")) for name, holder in holders.items()}
    openers |= {name: partial(_matrix_of, partial(data.layers.get, name)) for name in data.layers if name}
    layers = Layers(label, openers)
    chosen = layers.choose(layer)
    var = data.raw.var if chosen == "raw" and "raw" not in data.layers else data.var
    paths = (existing(data.filename),) if data.isbacked else ()
    return _source(layers, chosen, _pandas_frame(data.obs), _pandas_frame(var), paths)


def _matrix_of(get: Callable[[], Any]) -> Compressed | Dense:
    matrix = get()
    node = getattr(matrix, "group", matrix)
    if hasattr(node, "file"):  # backed by HDF5
        node.file.flush()
        return read_matrix(node, existing(node.file.filename))
    matrix = matrix.compute() if hasattr(matrix, "compute") else matrix
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    if not hasattr(matrix, "tocsr"):
        return Dense(MemoryArray(matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix.view(np.ndarray)))
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    arrays = (MemoryArray(array) for array in (matrix.data, matrix.indices, matrix.indptr))
    return Compressed(matrix.shape, matrix.format == "csr", *arrays)


def _pandas_frame(frame: Any) -> Frame:
    index = as_text(from_pandas_column(frame.index)).alias(frame.index.name or "_index")
    columns = [from_pandas_column(column).alias(str(name)) for name, column in frame.items() if name != index.name]
    return index, pl.DataFrame(columns)


def _source(layers: Layers, chosen: str, obs: Frame, var: Frame, paths: tuple[Path, ...]) -> Source:
    matrix = layers.openers[chosen]()
    if matrix.shape != (len(obs[0]), len(var[0])):
        raise ValueError(f"{chosen} has the shape {matrix.shape}, for {len(obs[0])} cells and {len(var[0])} genes")
    cells, barcode = _cell_table(*obs)
    genes = gene_table(var[0], pl.DataFrame([tidy(column) for column in var[1]]))
    label = layers.label if chosen == "X" else f"layer {chosen!r} of {layers.label}"
    return Source(label, cells, barcode, genes, matrix, paths, remedy=partial(layers.remedy, chosen))


def _cell_table(index: pl.Series, columns: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """The index is `barcode`, unless a column has that name. A named index also keeps its own."""
    barcode = free_name("obs_name", columns.columns) if "barcode" in columns.columns else "barcode"
    names = dict.fromkeys([barcode] if index.name in ("_index", "index") else [barcode, index.name])
    return pl.DataFrame([*(index.alias(name) for name in names), *map(tidy, columns)]), barcode
