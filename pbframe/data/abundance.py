"""The number of cells of each type in each sample, in the shape of counts: the types stand where genes do."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from pbframe.data.grouping import CELL_TABLE
from pbframe.data.profiles import Profiles
from pbframe.data.sums import Sums
from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.io.audit import AuditTrail
from pbframe.io.counts import are_counts
from pbframe.io.keys import carry, group, key_columns, labels
from pbframe.io.near_twins import refuse_near_twins

FILTERED = "filter on samples"  # the reason given for a dropped profile
_COUNT_NAMES = ("count", "counts", "n", "len", "cells", "freq", "number", "cell_count", "cell_counts", "num_cells")


def cell_numbers(
    table: pl.DataFrame, sample: tuple[str, ...], by: tuple[str, ...], reference: object, trail: AuditTrail
) -> tuple[Profiles, Sums, AuditTrail]:
    """`table` has a row for each cell, or else `n_cells`."""
    if not by:
        raise PbframeError('Proportions need cell types. Name their column: by="cell_type".')
    keys = key_columns(table, sample, by, CELL_TABLE)
    numbers = _numbers(table, keys)
    complete = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    if not complete.all():
        lost, reason = (
            int(numbers[~complete].sum()),
            f"no value for {' or '.join(k.name for k in keys if k.has_nulls())}",
        )
        trail = trail.noting([f"Left out {counted(lost, 'cell')} with {reason}."])
        trail = trail.dropping(pl.DataFrame({"n_cells": [lost]}), reason)
        table, keys, numbers = table.filter(complete), keys.filter(complete), numbers[complete]
    (samples, rows), (types, columns) = group(keys[list(sample)]), group(keys[list(by)])
    for key in by if len(by) > 1 else ():
        if keys[[*sample, key]].n_unique() == samples.height:
            raise PbframeError(
                f"{key} is the same for all cells of a sample, so it marks no type of cell. Take it out of `by`, and "
                "put it in the formula."
            )
    names = pl.Series("gene", labels(types), pl.String)
    refuse_near_twins(" / ".join(by), set(names))
    if len(names) < 2:
        raise PbframeError(f"Proportions need at least two levels of {listing(by)}, and there are {len(names)}.")
    if reference is not None and str(reference) not in names:
        raise unknown("reference", reference, names, listing(by))
    counts = np.zeros((samples.height, len(names)), np.int64)
    np.add.at(counts, (rows, columns), numbers)
    constant, varying = carry(table.drop(*keys.columns, "n_cells", strict=False), rows, samples)
    described = samples.hstack([pl.Series("n_cells", counts.sum(axis=1)), *constant])
    profiles = Profiles(described, sample, (), varying, " / ".join(by), None if reference is None else str(reference))
    if not profiles.counts_cells:
        raise PbframeError("The cell types cannot be in a column called gene. Copy it to another name.")
    return profiles, Sums(names.to_frame(), counts), trail


def _numbers(table: pl.DataFrame, keys: pl.DataFrame) -> np.ndarray:
    if "n_cells" not in table.columns:
        if keys.is_unique().all():
            likely = next((name for name in table.columns if name.casefold() in _COUNT_NAMES), "their column")
            raise PbframeError(
                f"No sample has two rows of one type. If the rows hold numbers of cells, rename {likely} to n_cells."
            )
        return np.ones(table.height, np.int64)
    numbers = table["n_cells"].cast(pl.Float64, strict=False).to_numpy()
    if len(faults := np.flatnonzero(~are_counts(numbers))):
        raise PbframeError(
            f"n_cells is {table['n_cells'][int(faults[0])]!r} for {labels(keys[faults[:1]])[0]}. "
            "Give whole numbers of cells, not proportions, and 0 where there are none."
        )
    return numbers.astype(np.int64)


def abundance_of(profiles: Profiles, trail: AuditTrail, reference: object) -> tuple[Profiles, Sums, AuditTrail]:
    """A profile that was too small or was filtered out still counts, unless its whole sample or type is gone."""
    sample, by, kept = list(profiles.sample_keys), list(profiles.stratum_keys), profiles.table
    if "n_cells" not in kept.columns or not by:
        raise PbframeError("abundance needs strata, and their numbers of cells as n_cells. See read_abundance.")
    small, wanted = trail.small_profiles, [*sample, *by, "n_cells"]
    if small.height and not set(wanted) <= set(small.columns):
        raise PbframeError(
            f"The profiles under min_cells are not known by {listing(profiles.keys)}, so their cells cannot be "
            "counted. Take the abundance before the keys are changed, or use read_abundance."
        )
    filtered = trail.dropped.filter(reason=FILTERED)
    parts = [part[wanted].drop_nulls() for part in (kept, small, filtered) if set(wanted) <= set(part.columns)]
    as_text = [part.with_columns(pl.selectors.enum().cast(pl.String)) for part in parts]
    ours, rows = as_text[0], pl.concat(as_text, how="vertical_relaxed")
    if filtered.height and set(wanted) <= set(filtered.columns):
        for keys in (sample, by):
            gone = as_text[-1][keys].join(ours, on=keys, how="anti").unique(maintain_order=True)
            rows = rows.join(gone, on=keys, how="anti")
            if gone.height and keys is by:
                trail = trail.noting([f"The shares leave out {listing(labels(gone))}, which a filter removed."])
    described, varying, trail = _samples(profiles, trail, is_filtered=bool(filtered.height))
    rows = rows.cast({key: described.schema[key] for key in sample}, strict=False).join(described, on=sample)
    found, sums, trail = cell_numbers(rows, profiles.sample_keys, profiles.stratum_keys, reference, trail)
    return replace(found, varying={**profiles.varying, **varying}), sums, trail


def _samples(
    profiles: Profiles, trail: AuditTrail, is_filtered: bool
) -> tuple[pl.DataFrame, dict[str, list[str]], AuditTrail]:
    """The columns that describe whole samples, and those that do not."""
    sample, small = list(profiles.sample_keys), trail.small_profiles
    samples, codes = group(profiles.table[sample])
    constant, varying = carry(profiles.table.drop(*profiles.keys, "n_cells"), codes, samples)
    described = samples.hstack(constant)
    # What was said of small profiles holds for the sums, not for the numbers of cells.
    notices = tuple(notice for notice in trail.notices if not re.match(r"Left out [\d,]+ profiles? of fewer", notice))
    dropped = trail.dropped.filter(~pl.col("reason").str.starts_with("fewer than"))
    trail = AuditTrail(dropped, notices)
    if not small.height:
        return described, varying, trail
    others = (
        small.cast(samples.schema, strict=False)
        .join(samples, on=sample, how="anti")
        .unique(sample, maintain_order=True)
    )
    if not others.height:
        return described, varying, trail
    if not is_filtered and set(described.columns) <= set(others.columns):
        return pl.concat([described, others[described.columns]], how="vertical_relaxed"), varying, trail
    notice = (
        f"Left out {counted(others.height, 'sample')} whose profiles were all under min_cells, so that later filters "
        f"and columns did not reach them: {listing(labels(others[sample]))}. With min_cells=0 they count."
    )
    return described, varying, trail.noting([notice]).dropping(others[sample], "no profile reached min_cells")
