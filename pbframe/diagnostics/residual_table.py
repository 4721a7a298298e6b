"""`fit.residuals`: a long table that is computed block by block, and only as far as a query needs."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from pbframe.fitting.columns import beside, frame_of, plain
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

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # polars leaves the row limit and the predicate to the source, in that order.
        left = np.inf if most is None else most
        for fit in fits:
            wanted = _wanted_genes(
                fit, keys[fit.stratum.rows[:1], : len(table.stratum_keys)], predicate if most is None else None
            )
            blocks = (
                [block for block in fit.count_model.models.blocks() if wanted[block].any()]
                if wanted.any() and fit.count_model
                else []
            )
            task = partial(_block, fit, keys[fit.stratum.rows], wanted, columns or list(schema))
            for frame in ordered_map(task, blocks):
                frame = frame.head(int(min(left, frame.height)))
                left -= frame.height
                yield frame if predicate is None else frame.filter(predicate)
                if left <= 0:
                    return

    return register_io_source(read, schema=schema)


def _wanted_genes(fit: StratumFit, key: pl.DataFrame, predicate: pl.Expr | None) -> np.ndarray:
    """Those that the predicate keeps, if it needs only the gene and the stratum's `key` to tell."""
    genes = fit.tested_names.to_frame().hstack([column.new_from_index(0, len(fit.tested)) for column in key])
    if predicate is None or not set(predicate.meta.root_names()) <= set(genes.columns):
        return np.ones(genes.height, dtype=bool)
    return genes.with_columns(wanted=predicate.fill_null(False))["wanted"].to_numpy()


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
