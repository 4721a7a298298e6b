"""`fit.residuals`: a long table that is computed block by block, and only as far as a query needs."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from pbframe.fitting.columns import beside, frame_of, plain
from pbframe.fitting.lazy_tables import lazy_table
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.residuals import Residuals
from pbframe.tasks import ordered_map

COLUMNS = ("observed", "fitted", "pearson", "deviance", "quantile", "leverage", "cooks_distance")
SEED = 0


def lazy_residuals(fits: Sequence[StratumFit]) -> pl.LazyFrame:
    table = fits[0].stratum.matrix.table
    keys = plain(table.frame[[*table.stratum_keys, *table.sample_keys]])
    numbers = pl.DataFrame(schema={"gene": pl.String, **dict.fromkeys(COLUMNS, pl.Float64), "row": pl.Int64})
    keys.columns = beside(numbers, keys.clear()).columns[numbers.width :]
    schema = pl.Schema({**keys.schema, **numbers.schema})

    def blocks(fit: StratumFit, wanted: np.ndarray, columns: list[str]) -> Iterator[pl.DataFrame]:
        wanted = wanted[fit.tested]
        chosen = (
            [block for block in fit.count_model.models.blocks() if wanted[block].any()]
            if wanted.any() and fit.count_model
            else []
        )
        return ordered_map(partial(_block, fit, keys[fit.stratum.rows], wanted, columns), chosen)

    return lazy_table(fits, fits[0].gene_names.to_frame(), schema, blocks)


def _block(fit: StratumFit, keys: pl.DataFrame, wanted: np.ndarray, columns: list[str], block: slice) -> pl.DataFrame:
    assert fit.count_model is not None
    chosen = np.flatnonzero(wanted[block])
    found = Residuals(fit.count_model.models.of(chosen + block.start))
    numbers = {name: getattr(found, name) for name in COLUMNS if name in columns and name != "quantile"}
    if "quantile" in columns:
        random = np.random.default_rng([SEED, int(fit.stratum.rows[0]), block.start])
        numbers["quantile"] = found.quantile(random.random((keys.height, block.stop - block.start))[:, chosen])
    names = fit.gene_names.gather(np.repeat(fit.tested[chosen + block.start], keys.height))
    rows = np.tile(fit.stratum.rows, len(chosen))
    values = frame_of({"gene": names, "row": rows, **{name: values.T.ravel() for name, values in numbers.items()}})
    return keys[np.tile(np.arange(keys.height), len(chosen))].hstack(values)[columns]
