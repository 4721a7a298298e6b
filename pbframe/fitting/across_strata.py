"""The stage across strata: fit and test each one, then do what needs all of their results."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

import numpy as np
import polars as pl

from pbframe.data.profiles import Profiles
from pbframe.data.sums import Sums
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.strata import Stratum
from pbframe.design.study import Study
from pbframe.design.verdicts import Verdict, judge_all
from pbframe.errors import PbframeError, unknown
from pbframe.fitting.columns import keyed, stacked
from pbframe.fitting.results import GENE_WEIGHT
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.io.gene_names import gene_places
from pbframe.numerics.arrays import Floats
from pbframe.numerics.inference import benjamini_hochberg
from pbframe.tasks import ordered_map
from pbframe.threads import threads_of, using

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_fits(
    work: Callable[[Item], Result], items: Sequence[Item], executor: Executor | None, label: str
) -> list[Result]:
    """Several strata at once, on threads. Each sends its blocks of genes to the executor."""
    with using(threads_of(executor)):
        return list(ordered_map(work, items, label=label))


def fit_strata(study: Study, sums: Sums, profiles: Profiles, executor: Executor | None) -> list[StratumFit]:
    library_size = sums.counts.sum(axis=1).astype(float)
    offset = None if study.offset is None else study.offset.for_samples(library_size)
    if offset is None:
        study.table.refuse(library_size == 0, "There are no counts", "Filter those samples out, or give an offset.")
    reference = [] if profiles.reference is None else gene_places(sums.genes, profiles.reference, "reference").tolist()
    if profiles.counts_cells:
        offset = _abundance_offset(study, sums, reference, offset)

    def fit(stratum: Stratum) -> StratumFit:
        rows = stratum.rows
        own_offset = None if offset is None else offset[rows]
        return StratumFit.of(
            study.settings,
            stratum,
            study.hypotheses,
            sums.of_profiles(rows),
            library_size[rows],
            own_offset,
            executor,
            untestable=reference,
        )

    return map_fits(fit, study.strata, executor, "Fitting strata")


def _abundance_offset(study: Study, sums: Sums, reference: list[int], given: Floats | None) -> Floats:
    """Scaling by what most types do would make all of them seem to fall where one rises. A share is what was seen."""
    if study.settings.normalize != "robust" or study.settings.hidden or (given is not None and reference):
        raise PbframeError(
            "Numbers of cells take no normalize or hidden, and either a reference or an offset. Remove the others."
        )
    if given is not None:
        return given
    if not reference:
        return np.log(sums.counts.sum(axis=1))
    cells = sums.counts[:, reference[0]]
    study.table.refuse(cells == 0, "The reference has no cells", "Choose a type that every sample has.")
    return np.log(cells)


def test_strata(
    fits: Sequence[StratumFit], hypotheses: Sequence[Hypothesis], executor: Executor | None
) -> pl.DataFrame:
    """The rows of `fit.results`."""
    results = stacked(map_fits(lambda fit: fit.results(hypotheses, executor), fits, executor, "Testing strata"))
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
    if strange := [label for label in wanted if label not in labels] if contrast is not None else []:
        raise unknown("contrast", strange[0], labels, "this fit")
    hypotheses = [one for one in study.hypotheses if contrast is None or one.label in wanted]
    chosen = [
        (fit, tested)
        for fit in fits
        if fit.method and (tested := [verdict for verdict in judge_all(fit.stratum, hypotheses) if verdict.ok])
    ]
    if not chosen:
        raise PbframeError("That contrast was not tested in any stratum. Choose one that was.")
    return chosen


def by_contrast(
    study: Study,
    fits: Sequence[StratumFit],
    results: pl.DataFrame,
    answer: Callable[[StratumFit, Verdict, pl.DataFrame], pl.DataFrame],
) -> pl.DataFrame:
    """What `answer` makes of each stratum's verdict on each contrast and its rows of the results, under their keys."""
    cases = [(fit, verdict) for fit in fits for verdict in judge_all(fit.stratum, study.hypotheses)]

    def answered(place: int) -> pl.DataFrame:
        (fit, verdict), genes = cases[place], results.height // len(cases)
        rows = answer(fit, verdict, results.slice(place * genes, genes))
        return keyed(fit.stratum, rows.select(pl.lit(verdict.hypothesis.label).alias("contrast"), pl.all()))

    return stacked(ordered_map(answered, range(len(cases))))
