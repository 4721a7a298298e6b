"""A zarr store leaves out chunks of zeros, so a chunk that was lost reads as zeros too. Tell the two apart."""

from itertools import product
from typing import Any

import numpy as np

from pbframe.errors import PbframeError


def absent_chunks(array: Any) -> np.ndarray:
    """Whether each file of an array's grid is absent. HDF5 has no such files."""
    if not hasattr(array, "store_path") or not array.size:
        return np.zeros([1] * len(array.shape), bool)
    from zarr.core.sync import collect_aiterator

    prefix = f"{array.path}/"
    stored = set(collect_aiterator(array.store.list_prefix(prefix)))
    grid = [-(-length // step) for length, step in zip(array.shape, _file_shape(array), strict=True)]
    keys = (prefix + array.metadata.encode_chunk_key(place) for place in product(*map(range, grid)))
    return np.array([key not in stored for key in keys]).reshape(grid)


def _file_shape(array: Any) -> tuple[int, ...]:
    return array.shards or array.chunks


def lost_chunk(array: Any) -> PbframeError:
    return PbframeError(
        f"The zarr store {array.store} lacks a chunk of {array.path}, as after an interrupted copy. Copy it again. "
        "If those values really are zeros, save it as h5ad."
    )


def require_counts(array: Any) -> None:
    """Of a dense matrix, only genes that no cell expresses may be absent: the same chunks in every row of them."""
    absent = absent_chunks(array)
    unexpressed = absent.ndim == 2 and len(absent) > 1 and (absent == absent[0]).all() and not absent.all()
    if absent.any() and not unexpressed:
        raise lost_chunk(array)


def require_codes(array: Any, codes: np.ndarray, categories: int) -> None:
    """Sorted cells can fill a chunk with the first category. It then goes on next door, or occurs nowhere else."""
    absent = absent_chunks(array)
    if not absent.any():
        return
    filled = np.repeat(absent, _file_shape(array)[0])[: len(codes)]
    goes_on = (codes[1:] == codes[:-1])[filled[1:] != filled[:-1]].all()
    occurs_elsewhere = (codes[~filled] == codes[filled][0]).any()
    if len(np.unique(codes[codes >= 0])) < categories or (occurs_elsewhere and not goes_on):
        raise lost_chunk(array)
