"""A long table of profiles and genes that is computed block by block, and only as far as a query needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from pbframe.fitting.columns import keyed, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.threads import Threads, threads_in_use, using

# From a stratum, which of all genes are wanted, and the columns that are needed.
Blocks = Callable[[StratumFit, np.ndarray, list[str]], Iterable[pl.DataFrame]]


def lazy_table(fits: Sequence[StratumFit], genes: pl.DataFrame, schema: pl.Schema, blocks: Blocks) -> pl.LazyFrame:
    """A filter on the stratum and on the columns of `genes` spares the work for the others."""
    threads = Threads(threads_in_use().limit)  # polars reads on a thread of its own, which knows of no limit

    every_gene = cache(lambda: stacked(keyed(fit.stratum, genes) for fit in fits))

    def limited(fit: StratumFit, wanted: np.ndarray, columns: list[str]) -> Iterator[pl.DataFrame]:
        frames = None
        while True:
            with using(threads):
                frames = frames or iter(blocks(fit, wanted, columns))
                frame = next(frames, None)
            if frame is None:
                return
            yield frame

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # polars leaves the row limit and the predicate to the source, in that order.
        left, columns = np.inf if most is None else most, columns or list(schema)
        passing = _passing(every_gene(), predicate if most is None else None).reshape(len(fits), -1)
        for fit, wanted in zip(fits, passing, strict=True):
            for frame in limited(fit, wanted, columns) if wanted.any() else ():
                frame, left = frame.head(int(min(left, frame.height)))[columns], left - frame.height
                yield frame if predicate is None else frame.filter(predicate)
                if left <= 0:
                    return

    return register_io_source(read, schema=schema)


def _passing(genes: pl.DataFrame, predicate: pl.Expr | None) -> np.ndarray:
    if predicate is None or not set(predicate.meta.root_names()) <= set(genes.columns):
        return np.ones(genes.height, dtype=bool)
    return genes.with_columns(wanted=predicate.fill_null(False))["wanted"].to_numpy()
