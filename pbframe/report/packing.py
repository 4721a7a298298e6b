"""Numbers and tables in the few bytes that let a page hold every gene. `assets/unpacking.js` reads them."""

import json
from base64 import b64encode
from typing import Any

import deflate
import numpy as np
import polars as pl

LARGEST = 2**30  # of a whole number; any beyond is stored as missing
NUMBERS_LEVEL = 1  # counts have few repeats for a higher level of compression to find


def packed(content: bytes, level: int = 6) -> str:
    return b64encode(deflate.zlib_compress(content, level)).decode()


def packed_json(content: Any) -> str:
    return packed(json.dumps(content, separators=(",", ":"), allow_nan=False).encode())


def packed_numbers(numbers: np.ndarray) -> str:
    """Whole numbers, or NaN, in the order of their rows.

    Zero stands for NaN, and signs alternate from there, so small numbers have empty high bytes. All first bytes come
    before all second ones, where those runs of zeros cost nothing. A byte in front says how many each number has.
    """
    if numbers.dtype.kind == "i" and 0 <= numbers.min(initial=0) <= numbers.max(initial=0) < LARGEST:
        codes = numbers.astype("<i4", order="C").ravel() * 2 + 1
    else:
        is_known = np.abs(numbers) < LARGEST
        whole = np.rint(np.where(is_known, numbers, 0)).astype("<i4").ravel()
        codes = (((whole << 1) ^ (whole >> 31)) + 1) * is_known.ravel()
    width = -(-int(codes.max(initial=1)).bit_length() // 8)
    by_byte = codes.astype("<i4", copy=False).view(np.uint8).reshape(-1, 4).T[:width]
    return packed(bytes([width]) + np.ascontiguousarray(by_byte).tobytes(), NUMBERS_LEVEL)


def json_columns(frame: pl.DataFrame) -> dict[str, list[Any]]:
    return {column.name: _short(column).to_list() for column in frame}


def _short(column: pl.Series) -> pl.Series:
    """Four digits, though large numbers such as years keep their units. JSON has no infinity."""
    if column.dtype.is_float():
        value = pl.first()
        rounded = pl.when(value.abs() >= 100).then(value.round(2)).otherwise(value.round_sig_figs(4))
        return column.cast(pl.Float64).to_frame().select(pl.when(value.is_finite()).then(rounded)).to_series()
    if isinstance(column.dtype, pl.List):
        return column.cast(pl.List(pl.String)).list.join(", ")
    return column if column.dtype.is_integer() or column.dtype == pl.Boolean else column.cast(pl.String)
