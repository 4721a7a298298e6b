"""The stage across strata: fit and test each one, then do what needs all of their results."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import polars as pl

from pbframe.data.sums import Sums
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.strata import Stratum
from pbframe.design.study import Study
from pbframe.design.verdicts import Verdict, judge_all
from pbframe.errors import PbframeError, unknown
from pbframe.fitting.columns import stacked
from pbframe.fitting.results import GENE_WEIGHT
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.inference import benjamini_hochberg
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


def fit_strata(study: Study, sums: Sums, executor: Executor | None) -> list[StratumFit]:
    library_size = sums.counts.sum(axis=1).astype(float)
    offset = None if study.offset is None else study.offset.for_samples(library_size)
    if offset is None:
        study.table.refuse(library_size == 0, "There are no counts", "Filter those samples out, or give an offset.")

    def fit(stratum: Stratum, pool: Executor) -> StratumFit:
        rows = stratum.rows
        own_sums = (
            sums if len(rows) == len(library_size) else sums.keep_profiles(np.isin(np.arange(len(library_size)), rows))
        )
        own_offset = None if offset is None else offset[rows]
        return StratumFit.of(study.settings, stratum, study.hypotheses, own_sums, library_size[rows], own_offset, pool)

    return map_fits(fit, study.strata, executor, "Fitting strata")


def test_strata(
    fits: Sequence[StratumFit], hypotheses: Sequence[Hypothesis], executor: Executor | None
) -> pl.DataFrame:
    """The rows of `fit.results`."""
    results = stacked(map_fits(lambda fit, pool: fit.results(hypotheses, pool), fits, executor, "Testing strata"))
    if len(fits) == len(hypotheses) == 1:
        adjusted = results["p_adj"].alias("p_adj_global")
    else:
        adjusted = pl.Series(
            "p_adj_global",
            benjamini_hochberg(results["p_value"].to_numpy(), results[GENE_WEIGHT].to_numpy()),
            nan_to_null=True,
        )
    return results.insert_column(results.get_column_index("status"), adjusted).drop(GENE_WEIGHT)


def chosen_verdicts(study: Study, fits: Sequence[StratumFit], contrast: Any) -> list[tuple[StratumFit, list[Verdict]]]:
    """Each stratum that tested any of the contrasts with these labels, or of all, and its verdicts on them."""
    labels = [hypothesis.label for hypothesis in study.hypotheses]
    asked = labels if contrast is None else contrast if isinstance(contrast, list | tuple) else [contrast]
    wanted = [getattr(one, "label", one) for one in asked]
    if strange := [label for label in wanted if label not in labels]:
        raise unknown("contrast", strange[0], labels, "this fit")
    hypotheses = [hypothesis for hypothesis in study.hypotheses if hypothesis.label in wanted]
    chosen = [
        (fit, tested)
        for fit in fits
        if fit.method and (tested := [verdict for verdict in judge_all(fit.stratum, hypotheses) if verdict.ok])
    ]
    if not chosen:
        raise PbframeError("That contrast was not tested in any stratum. Choose one that was.")
    return chosen
