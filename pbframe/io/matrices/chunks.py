"""Read an HDF5 dataset whose values are stored in order straight from the file.

h5py reads under one lock and inflates with zlib. Here threads read at once, and inflate with the faster libdeflate.
"""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbframe.buffers import Buffers

_GZIP, _SHUFFLE, _ZSTD = 1, 2, 32015
_BUFFERS = Buffers(size=5 * 2**20, most=8)  # a block's worth of 32-bit values


@dataclass(frozen=True)
class ChunkIndex:
    """Where the values from `start` to `stop` are. `start` counts from the first chunk listed."""

    path: str
    dtype: np.dtype
    filters: tuple[int, ...]  # in the order in which they were applied
    length: int  # values in a chunk
    chunks: np.ndarray  # a row for each: offset, bytes, and a mask of the filters that were skipped
    start: int
    stop: int

    def select(self, start: int, stop: int) -> "ChunkIndex":
        first, last = start // self.length, -(-stop // self.length)
        skipped = first * self.length
        return replace(self, chunks=self.chunks[first:last], start=start - skipped, stop=stop - skipped)

    def read(self) -> np.ndarray:
        values = _BUFFERS.array((self.stop - self.start,), self.dtype)
        target, item = values.view(np.uint8).data, self.dtype.itemsize
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            for number, (offset, size, mask) in enumerate(self.chunks.tolist()):
                origin = number * self.length
                low, high = max(self.start, origin), min(self.stop, origin + self.length)
                into = target[(low - self.start) * item : (high - self.start) * item]
                if self.filters:
                    chunk = self._decode(os.pread(file.fileno(), size, offset), mask)
                    into[:] = chunk[(low - origin) * item : (high - origin) * item]
                elif os.preadv(file.fileno(), [into], offset + (low - origin) * item) != len(into):
                    raise ValueError("the file ends before its data does")
        return values

    def _decode(self, stored: Any, mask: int) -> memoryview:
        import deflate

        size = self.length * self.dtype.itemsize
        for position, code in reversed(list(enumerate(self.filters))):
            if mask >> position & 1:
                continue
            if code == _GZIP:
                stored = deflate.zlib_decompress(stored, size)
            elif code == _ZSTD:
                import pyarrow

                stored = pyarrow.decompress(stored, size, codec="zstd", asbytes=True)
            else:
                stored = np.stack(list(np.frombuffer(stored, np.uint8).reshape(self.dtype.itemsize, -1)), 1).ravel()
        if len(stored) != size:
            raise ValueError("a chunk has the wrong size")
        return memoryview(stored)


def chunk_index(dataset: Any) -> ChunkIndex | None:
    """None for any layout, type or filter that is better left to h5py."""
    from h5py import h5t

    properties = dataset.id.get_create_plist()
    filters = tuple(properties.get_filter(position)[0] for position in range(properties.get_nfilters()))
    plain_type = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5t.py_create(dataset.dtype)
    plain_file = hasattr(os, "preadv") and not dataset.file.userblock_size and not dataset.external
    plain_file = plain_file and not dataset.is_virtual
    in_order = dataset.ndim == 1 or not dataset.chunks
    if not (plain_type and plain_file and in_order and dataset.size and set(filters) <= {_GZIP, _SHUFFLE, _ZSTD}):
        return None
    length = dataset.chunks[0] if dataset.chunks else dataset.size
    chunks = np.full((-(-dataset.size // length), 3), -1, np.int64)
    if dataset.chunks and hasattr(dataset.id, "chunk_iter"):

        def note(chunk: Any) -> None:
            chunks[chunk.chunk_offset[0] // length] = chunk.byte_offset, chunk.size, chunk.filter_mask

        dataset.id.chunk_iter(note)
    elif not dataset.chunks and dataset.id.get_offset():
        chunks[0] = dataset.id.get_offset(), dataset.nbytes, 0
    if (chunks < 0).any():  # never written, so it holds the fill value
        return None
    if (chunks[:, 0] + chunks[:, 1]).max() > dataset.file.id.get_filesize():
        raise ValueError("the file ends before its data does")
    return ChunkIndex(dataset.file.filename, dataset.dtype, filters, length, chunks, 0, dataset.size)
