"""`fit.residuals`: a long table that is computed block by block, and only as far as a query needs."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from pbframe.fitting.columns import beside, frame_of, plain
from pbframe.fitting.lazy_tables import lazy_table
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.arrays import Floats, Ints, gene_blocks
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
        chosen = np.flatnonzero(wanted[fit.tested])
        if not len(chosen) or fit.count_model is None:
            return iter(())
        parts = [chosen[block] for block in gene_blocks(len(fit.stratum.rows), len(chosen))]
        return ordered_map(partial(_block, fit, keys[fit.stratum.rows], columns), parts)

    return lazy_table(fits, fits[0].gene_names.to_frame(), schema, blocks)


def _uniforms(fit: StratumFit, chosen: Ints) -> Floats:
    """samples x genes, each the same whichever others are asked for: the high bits of a random product."""
    random, samples = np.random.default_rng([SEED, int(fit.stratum.rows[0])]), len(fit.stratum.rows)
    odd = random.bit_generator.random_raw(samples + len(fit.tested)) | np.uint64(1)
    return (np.outer(odd[:samples], odd[samples:][chosen]) >> np.uint64(11)) / 2.0**53


def _block(fit: StratumFit, keys: pl.DataFrame, columns: list[str], chosen: Ints) -> pl.DataFrame:
    assert fit.count_model is not None
    found = Residuals(fit.count_model.models.of(chosen))
    numbers = {name: getattr(found, name) for name in COLUMNS if name in columns and name != "quantile"}
    if "quantile" in columns:
        numbers["quantile"] = found.quantile(_uniforms(fit, chosen))
    names = fit.gene_names.gather(np.repeat(fit.tested[chosen], keys.height))
    rows = np.tile(fit.stratum.rows, len(chosen))
    values = frame_of({"gene": names, "row": rows, **{name: values.T.ravel() for name, values in numbers.items()}})
    return keys[np.tile(np.arange(keys.height), len(chosen))].hstack(values)[columns]
