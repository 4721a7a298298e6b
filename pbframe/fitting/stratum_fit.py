"""The steps for one stratum: filter, offsets, extension of the design, fit, test, adjustment."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from pbframe.data.sums import Sums
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.settings import Settings
from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict, judge_all
from pbframe.fitting.columns import STATUS_CODE, keyed
from pbframe.fitting.gene_filter import filter_status
from pbframe.fitting.gene_weights import information_weights
from pbframe.fitting.hidden import with_hidden_factors
from pbframe.fitting.independence import refuse_copies, refuse_hidden_repeats
from pbframe.fitting.markers import marker_statistics
from pbframe.fitting.preparation import Depths, with_sample_weights
from pbframe.fitting.results import result_rows
from pbframe.methods.count_model import CountModel
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Method, Statistics
from pbframe.methods.registry import TESTS, method_class
from pbframe.numerics import inference
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.exposure import Exposure
from pbframe.threads import concurrent_property

# A step that may add covariates to the design, or change the offsets and prior weights, once the counts are known.
Extension = Callable[[Observations], Observations]


@dataclass(frozen=True, eq=False)
class StratumFit:
    """One stratum's fitted method, with what is needed to put its genes back among all the others."""

    settings: Settings
    gene_names: pl.Series  # of all genes
    mean_log2_cpm: Floats  # of all genes
    filter_status: np.ndarray  # of all genes: `ok` for those in `data`
    depths: Depths
    data: Observations
    method: Method | None  # none where no gene or no degree of freedom is left

    @classmethod
    def of(
        cls,
        settings: Settings,
        stratum: Stratum,
        hypotheses: Sequence[Hypothesis],
        sums: Sums,
        library_size: Floats,
        given_offset: Floats | None,
        executor: Executor | None,
        extensions: Sequence[Extension] | None = None,
        untestable: Sequence[int] = (),
    ) -> "StratumFit":
        """`sums`, `library_size` and `given_offset` hold the stratum's own samples."""
        refuse_copies(stratum, sums.counts, library_size)
        status = filter_status(sums.counts, library_size, stratum, settings.min_count)
        status[list(untestable)] = STATUS_CODE["not_estimable"]
        tested = np.flatnonzero(status == STATUS_CODE["ok"])
        counts = sums.counts if len(tested) == sums.genes.height else sums.counts.take(tested, axis=1)
        by_gene = None if sums.gene_offsets is None else sums.gene_offsets.take(tested, axis=1)
        if given_offset is None:
            depths = Depths.normalised(settings.normalize, stratum, counts, library_size, by_gene)
        else:
            depths = Depths.given(given_offset, library_size)
        abundance = depths.mean_log2_cpm(sums.counts)
        data = Observations(stratum, counts, Exposure.of(depths.offset, by_gene), abundance[tested])
        if settings.unit is None and not stratum.repeats:
            refuse_hidden_repeats(data, judge_all(stratum, hypotheses))
        for extend in _extensions(settings) if extensions is None else extensions:
            data = extend(data)
        return cls(settings, sums.genes["gene"], abundance, status, depths, data, _fit_method(data, settings, executor))

    def results(self, hypotheses: Sequence[Hypothesis], executor: Executor | None) -> pl.DataFrame:
        """Its rows of `fit.results`."""
        settings, verdicts = self.settings, judge_all(self.stratum, hypotheses)
        statistics: Iterable[Statistics] = ()
        if self.method and (testable := [verdict for verdict in verdicts if verdict.ok]):
            null_values = inference.null_values(settings.alternative, settings.threshold)
            plain, markers = ([one for one in testable if bool(one.rivals) is kind] for kind in (False, True))
            found = self.method.statistics(plain, null_values, executor) if plain else ()
            statistics = chain(
                (one.inflated(self.data.variance_inflation) for one in found),
                marker_statistics(self.method, markers, settings, executor) if markers else (),
            )
        rows = result_rows(
            settings, verdicts, statistics, self.gene_names, self.mean_log2_cpm, self.filter_status, self._gene_weights
        )
        return keyed(self.stratum, rows)

    def refitted(self, stratum: Stratum, samples: Ints, executor: Executor | None) -> "StratumFit":
        """The same genes and offsets under another design, or on some of the samples."""
        exposure = self.data.exposure.of_samples(samples)
        data = replace(self.data, stratum=stratum, counts=self.data.counts[samples], exposure=exposure)
        return replace(self, data=data, method=_fit_method(data, self.settings, executor))

    @property
    def stratum(self) -> Stratum:
        return self.data.stratum

    @concurrent_property
    def tested(self) -> Ints:
        """The places, among all genes, of those in `data`."""
        return np.flatnonzero(self.filter_status == STATUS_CODE["ok"])

    @concurrent_property
    def _gene_weights(self) -> Callable[[Verdict], Floats]:
        if self.settings.min_count != "auto" or self.method is None:
            return lambda _: np.ones(len(self.tested))
        return partial(information_weights, self.data, self.data.counts.sum(axis=0))

    @property
    def tested_names(self) -> pl.Series:
        return self.gene_names.gather(self.tested)

    @property
    def count_model(self) -> CountModel | None:
        return self.method.count_model if self.method else None


def _extensions(settings: Settings) -> list[Extension]:
    steps: list[Extension] = [partial(with_hidden_factors, wanted=settings.hidden)] if settings.hidden else []
    return [*steps, with_sample_weights] if TESTS[settings.test].weighs_samples else steps


def _fit_method(data: Observations, settings: Settings, executor: Executor | None) -> Method | None:
    if not data.stratum.can_be_fitted or not data.counts.size:
        return None
    return method_class(settings.test, data.stratum.is_mixed).fit(data, settings, executor)
