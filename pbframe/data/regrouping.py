"""Sum profiles that share their keys."""

from dataclasses import replace

import numpy as np
import polars as pl

from pbframe.data.profiles import Profiles
from pbframe.data.sums import Sums
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.keys import carry, group, key_columns, labels, renumber


def summed_by(
    profiles: Profiles, sums: Sums, trail: AuditTrail, sample: tuple[str, ...], by: tuple[str, ...]
) -> tuple[Profiles, Sums, AuditTrail]:
    table = profiles.table
    keys, codes, trail = complete_groups(table, sample, by, profiles.sample_keys, trail)
    members = np.flatnonzero(codes >= 0)
    others = [column for column in table if column.name not in keys.columns]
    varying: dict[str, list[str]]
    if len(members) == keys.height:
        order = members[np.argsort(codes[members])]
        constant, varying = pl.DataFrame(others)[order].get_columns() if others else [], {}
    else:
        constant, varying = _carry_sums(others, codes, keys)
        notice = (
            f"{len(members):,} sets of counts were summed by {listing(keys.columns)} into {keys.height:,} profiles."
        )
        trail = trail.noting([notice])
    summed = Sums(
        sums.genes,
        _add_rows(sums.counts, codes, keys.height),
        _pooled_offsets(sums, codes, keys.height),
        None if sums.detected is None else _add_rows(sums.detected, codes, keys.height),
    )
    keyed = replace(
        profiles,
        table=keys.hstack(constant),
        sample_keys=sample,
        stratum_keys=by,
        varying={**profiles.varying, **varying},
    )
    return keyed, summed, trail


def complete_groups(
    table: pl.DataFrame, sample: tuple[str, ...], by: tuple[str, ...], names: tuple[str, ...], trail: AuditTrail
) -> tuple[pl.DataFrame, np.ndarray, AuditTrail]:
    """The distinct keys, and each row's number among them. A row that lacks a key is announced by its `names`."""
    keys, codes = group(key_columns(table, sample, by, "the sample table"))
    if not any(key.has_nulls() for key in keys):
        return keys, codes, trail
    complete = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    lost = table.filter(~complete[codes])[list(dict.fromkeys([*names, *keys.columns]))]
    reason = f"no value for {' or '.join(key.name for key in keys if key.has_nulls())}"
    notice = f"Left out {counted(lost.height, 'sample')} with {reason}: {listing(labels(lost[list(names)]))}."
    if not complete.any():
        raise PbframeError(f"{notice} None is left. Fill in the keys, or choose others.")
    return keys.filter(complete), renumber(codes, complete), trail.noting([notice]).dropping(lost, reason)


def _pooled_offsets(sums: Sums, codes: np.ndarray, groups: int) -> np.ndarray | None:
    """Expected counts add up, so a sum's factor is the mean of its libraries' factors, weighted by their sizes."""
    if sums.gene_offsets is None:
        return None
    sizes = np.maximum(sums.counts.sum(axis=1, keepdims=True), 1.0)
    return np.log(_add_rows(sizes * np.exp(sums.gene_offsets), codes, groups) / _add_rows(sizes, codes, groups))


def _carry_sums(
    columns: list[pl.Series], codes: np.ndarray, keys: pl.DataFrame
) -> tuple[list[pl.Series], dict[str, list[str]]]:
    """Numbers of cells add up, like the counts."""
    cells = [column for column in columns if column.name == "n_cells" and column.dtype.is_numeric()]
    constant, varying = carry([column for column in columns if not any(column is c for c in cells)], codes, keys)
    for column in cells:
        totals = pl.Series("n_cells", _add_rows(column.cast(pl.Float64).to_numpy()[:, None], codes, keys.height)[:, 0])
        constant.insert(0, totals.fill_nan(None).cast(pl.Int64 if column.dtype.is_integer() else pl.Float64))
    return constant, varying


def _add_rows(values: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    if np.array_equal(codes, np.arange(groups)):
        return values
    sums = np.zeros((groups, values.shape[1]), values.dtype)
    for row in np.flatnonzero(codes >= 0):
        sums[codes[row]] += values[row]
    return sums
