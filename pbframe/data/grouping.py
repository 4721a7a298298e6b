"""Decide, from the cell table alone, which profile each cell goes to and what describes each profile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.profiles import Profiles
from pbframe.data.verbs import check_levels, explained
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.audit import AuditTrail
from pbframe.io.frames import free_name, tidy
from pbframe.io.keys import carry, group, key_columns, labels, renumber

CELL_TABLE = "the cell table"


@dataclass(frozen=True)
class Grouping:
    """The profiles to be summed, and which cells make up each."""

    profiles: Profiles
    codes: np.ndarray  # each cell's profile, or -1
    trail: AuditTrail


def group_cells(
    cells: pl.DataFrame,
    sample: tuple[str, ...],
    by: tuple[str, ...],
    min_cells: int,
    agg: Mapping[str, Any],
    trail: AuditTrail,
) -> Grouping:
    if isinstance(min_cells, bool) or not isinstance(min_cells, int | np.integer) or min_cells < 0:
        raise PbframeError(f"min_cells must be a whole number of cells, zero or more, not {min_cells!r}.")
    if "n_cells" in (*sample, *by):
        raise PbframeError("n_cells is the number of cells in each profile. Copy that column to another name first.")
    keys, codes = group(key_columns(cells, sample, by, CELL_TABLE))
    sized = keys.hstack([pl.Series("n_cells", np.bincount(codes, minlength=keys.height))])
    keep, trail = _large_and_complete(sized, min_cells, trail, partial(_with_labels, cells, codes, sized))
    keys, sized, codes = keys.filter(keep), sized.filter(keep), renumber(codes, keep)
    summaries, notices = _summarise(cells, codes, agg, sized.columns)
    others = [column for column in cells if column.name not in (*keys.columns, *agg)]
    if any(column.name == "n_cells" for column in others):
        name = free_name("n_cells", [*cells.columns, *agg])
        others = [column.alias(name) if column.name == "n_cells" else column for column in others]
        notices.append(f"n_cells is the number of cells in each profile. The cell table's own n_cells is now {name}.")
    constant, varying = carry(others, codes, keys)
    return Grouping(Profiles(sized.hstack([*constant, *summaries]), sample, by, varying), codes, trail.noting(notices))


def _with_labels(cells: pl.DataFrame, codes: np.ndarray, sized: pl.DataFrame, chosen: np.ndarray) -> pl.DataFrame:
    """Some profiles with the columns that describe them, so that a level which lost all its cells is still known."""
    others = [column for column in cells if column.name not in sized.columns and column.dtype != pl.Object]
    rows = sized.filter(chosen)
    # A column such as the barcode is constant in a profile of one cell, and describes no profile.
    describing = [column for column in others if column.n_unique() <= sized.height]
    return rows.hstack(carry(describing, renumber(codes, chosen), rows)[0])


def _large_and_complete(
    sized: pl.DataFrame, min_cells: int, trail: AuditTrail, describe: Callable[[np.ndarray], pl.DataFrame]
) -> tuple[np.ndarray, AuditTrail]:
    keys, notices = sized.drop("n_cells"), []
    keep = np.ones(sized.height, bool)
    for key in keys:
        lacking = key.is_null().to_numpy() & keep
        if lacking.any():
            lost = sized.filter(lacking)
            notices.append(f"Left out {counted(int(lost['n_cells'].sum()), 'cell')} with no {key.name}.")
            trail, keep = trail.dropping(lost, f"no value for {key.name}"), keep & ~lacking
    small = keep & (sized["n_cells"].to_numpy() < min_cells)
    if small.any():
        reason = f"fewer than {min_cells} cells"
        notices.append(
            f"Left out {counted(int(small.sum()), 'profile')} of {reason}: {listing(labels(keys.filter(small)))}."
        )
        lost = describe(small)
        shown = lost.select(pl.selectors.by_name(sized.columns) | pl.selectors.string() | pl.selectors.enum())
        trail, keep = replace(trail.dropping(shown, reason), small_profiles=lost), keep & ~small
    if not keep.any():
        raise PbframeError(f"No profile is left. {' '.join(notices)} Check sample and by, or lower min_cells.")
    return keep, trail.noting(notices)


def _summarise(
    cells: pl.DataFrame, codes: np.ndarray, agg: Mapping[str, Any], taken: list[str]
) -> tuple[list[pl.Series], list[str]]:
    if not isinstance(agg, Mapping) or not all(isinstance(value, pl.Expr) for value in agg.values()):
        raise PbframeError('agg maps names to polars expressions, such as {"mito": pl.col("pct_mito").mean()}.')
    if clash := [name for name in agg if name in taken]:
        raise PbframeError(f"agg would overwrite {listing(clash)}. Give the summary another name.")
    if not agg:
        return [], []
    profile = free_name("profile", [*cells.columns, *agg])
    members = cells.lazy().with_columns(pl.Series(profile, codes)).filter(pl.col(profile) >= 0)
    with explained("agg", cells, CELL_TABLE, agg.values()):
        notices = check_levels(cells, agg.values(), CELL_TABLE)
        summaries = members.group_by(profile).agg(**agg).sort(profile).drop(profile).collect(engine="in-memory")
    for column in summaries:
        if column.dtype == pl.List:
            raise PbframeError(f"agg {column.name!r} gives a value for each cell. End it with .mean() or the like.")
    return [tidy(column) for column in summaries], notices
