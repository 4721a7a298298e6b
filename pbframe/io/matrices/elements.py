"""The elements of an AnnData file, in HDF5 or zarr, as every release of anndata has encoded them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.io.frames import as_text, categorical, from_array
from pbframe.io.matrices.absent_chunks import absent_chunks, lost_chunk, require_codes, require_counts
from pbframe.io.matrices.hdf5 import readable
from pbframe.io.matrices.sparse_dense import Compressed, Dense
from pbframe.io.matrices.stores import stored_array

# The newest version of each encoding that is read. A later one may mean something else by the same names.
_NEWEST = {
    **dict.fromkeys(("anndata", "MuData", "raw", "csr_matrix", "csc_matrix"), (0, 1)),
    **dict.fromkeys(("nullable-integer", "nullable-boolean", "nullable-string-array"), (0, 1)),
    **dict.fromkeys(("array", "string-array", "rec-array", "categorical", "dict"), (0, 2)),
    "dataframe": (0, 3),
}


class Frame(NamedTuple):
    """obs or var."""

    names: pl.Series  # the index
    columns: pl.DataFrame
    notices: tuple[str, ...] = ()


def is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def attribute(node: Any, *names: str) -> Any:
    """The first of these attributes that the node has. Some writers store text as bytes, or as a list of one."""
    value = next((node.attrs[name] for name in names if name in node.attrs), None)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode() if isinstance(value, bytes) else value


def encoding(node: Any) -> tuple[str, tuple[int, ...]]:
    """How the node is encoded, and in which version. Raises if that is newer than any that is known."""
    kind, written = str(attribute(node, "encoding-type", "h5sparse_format")), attribute(node, "encoding-version")
    version = tuple(int(part) for part in str(written or "0.0").split(".")[:2])
    if version > _NEWEST.get(kind, version):
        raise PbframeError(
            f"{node.name} is encoded as {kind} version {written}, which is newer than this pbframe knows. "
            "Upgrade pbframe, or load the file with anndata and pass the object."
        )
    return kind, version


def values_of(node: Any) -> np.ndarray:
    if not hasattr(node, "file"):
        return np.atleast_1d(node[...])
    if node.is_virtual:
        raise ValueError(f"{node.name} takes its values from other files, which only counts may do")
    return np.atleast_1d(readable(node)[...])


def read_array(node: Any) -> pl.Series:
    return from_array(values_of(node))


def members(root: Any, name: str) -> dict[str, str]:
    """The place of each entry of a dict such as `layers`."""
    if name not in root:
        return {}
    if encoding(root[name]) == ("dict", (0, 2)):
        return {key: f"{name}/item_{place}" for place, key in enumerate(_listed(root[name], "dict:keys", "keys"))}
    return {key: f"{name}/{key}" for key in sorted(root[name])}


def read_matrix(node: Any, path: Path) -> Compressed | Dense:
    kind, _ = encoding(node)
    if not is_group(node):
        if len(node.shape) != 2:
            raise ValueError(f"{node.name} is not a matrix")
        require_counts(node)
        return Dense(stored_array(node, path))
    if kind[:3] not in ("csr", "csc"):
        raise ValueError(f"{node.name} is encoded as {kind}, not as a CSR or CSC matrix")
    shape = tuple(map(int, attribute(node, "shape", "h5sparse_shape")))
    require_counts(node["data"])
    if node["data"].size and shape[kind[:3] == "csr"] > 1:  # otherwise all indices are zero
        require_counts(node["indices"])
    return read_compressed(node, path, shape, kind[:3] == "csr")


def read_compressed(group: Any, path: Path, shape: tuple[int, ...], by_cell: bool) -> Compressed:
    return Compressed(shape, by_cell, *(stored_array(group[name], path) for name in ("data", "indices", "indptr")))


def read_frame(root: Any, name: str) -> Frame:
    node = root[name]
    if not is_group(node):
        return _read_records(root, values_of(node))
    if encoding(node)[1] >= (0, 3):
        places = {
            f"column_{place}": column or "_index" for place, column in enumerate(_listed(node, "df:columns", "columns"))
        }
        index = f"column_{attribute(node, 'df:index')}"
    else:
        index = attribute(node, "_index")
        order = np.atleast_1d(node.attrs.get("column-order", [key for key in node if key != "__categories"]))
        places = {key: key for key in (index, *(n.decode() if isinstance(n, bytes) else str(n) for n in order))}
    if index not in places:
        raise ValueError(f"{name} has no index")
    columns = {place: _decode(node[place], node).alias(column) for place, column in places.items()}
    names = as_text(columns.pop(index))
    plain = {place: node[place].get("values") if is_group(node[place]) else node[place] for place in places}
    absent = [place for place, array in plain.items() if array is not None and absent_chunks(array).any()]
    if index in absent:
        raise lost_chunk(plain[index])
    notice = (
        f"The store holds no values for all or part of {listing(places[place] for place in absent)} in {name}. "
        "They were read as zero, false or empty, which is right unless the store was copied incompletely."
    )
    return Frame(names, pl.DataFrame(list(columns.values())), (notice,) if absent else ())


def _listed(group: Any, in_attribute: str, in_array: str) -> list[str]:
    """The names of a group's numbered members, since anndata 0.14."""
    return list(group.attrs[in_attribute] if in_attribute in group.attrs else _names(group[in_array]))


def _names(node: Any) -> pl.Series:
    """Categories or keys. They are distinct, so no more than one is zero or empty."""
    names = _decode(node, None)
    if not is_group(node) and len(names) > 1 and absent_chunks(node).any():
        raise lost_chunk(node)
    return names


def _decode(node: Any, frame: Any) -> pl.Series:
    kind, _ = encoding(node)
    if not is_group(node):
        # anndata 0.7 points to the categories, and SeuratDisk only puts them in the same place.
        place = node.attrs.get("categories", f"__categories/{node.name.rpartition('/')[2]}")
        if "categories" in node.attrs or (frame is not None and place in frame):
            return _categorical(node, frame[place], bool(attribute(frame[place], "ordered")))
        return read_array(node)
    if kind == "categorical":
        return _categorical(node["codes"], node["categories"], bool(attribute(node, "ordered")))
    if kind.startswith("nullable"):
        values = read_array(node["values"])
        values = values.cast(pl.Boolean) if kind == "nullable-boolean" else values
        return values.scatter(np.flatnonzero(values_of(node["mask"])), None)
    raise ValueError(f"{node.name} is encoded as {kind}, which is no kind of column that pbframe knows")


def _categorical(codes: Any, categories: Any, ordered: bool) -> pl.Series:
    numbers, names = values_of(codes), _names(categories)
    require_codes(codes, numbers, len(names))
    return categorical(numbers, names, ordered=ordered)


def _read_records(root: Any, records: np.ndarray) -> Frame:
    """Before anndata 0.7, a frame was one compound array, with its categories in uns."""
    columns = []
    for name in records.dtype.names or ():
        categories = f"uns/{name}_categories"
        if categories in root:
            columns.append(categorical(records[name], read_array(root[categories]), ordered=False).alias(name))
        elif records[name].ndim == 1:
            columns.append(from_array(records[name]).alias(name))
    return Frame(as_text(columns[0]).alias("_index"), pl.DataFrame(columns[1:]))
