"""How the columns of the sample table relate to each other, and to the principal components."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import betaincc

from pbframe.design.model_matrix.basis import Basis
from pbframe.design.variables import as_array
from pbframe.numerics.arrays import Floats

MOST_LEVELS = 30


def as_model_columns(column: pl.Series, most_levels: int = MOST_LEVELS) -> Floats | None:
    """A metadata column as model columns, unless it is constant or names nearly every sample."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration) or column.n_unique() < 2:
        return None
    few = column.n_unique() <= min(most_levels, len(column) // 2)
    if column.dtype.is_numeric() and not (few and column.dtype.is_integer() and column.n_unique() <= MOST_LEVELS):
        values = as_array(column).astype(float)
        return (
            np.where(np.isfinite(values), values, np.median(values[np.isfinite(values)]))[:, None]
            if np.isfinite(values).any()
            else None
        )
    return column.cast(pl.String).to_dummies().to_numpy().astype(float) if few else None


def associations(samples: pl.DataFrame, components: Mapping[str, Floats]) -> pl.DataFrame:
    """A row for each pair of columns, and for each column and component."""
    found = {column.name: as_model_columns(column, len(column)) for column in samples}
    found |= {name: scores[:, None] for name, scores in components.items() if np.isfinite(scores).all()}
    bases = {
        name: Basis.of(np.zeros(samples.height, np.int64), columns).design.dense
        for name, columns in found.items()
        if columns is not None
    }
    rows = []
    for (one, ours), (other, theirs) in combinations(bases.items(), 2):
        (few, many), df = sorted((ours.shape[1], theirs.shape[1])), samples.height - 1
        if one not in components and 0 < few <= many < df:
            # Pillai's trace over its largest value: R² for a number, and the square of Cramér's V for two factors.
            share = min(np.square(ours.T @ theirs).sum() / few, 1)
            p_value = betaincc(few * many / 2, few * (df - many) / 2, share)
            rows.append((one, other, np.sqrt(share), np.sqrt(many / df), p_value))
    numbers = dict.fromkeys(("association", "by_chance", "p_value"), pl.Float64)
    return pl.DataFrame(rows, {"covariate": pl.String, "other": pl.String, **numbers}, orient="row")
