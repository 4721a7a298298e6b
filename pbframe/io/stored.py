"""The parquet file that holds a pseudobulk: a row for each profile, and the rest in the file's metadata."""

import base64
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.errors import PbframeError
from pbframe.io.audit import AuditTrail
from pbframe.io.counts import are_counts, require_room
from pbframe.io.files import reading
from pbframe.io.frames import tidy
from pbframe.io.output.drafts import drafted
from pbframe.io.signatures import format_of

VERSION = 3
_KEY = "pbframe.pseudobulk"
_COUNTS, _GENE_OFFSETS, _DETECTED = "pbframe_counts", "pbframe_gene_offsets", "pbframe_detected"
_VALUES_PER_ROW_GROUP = 2**22


@dataclass(frozen=True)
class Stored:
    """All that a stored pseudobulk holds."""

    samples: pl.DataFrame
    genes: pl.DataFrame
    counts: np.ndarray
    gene_offsets: np.ndarray | None
    sample_keys: tuple[str, ...]
    stratum_keys: tuple[str, ...]
    varying: dict[str, list[str]]
    trail: AuditTrail
    detected: np.ndarray | None
    feature: str
    reference: str | None


def is_stored(path: Path) -> bool:
    with reading(path):
        return format_of(path) == "parquet" and _KEY in _metadata(path)


def _metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        return pl.read_parquet_metadata(file)


def write_stored(stored: Stored, path: Path) -> None:
    """The file appears whole or not at all."""
    header = {
        "version": VERSION,
        "sample_keys": stored.sample_keys,
        "stratum_keys": stored.stratum_keys,
        "feature": stored.feature,
        "reference": stored.reference,
        "varying": stored.varying,
        "notices": stored.trail.notices,
        "genes": _pack(stored.genes),
        "dropped": _pack(stored.trail.dropped),
        "small_profiles": _pack(stored.trail.small_profiles),
    }
    rows = max(1, _VALUES_PER_ROW_GROUP // stored.genes.height)
    matrices = {_COUNTS: stored.counts, _GENE_OFFSETS: stored.gene_offsets, _DETECTED: stored.detected}
    frame = stored.samples.hstack([pl.Series(name, values) for name, values in matrices.items() if values is not None])
    with drafted(path) as draft:
        frame.write_parquet(
            draft, compression_level=1, statistics=False, row_group_size=rows, metadata={_KEY: json.dumps(header)}
        )


def read_stored(path: Path) -> Stored:
    with reading(path, "The stored pseudobulk is damaged: write it again."):
        header = json.loads(_metadata(path)[_KEY])
        if header["version"] > VERSION:
            raise PbframeError(
                f"{path} is a pseudobulk of format version {header['version']}, and this pbframe reads up to "
                f"version {VERSION}. Upgrade pbframe."
            )
        scan, genes = pl.scan_parquet(path, glob=False, hive_partitioning=False), _unpack(header["genes"])
        samples = pl.DataFrame(list(map(tidy, scan.drop(_COUNTS, _GENE_OFFSETS, _DETECTED, strict=False).collect())))
        require_room(samples.height, genes.height)
        counts = _matrix(scan, _COUNTS)
        offsets, detected = (
            _matrix(scan, n) if n in scan.collect_schema() else None for n in (_GENE_OFFSETS, _DETECTED)
        )
        sample_keys, stratum_keys = tuple(header["sample_keys"]), tuple(header["stratum_keys"])
        distinct = samples[[*sample_keys, *stratum_keys]].is_unique().all() and genes["gene"].is_unique().all()
        if counts.shape != (samples.height, genes.height) or not distinct or not are_counts(counts, True).all():
            raise ValueError("its counts do not fit its samples and genes")
        header = _from_version_1(header) if header["version"] == 1 else header
        trail = AuditTrail(_unpack(header["dropped"]), tuple(header["notices"]), _unpack(header["small_profiles"]))
        keys = sample_keys, stratum_keys, dict(header["varying"])
        return Stored(
            samples,
            genes,
            counts,
            offsets,
            *keys,
            trail,
            detected,
            header.get("feature", "gene"),
            header.get("reference"),
        )


def _matrix(scan: pl.LazyFrame, name: str) -> np.ndarray:
    return np.ascontiguousarray(scan.select(name).collect().to_series().to_numpy(writable=True))


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 listed the profiles under `min_cells` only among the dropped rows, under a fixed wording."""
    small = _unpack(header["dropped"]).filter(pl.col("reason").str.starts_with("fewer than"))
    return {**header, "small_profiles": _pack(small)}


def _pack(frame: pl.DataFrame) -> str:
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return base64.b64encode(buffer.getvalue()).decode()


def _unpack(text: str) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(base64.b64decode(text)))
