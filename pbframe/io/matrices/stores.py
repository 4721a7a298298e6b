"""Arrays in memory, in HDF5 and in zarr, as slices that any process can read for itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pbframe.errors import PbframeError
from pbframe.io.matrices.chunks import ChunkIndex, chunk_index
from pbframe.io.matrices.hdf5 import files_of, open_hdf5, readable

Part = Callable[[], np.ndarray]

_ZARR_MARKS = (".zgroup", "zarr.json")


class Array(Protocol):
    """Values that can be read a range of rows at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def chunk_rows(self) -> int:
        """Rows that are stored, and so read, together."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files that it is read from."""

    def part(self, start: int, stop: int) -> Part:
        """A picklable call that returns these rows."""


@dataclass(frozen=True)
class MemoryArray:
    """An array that is already in memory."""

    values: Any
    chunk_rows: int = 1
    paths: tuple[Path, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def part(self, start: int, stop: int) -> Part:
        return partial(np.asarray, self.values[start:stop])


@dataclass(frozen=True)
class StoredArray:
    """It holds no open file."""

    paths: tuple[Path, ...]  # the first is the one to open
    name: str
    shape: tuple[int, ...]
    chunk_rows: int
    transposed: bool = False  # its rows are stored as columns

    @cached_property
    def _index(self) -> ChunkIndex | None:
        if is_zarr(self.paths[0]) or self.transposed:
            return None
        with _numbers(self.paths[0], self.name) as dataset:
            return chunk_index(dataset)

    def part(self, start: int, stop: int) -> Part:
        if self._index is None:
            return partial(_read_rows, self, start, stop)
        width = prod(self.shape[1:])
        return partial(_read_directly, self._index.select(start * width, stop * width), self.shape[1:])


def stored_array(node: Any, path: Path, transposed: bool = False) -> StoredArray:
    """`node` is an h5py dataset or a zarr array, reached from the file at `path`."""
    step = -1 if transposed else 1
    paths = files_of(node, path) if hasattr(node, "file") else (path,)
    chunk_rows = node.chunks[::step][0] if node.chunks else 1
    return StoredArray(paths, node.name.lstrip("/"), tuple(node.shape)[::step], chunk_rows, transposed)


def _read_directly(index: ChunkIndex, row_shape: tuple[int, ...]) -> np.ndarray:
    return index.read().reshape(-1, *row_shape)


def _read_rows(array: StoredArray, start: int, stop: int) -> np.ndarray:
    with _numbers(array.paths[0], array.name) as stored:
        return stored[:, start:stop].T if array.transposed else stored[start:stop]


@contextmanager
def _numbers(path: Path, name: str) -> Iterator[Any]:
    """An array of numbers, which needs none of the care that text does."""
    if is_zarr(path):
        with open_root(path) as root:
            yield root[name]
    else:
        import h5py

        with h5py.File(path, "r") as file:
            yield readable(file[name])


def is_zarr(path: Path) -> bool:
    return path.name.lower().endswith((".zarr", ".zarr.zip")) or any((path / mark).exists() for mark in _ZARR_MARKS)


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    """The root group of an HDF5 file or a zarr store."""
    if not is_zarr(path):
        with open_hdf5(path) as file:
            yield file
        return
    try:
        import zarr
    except ImportError as error:
        raise PbframeError(f"Reading {path} needs the zarr package: pip install 'pbframe[zarr]'.") from error
    yield zarr.open_group(zarr.storage.ZipStore(path, mode="r") if path.is_file() else path, mode="r")


def at_root(path: Path, read: Callable[..., Any], *arguments: Any) -> Any:
    """`read(root, *arguments)`, with the file open only meanwhile."""
    with open_root(path) as root:
        return read(root, *arguments)
