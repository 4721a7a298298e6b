"""Open an HDF5 file so that a damaged one is an error.

HDF5 keeps text in heaps, and loops for ever, deaf to signals, on a heap in which a page is zeroed. So it reads through
a file object that looks at each heap first.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_HEAP, _HEADER = b"GCOL\x01\0\0\0", 16  # the heap and each of its objects have a header that ends in their size
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}


class _CheckedFile(io.FileIO):
    """Raises in place of handing over a damaged heap."""

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        start = bytes(memoryview(buffer)[:_HEADER])
        if start.startswith(_HEAP):
            end = self.tell()
            self.seek(end - size)
            if not _is_whole(self.read(min(_size(start, 0), 2**30))):
                raise OSError("some of its text is overwritten, so the file is damaged")
            self.seek(end)
        return size


def _size(heap: bytes, header: int) -> int:
    return int.from_bytes(heap[header + 8 : header + _HEADER], "little")


def _is_whole(heap: bytes) -> bool:
    """Whether each object leads on to the next. The last one, numbered zero, is the free space."""
    used = heap.rstrip(b"\0")
    free = (len(used) - 1) // 8 * 8 - 8
    if bytes(_HEADER) not in used and (len(heap) - len(used) < _HEADER or free + _size(heap, free) == len(heap)):
        return True  # which spares a walk over a million barcodes
    place = _HEADER
    while place + _HEADER <= len(heap):
        if heap[place : place + 2] == b"\0\0":
            return place + _size(heap, place) == len(heap)
        place += _HEADER + -(-_size(heap, place) // 8) * 8
    return place <= len(heap)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """The root group, for reading attributes and text."""
    import h5py

    with _CheckedFile(path) as checked, h5py.File(checked, "r") as file:
        if not file.id.links.visit(lambda _, link: link.type == h5py.h5l.TYPE_EXTERNAL or None, info=True):
            yield file
            return
    with h5py.File(path, "r") as file:  # through a file object, a link to another file would lead back to this one
        yield file


def readable(dataset: Any) -> Any:
    """The dataset, with the plugin for its compression loaded."""
    properties = dataset.id.get_create_plist()
    if {properties.get_filter(place)[0] for place in range(properties.get_nfilters())} - _BUILT_IN_FILTERS:
        import hdf5plugin  # noqa: F401
    return dataset


def files_of(dataset: Any, opened: Path) -> tuple[Path, ...]:
    """The file that holds a dataset, then any from which it takes values. HDF5 would read a lost one as zeros."""
    own = opened if dataset.file.driver == "fileobj" else Path(dataset.file.filename).absolute()
    names = {source.file_name for source in dataset.virtual_sources()} - {"."} if dataset.is_virtual else set()
    others = [own.parent / name for name in sorted(names)]
    if lost := [other for other in others if not other.exists()]:
        raise ValueError(f"{dataset.name} takes its values from {lost[0]}, which is not there")
    return (own, *others)
