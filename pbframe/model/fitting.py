"""Run a plan: read the counts, then fit and test each stratum."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

from pbframe.design.strata import Stratum
from pbframe.model.columns import stacked
from pbframe.model.exposure import Exposure
from pbframe.model.plan import Plan, Verdicts
from pbframe.model.results import with_global_fdr
from pbframe.model.stratum_fit import StratumFit
from pbframe.tasks import ordered_map, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def shared_pool(executor: Executor | None) -> Iterator[Executor]:
    """One set of threads for all strata, unless the user brought an executor."""
    if executor is not None:
        yield executor
    else:
        with ThreadPoolExecutor(thread_count()) as pool:
            yield pool


def map_fits(
    work: Callable[[Item, Executor], Result], items: Sequence[Item], executor: Executor | None, label: str
) -> list[Result]:
    """Several strata at once, each submitting its blocks of genes to the one executor."""
    with shared_pool(executor) as pool:
        return list(ordered_map(lambda item: work(item, pool), items, label=label))


def fit_strata(plan: Plan, executor: Executor | None) -> list[StratumFit]:
    sums = plan.bulk.sums(executor)
    library_size = sums.counts.sum(axis=1).astype(float)
    offset = None if plan.offset is None else plan.offset.for_samples(library_size)
    if offset is None:
        plan.table.refuse(library_size == 0, "There are no counts", "Filter those samples out, or give an offset.")

    def fit(stratum: Stratum, pool: Executor) -> StratumFit:
        rows = stratum.rows
        counts = sums.counts if len(rows) == len(library_size) else sums.counts[rows]
        exposure = Exposure.of(plan.spec, stratum, counts, library_size[rows], None if offset is None else offset[rows])
        return StratumFit.of(plan.spec, stratum, sums.genes["gene"], exposure, pool)

    return map_fits(fit, plan.strata, executor, "Fitting strata")


def test_strata(fits: Sequence[StratumFit], verdicts: Verdicts, executor: Executor | None) -> pl.DataFrame:
    pairs = list(zip(fits, verdicts, strict=True))
    results = map_fits(lambda pair, pool: pair[0].results(pair[1], pool), pairs, executor, "Testing strata")
    return with_global_fdr(stacked(results), sum(map(len, verdicts)))
