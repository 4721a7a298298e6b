"""The vocabulary that all tables share, and the step from arrays to frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.balance import Notice
from pbframe.design.strata import Stratum
from pbframe.design.variables import SampleTable
from pbframe.io.frames import free_name

STATUSES = (
    "ok",
    "low_count",
    "zero_group",
    "influential",
    "not_converged",
    "not_estimable",
    "too_few_samples",
    "rarely_detected",
)
Status = pl.Enum(STATUSES)
STATUS_CODE = {status: np.uint8(code) for code, status in enumerate(STATUSES)}

EFFECT_COLUMNS = ("log2_fc", "fold_change", "std_error", "conf_low", "conf_high", "log2_fc_shrunk")
TEST_COLUMNS = ("statistic", "df_num", "df_den", "p_value", "p_adj")
RESERVED = frozenset(
    (*EFFECT_COLUMNS, *TEST_COLUMNS, "contrast", "gene", "mean_log2_cpm", "p_adj_global", "status", "message")
)
MOST_ROWS = 2**31  # of one table, since polars counts them in 32 bits
COMPONENTS = ("pc1", "pc2", "pc3")
SAMPLE_COLUMNS = (
    "library_size",
    "norm_factor",
    "offset",
    "weight",
    *COMPONENTS,
    "residual_scale",
    "outlier_score",
    "outlier",
)


def plain(frame: pl.DataFrame) -> pl.DataFrame:
    """Text keys as String, so that joins need no cast."""
    return frame.with_columns(pl.selectors.by_dtype(pl.Enum, pl.Categorical).cast(pl.String)) if frame.width else frame


def frame_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Missing is null, never NaN."""
    return pl.DataFrame([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


def keyed(stratum: Stratum, frame: pl.DataFrame) -> pl.DataFrame:
    """Put a stratum's keys in front of a frame."""
    table = stratum.matrix.table
    keys = plain(table.frame[int(stratum.rows[0]), list(table.stratum_keys)]) if table.stratum_keys else pl.DataFrame()
    return beside(pl.DataFrame([key.new_from_index(0, frame.height) for key in keys]), frame)


def beside(*frames: pl.DataFrame) -> pl.DataFrame:
    """Columns side by side. Of two with one name, the later gets a suffix."""
    columns: dict[str, pl.Series] = {}
    for column in (column for frame in frames for column in frame):
        name = free_name(column.name, columns)
        columns[name] = column.alias(name)
    return pl.DataFrame(list(columns.values()))


def scattered(values: np.ndarray, places: np.ndarray, size: int) -> np.ndarray:
    """Values for the tested genes, among NaN for all the others."""
    if len(places) == size:
        return values
    out = np.full((*values.shape[:-1], size), np.nan)
    out[..., places] = values
    return out


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(list(frames), how="diagonal_relaxed", rechunk=False)


def notice_table(table: SampleTable, notices: Sequence[Notice]) -> pl.DataFrame:
    keys = plain(table.frame.select(pl.selectors.by_name(table.stratum_keys))).schema
    schema: dict[str, Any] = {**keys, "contrast": pl.String, free_name("kind", keys): pl.String, "message": pl.String}
    rows = [(*map(notice.key.get, keys), notice.contrast, notice.kind, notice.message) for notice in notices]
    return pl.DataFrame(rows, schema, orient="row")


def statuses(codes: np.ndarray) -> pl.Series:
    return pl.Series("status", STATUSES, dtype=Status).gather(codes)
