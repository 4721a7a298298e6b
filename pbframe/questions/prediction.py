"""Expected counts of hypothetical profiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.model_matrix.basis import codes_of, is_nested
from pbframe.design.offsets import LIBRARY_SIZE
from pbframe.design.study import Study
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError, listing, unknown
from pbframe.fitting.columns import beside, frame_of, keyed, plain, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.io.tables.joins import read_lookup
from pbframe.io.tables.opening import TableOptions
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.inference import critical_value
from pbframe.numerics.layout import Combinations
from pbframe.questions.coefficient_tables import estimated


def predict(study: Study, fits: Sequence[StratumFit], profiles: Any, genes: Ints) -> pl.DataFrame:
    given = pl.DataFrame(profiles) if isinstance(profiles, dict | list) else profiles
    frame = plain(read_lookup(given, "the profiles", TableOptions(), [], "profile").frame)
    variables = [name for name in study.settings.model.variables if name in frame.columns or name != study.units.name]
    if missing := [name for name in variables if name not in frame.columns]:
        raise PbframeError(f"predict needs a value of {listing(missing)} in every profile. Add those columns.")
    if not frame.height:
        raise PbframeError("predict needs a frame with a row for each profile.")
    table = SampleTable(frame.with_row_index(" row", 1), (" row",))
    values = table.values(variables)
    patterns = [{name: column.item(row) for name, column in values.items()} for row in range(frame.height)]
    keys = [key for key in study.table.stratum_keys if key in frame.columns]
    matches = [
        np.flatnonzero([all(row[key] == fit.stratum.key[key] for key in keys) for row in frame.iter_rows(named=True)])
        for fit in fits
    ]
    if stray := sorted(set(range(frame.height)).difference(*map(set, matches))):
        raise unknown(
            "stratum", listing(frame[keys].row(stray[0])), (listing(fit.stratum.key.values()) for fit in fits)
        )
    parts = []
    for fit, rows in zip(fits, matches, strict=True):
        if len(rows):
            raw = _rows_for(study, fit, [patterns[row] for row in rows])
            offset = _offset(study, fit, replace(table, frame=table.frame[rows]))
            parts.append(_expected(fit, raw, offset, frame[rows].drop(*keys, "offset", strict=False), genes))
    return stacked(parts)


def _rows_for(study: Study, fit: StratumFit, patterns: list[dict[str, Any]]) -> Combinations:
    """Of the model matrix. Where the unit is left out, it is averaged over those whose own traits fit the pattern."""

    def rows(some: list[dict[str, Any]]) -> Combinations:
        codes, dense = study.resolver.rows(some)
        return fit.stratum.basis.design._replace(codes=codes, dense=dense).rows()

    unit, stratum = study.units.name, fit.stratum
    if unit in patterns[0] or unit not in study.settings.model.variables:
        return rows(patterns)
    values = {name: column[stratum.rows] for name, column in study.matrix.values.items()}
    traits = [name for name in patterns[0] if is_nested(stratum.units, codes_of(values[name]))]
    averages = []
    for pattern in patterns:
        fits_pattern = np.logical_and.reduce([values[name] == pattern[name] for name in traits] + [stratum.units >= 0])
        units = np.unique(values[unit][fits_pattern] if fits_pattern.any() else values[unit]).tolist()
        averages.append(rows([{**pattern, unit: one} for one in units]).total().scaled(1 / len(units)))
    return Combinations.stack(averages)


def _offset(study: Study, fit: StratumFit, profiles: SampleTable) -> Floats:
    """The profiles' own exposure where they give one, and otherwise that of the stratum's typical sample."""
    given = set(profiles.frame.columns)
    if study.offset and given.issuperset(study.offset.expression.columns):
        offset = study.offset.evaluate(profiles.values(study.offset.expression.columns))
    elif "offset" in given:
        offset = profiles.values(["offset"])["offset"]
    elif LIBRARY_SIZE in given and study.offset is None:
        offset = profiles.frame[LIBRARY_SIZE].cast(pl.Float64, strict=False).log().to_numpy()
    elif ignored := given.intersection([LIBRARY_SIZE, *(study.offset.expression.columns if study.offset else ())]):
        raise PbframeError(
            f"{listing(ignored)} is not enough to compute the offset {study.settings.offset}. "
            "Add its columns, or `offset`."
        )
    else:
        return np.full(profiles.frame.height, fit.depths.offset.mean())
    if offset.dtype == object or not (np.abs(offset) < 100).all():
        raise PbframeError("A profile's offset must be a finite natural log, and its library_size a positive number.")
    return offset.astype(float)


def _expected(fit: StratumFit, raw: Combinations, offset: Floats, profiles: pl.DataFrame, genes: Ints) -> pl.DataFrame:
    value, variance, df = estimated(fit, raw, lambda method, rows: method.log_expected_counts(rows, None))
    margin = np.sqrt(variance) * critical_value(df)
    by_gene = fit.data.exposure.offset.mean(axis=0) - fit.depths.offset.mean()  # the typical sample's gene offsets
    logs = np.full((3, len(offset), len(fit.gene_names)), np.nan)
    logs[:, :, fit.tested] = np.stack([value, value - margin, value + margin]) + offset[:, None] + by_gene
    with np.errstate(over="ignore"):
        numbers = dict(
            zip(("expected_count", "conf_low", "conf_high"), np.exp(logs[:, :, genes]).reshape(3, -1), strict=True)
        )
    rows = np.repeat(np.arange(len(offset)), len(genes))
    own = frame_of({"offset": offset[rows], "gene": fit.gene_names.gather(np.tile(genes, len(offset))), **numbers})
    joined = beside(own, profiles[rows] if profiles.width else pl.DataFrame())
    return keyed(fit.stratum, joined[[*joined.columns[own.width :], *own.columns]])
