"""`fit.across`: questions about several strata at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pbframe.api.cached import cached_table
from pbframe.api.thread_limits import thread_limit, within_thread_limit
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.study import Study
from pbframe.errors import PbframeError
from pbframe.fitting.columns import beside, keyed, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.questions import across
from pbframe.questions.effects_by_stratum import EffectsByStratum
from pbframe.report.arguments import known, stratum_name, stratum_names

Question = Callable[[EffectsByStratum, bool], pl.DataFrame]


@within_thread_limit
@dataclass(frozen=True, eq=False, repr=False)
class Across:
    """The tables of `fit.across`, which compare strata. They allow for the donors that strata share.

    Each test is two-sided and against zero. A stratum counts for a gene if it has an estimate of it.
    """

    _study: Study
    _fits: Callable[[], Sequence[StratumFit]]
    _results: pl.DataFrame
    _genes: pl.DataFrame  # `gene` and any symbol
    _thread_limit: int | None = field(default_factory=thread_limit)

    def __post_init__(self) -> None:
        if len(self._study.strata) < 2:
            raise PbframeError(
                "This fit has one stratum, so there is nothing to compare. It takes several cell types, given as by."
            )
        if all(hypothesis.joint or hypothesis.rivals for hypothesis in self._study.hypotheses):
            raise PbframeError("Joint tests and markers have no one effect to compare. Use fit.retest with versus.")

    @cached_table
    def average(self) -> pl.DataFrame:
        """For each contrast and gene: the mean of the strata's effects with its test, and a test that they differ."""
        return self._by_gene(across.average, self._everywhere)

    @cached_table
    def specific(self) -> pl.DataFrame:
        """For each stratum, contrast and gene: the effect there less the mean of the other strata, with its test."""
        return self._by_stratum(lambda hypothesis: self._ask(across.specific, hypothesis, self._everywhere))

    @cached_table
    def borrowed(self) -> pl.DataFrame:
        """For each stratum, contrast and gene: the effect given all strata. Cut `s_value` at 0.05, like `p_adj`."""
        return self._by_stratum(lambda hypothesis: self._ask(across.borrowed, hypothesis, self._everywhere))

    @cached_table
    def ambient(self) -> pl.DataFrame:
        """For each stratum, contrast and gene: whether RNA from a `source` stratum could explain the change."""
        samples = [set(self._study.table.labels(stratum.rows)) for stratum in self._study.strata]
        shared = np.array([[2 * len(ours & theirs) >= len(ours) for theirs in samples] for ours in samples])
        return self._by_stratum(
            lambda hypothesis: across.ambient(self._rows(hypothesis, self._everywhere), self._names, shared)
        )

    def between(self, a: Any, b: Any) -> pl.DataFrame:
        """For each contrast and gene: the effect in stratum `a` less that in `b`, with its test."""
        asked = known("stratum", stratum_names([a, b], self._study.table.stratum_keys), self._names)
        if len(asked) < 2:
            raise PbframeError(f"between compares two strata, and was given {asked[0]} twice.")
        return self._by_gene(across.between, [self._names.index(name) for name in asked])

    def __repr__(self) -> str:
        return "Across: average, specific, between(a, b), borrowed, ambient"

    @property
    def _everywhere(self) -> range:
        return range(len(self._study.strata))

    @property
    def _names(self) -> list[str]:
        return [stratum_name(tuple(stratum.key.values())) for stratum in self._study.strata]

    def _rows(self, hypothesis: Hypothesis, strata: Sequence[int]) -> list[pl.DataFrame]:
        """Results are in the order of strata, contrasts and genes."""
        hypotheses, genes = self._study.hypotheses, self._genes.height
        place = hypotheses.index(hypothesis)
        return [self._results.slice((stratum * len(hypotheses) + place) * genes, genes) for stratum in strata]

    def _ask(self, question: Question, hypothesis: Hypothesis, strata: Sequence[int]) -> pl.DataFrame:
        fits = self._fits()
        effects = EffectsByStratum.of([fits[stratum] for stratum in strata], hypothesis, self._rows(hypothesis, strata))
        return question(effects, self._study.settings.min_count == "auto")

    def _labelled(self, hypothesis: Hypothesis, rows: pl.DataFrame) -> pl.DataFrame:
        return beside(self._genes.select(pl.lit(hypothesis.label).alias("contrast"), pl.all()), rows)

    def _by_gene(self, question: Question, strata: Sequence[int]) -> pl.DataFrame:
        return stacked(self._labelled(one, self._ask(question, one, strata)) for one in self._study.hypotheses)

    def _by_stratum(self, answer: Callable[[Hypothesis], pl.DataFrame]) -> pl.DataFrame:
        answers, genes = {hypothesis: answer(hypothesis) for hypothesis in self._study.hypotheses}, self._genes.height
        return stacked(
            keyed(stratum, self._labelled(hypothesis, rows.slice(place * genes, genes)))
            for place, stratum in enumerate(self._study.strata)
            for hypothesis, rows in answers.items()
        )
