"""Arrays in memory, in HDF5 and in zarr, as slices that any process can read for itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pbframe.errors import PbframeError
from pbframe.io.chunks import ChunkIndex, chunk_index

Part = Callable[[], np.ndarray]


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def chunk_rows(self) -> int:
        """Rows that are stored, and so read, together."""

    def part(self, start: int, stop: int) -> Part:
        """A picklable call that returns these rows."""


@dataclass(frozen=True)
class MemoryArray:
    values: Any
    chunk_rows: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def part(self, start: int, stop: int) -> Part:
        return partial(np.asarray, self.values[start:stop])


@dataclass(frozen=True)
class StoredArray:
    """It holds no open file."""

    read: Callable[[Path, str, int, int], np.ndarray]
    path: Path
    name: str
    shape: tuple[int, ...]
    chunk_rows: int

    @cached_property
    def _index(self) -> ChunkIndex | None:
        if self.read is not _read_hdf5:
            return None
        with open_hdf5(self.path) as file:
            return chunk_index(file[self.name])

    def part(self, start: int, stop: int) -> Part:
        if self._index is None:
            return partial(self.read, self.path, self.name, start, stop)
        return self._index.select(start, stop).read


def stored_array(node: Any, path: Path) -> StoredArray:
    """`node` is an h5py dataset or a zarr array in the file at `path`."""
    read = _read_hdf5 if hasattr(node, "id") else _read_zarr
    return StoredArray(read, path, node.name, tuple(node.shape), node.chunks[0] if node.chunks else 1)


def open_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


def open_zarr(path: Path) -> Any:
    try:
        import zarr
    except ImportError as error:
        raise PbframeError(f"Reading {path} needs the zarr package: pip install 'pbframe[zarr]'.") from error
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r") if path.is_file() else path, mode="r")


def _read_hdf5(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    with open_hdf5(path) as file:
        return file[name][start:stop]


def _read_zarr(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    return open_zarr(path)[name.lstrip("/")][start:stop]
