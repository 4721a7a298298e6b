"""Coefficients, and expected counts at covariate profiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.joins import read_lookup
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.tables import TableOptions
from pbframe.model.columns import beside, frame_of, plain, stacked
from pbframe.model.gene_models import GeneModel
from pbframe.model.offsets import LIBRARY_SIZE
from pbframe.model.plan import Plan
from pbframe.model.stratum_fit import StratumFit
from pbframe.model.testing import estimates
from pbframe.numerics.arrays import Floats
from pbframe.numerics.inference import critical_value
from pbframe.numerics.layout import Combinations


def _estimate(fit: StratumFit, model: GeneModel | None, raw: Combinations) -> tuple[Floats, Floats, Floats]:
    """combinations x tested genes: the value, its standard error and half its interval. NaN where there is none."""
    weights, estimable = fit.stratum.basis.reduce(raw)
    if model is None:
        return (np.full((raw.size, len(fit.exposure.tested)), np.nan),) * 3
    found, df = estimates(model, weights, None)
    known = np.where(np.outer(estimable, model.converged), 1.0, np.nan)
    error = np.sqrt(found.variance) * known
    return found.value * known, error, error * critical_value(df if model.between else model.spread.df)


def coefficients(fit: StratumFit) -> pl.DataFrame:
    matrix, genes = fit.stratum.matrix, fit.tested_names
    value, error, _ = _estimate(fit, fit.model, matrix.weighted_columns(np.eye(len(matrix.names))))
    gene, column = np.divmod(np.arange(value.size, dtype=np.uint32), len(matrix.names))
    names = {"gene": genes.gather(gene), "coefficient": pl.Series(matrix.names).gather(column)}
    return fit.keyed(frame_of({**names, "estimate": value.T.ravel(), "std_error": error.T.ravel()}))


def predict(plan: Plan, fits: Sequence[StratumFit], profiles: Any, genes: Any) -> pl.DataFrame:
    given = pl.DataFrame(profiles) if isinstance(profiles, dict | list) else profiles
    frame = plain(read_lookup(given, "the profiles", TableOptions(), [], "profile").frame)
    if missing := [name for name in plan.spec.model.variables if name not in frame.columns]:
        raise PbframeError(f"predict needs a value of {listing(missing)} in every profile. Add those columns.")
    if not frame.height:
        raise PbframeError("predict needs a frame with a row for each profile.")
    table = SampleTable(frame.with_row_index(" row", 1), (" row",))
    values = table.values(plan.spec.model.variables)
    cells, dense = plan.resolver.rows(
        [{name: column.item(row) for name, column in values.items()} for row in range(frame.height)]
    )
    keys = [key for key in plan.table.stratum_keys if key in frame.columns]
    matches = [
        np.flatnonzero([all(row[key] == fit.stratum.key[key] for key in keys) for row in frame.iter_rows(named=True)])
        for fit in fits
    ]
    if stray := sorted(set(range(frame.height)).difference(*map(set, matches))):
        raise unknown(
            "stratum", listing(frame[keys].row(stray[0])), (listing(fit.stratum.key.values()) for fit in fits)
        )
    wanted, parts = _wanted(fits[0].gene_names, genes), []
    for fit, rows in zip(fits, matches, strict=True):
        if len(rows):
            raw = fit.stratum.basis.design._replace(codes=cells[rows], dense=dense[rows]).rows()
            offset = _offset(plan, fit, replace(table, frame=table.frame[rows]))
            parts.append(_expected(fit, raw, offset, frame[rows].drop(*keys, "offset", strict=False), wanted))
    return stacked(parts)


def _wanted(names: pl.Series, genes: Any) -> np.ndarray:
    if genes is None:
        return np.ones(len(names), dtype=bool)
    asked = [genes] if isinstance(genes, str) else list(genes)
    if strange := set(asked).difference(names):
        raise unknown("gene", strange.pop(), names)
    return names.is_in(asked).to_numpy()


def _offset(plan: Plan, fit: StratumFit, profiles: SampleTable) -> Floats:
    """The profiles' own exposure where they give one, and otherwise that of the stratum's typical sample."""
    given = set(profiles.frame.columns)
    if plan.offset and given.issuperset(plan.offset.expression.columns):
        offset = plan.offset.evaluate(profiles.values(plan.offset.expression.columns))
    elif "offset" in given:
        offset = profiles.values(["offset"])["offset"]
    elif LIBRARY_SIZE in given and plan.offset is None:
        offset = profiles.frame[LIBRARY_SIZE].cast(pl.Float64, strict=False).log().to_numpy()
    elif ignored := given.intersection([LIBRARY_SIZE, *(plan.offset.expression.columns if plan.offset else ())]):
        raise PbframeError(
            f"{listing(ignored)} is not enough to compute the offset {plan.spec.offset}. Add its columns, or `offset`."
        )
    else:
        return np.full(profiles.frame.height, fit.exposure.offset.mean())
    if offset.dtype == object or not (np.abs(offset) < 100).all():
        raise PbframeError("A profile's offset must be a finite natural log, and its library_size a positive number.")
    return offset.astype(float)


def _expected(
    fit: StratumFit, raw: Combinations, offset: Floats, profiles: pl.DataFrame, wanted: np.ndarray
) -> pl.DataFrame:
    value, _, reach = _estimate(fit, fit.count_model if fit.spec.test == "voom" else fit.model, raw)
    genes = np.flatnonzero(wanted)
    logs = np.full((3, len(offset), len(wanted)), np.nan)
    logs[:, :, fit.exposure.tested] = np.stack([value, value - reach, value + reach]) + offset[:, None]
    with np.errstate(over="ignore"):
        numbers = dict(
            zip(("expected_count", "conf_low", "conf_high"), np.exp(logs[:, :, genes]).reshape(3, -1), strict=True)
        )
    rows = np.repeat(np.arange(len(offset)), len(genes))
    own = frame_of({"offset": offset[rows], "gene": fit.gene_names.gather(np.tile(genes, len(offset))), **numbers})
    joined = beside(own, profiles[rows] if profiles.width else pl.DataFrame())
    return fit.keyed(joined[[*joined.columns[own.width :], *own.columns]])
