"""One contrast's estimates in every stratum, and the test of any weighted sum of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from pbframe.design.hypotheses import Hypothesis
from pbframe.design.verdicts import judge
from pbframe.fitting.across_strata import map_fits
from pbframe.fitting.results import LN2, implied_error
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.unit_errors import effective_genes
from pbframe.numerics.arrays import Flags, Floats, dot, for_genes
from pbframe.numerics.combining import SumVariance


def implied_errors(rows: pl.DataFrame) -> Floats:
    """For rows of a two-sided test against zero: the errors that it implies. They are large where it has doubts."""
    return implied_error(rows["log2_fc"].to_numpy(), rows["std_error"].to_numpy(), rows["statistic"].abs().to_numpy())


class Terms(NamedTuple):
    """What adds up when estimates are added. Genes run along the last axis, and all is on the log2 scale."""

    estimate: Floats
    by_unit: Floats  # units x genes
    doubted: Floats  # `by_unit`, enlarged where the stratum's test doubts its estimate
    crossed: Floats  # a standard deviation
    # The rest are variances, and take the squares of the weights.
    expected: Floats
    counting: Floats
    crossed_variance: Floats
    over_df: Floats  # `expected` over its degrees of freedom

    def times(self, weight: Floats | float) -> "Terms":
        return Terms(*(values * weight ** (1 if place < 4 else 2) for place, values in enumerate(self)))

    def effective_genes(self) -> float:
        return effective_genes(self.by_unit, self.counting, self.expected / np.maximum(self.over_df, 1e-300))

    def plus(self, other: "Terms") -> "Terms":
        return Terms(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def without(self, other: "Terms") -> "Terms":
        return Terms(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))


class SumTest(NamedTuple):
    """For each gene; NaN where it was not tested."""

    estimate: Floats
    std_error: Floats
    df: Floats
    counting: Floats  # the variance from counting noise alone


@dataclass(frozen=True, eq=False)
class EffectsByStratum:
    """Arrays are strata x genes."""

    known: Flags
    rows: Sequence[pl.DataFrame]  # each stratum's rows of `fit.results`
    _own: Sequence[Terms | None]  # of the stratum's own units and known genes
    _units: Sequence[np.ndarray]  # each of those units' number among all
    _unit_count: int

    @classmethod
    def of(cls, fits: Sequence[StratumFit], hypothesis: Hypothesis, rows: Sequence[pl.DataFrame]) -> "EffectsByStratum":
        known = np.array([one["log2_fc"].is_not_null().to_numpy() for one in rows]) & (not hypothesis.rivals)

        def own_terms(place: int) -> Terms | None:
            fit, weights = fits[place], judge(fits[place].stratum, hypothesis).weights
            if fit.method is None or weights is None or not known[place].any():
                return None
            found = for_genes(
                fit.method.unit_errors(weights, None, tamed=False), np.flatnonzero(known[place, fit.tested])
            )
            ours = rows[place].filter(known[place])
            doubt = np.maximum(implied_errors(ours) / ours["std_error"].to_numpy(), 1)
            expected, counting, crossed = (values / LN2**2 for values in found[2:])
            over_df = expected / np.maximum(found.df, 0.1)
            return Terms(
                ours["log2_fc"].to_numpy(),
                found.by_unit / LN2,
                doubt,
                np.sqrt(crossed),
                expected,
                counting,
                crossed,
                over_df,
            )

        units = [np.unique(fit.stratum.all_units.codes[fit.stratum.rows]) for fit in fits]
        own = map_fits(own_terms, range(len(fits)), None, "Comparing strata")
        return cls(known, rows, own, units, len(fits[0].stratum.all_units.labels))

    def against_zero(self) -> "EffectsByStratum":
        """With errors no wider than the strata's own tests imply.

        A gene that is off in one group has a vast standard error, since its effect could be any larger. That matters
        for a difference between strata, but not for whether the effect is zero.
        """

        def narrowed(own: Terms, rows: pl.DataFrame) -> Terms:
            factor = np.minimum(implied_errors(rows) / rows["std_error"].to_numpy(), 1)
            return own.times(factor)._replace(estimate=own.estimate, doubted=own.doubted)

        parts = zip(self._own, self.rows, self.known, strict=True)
        return replace(self, _own=[own and narrowed(own, rows.filter(known)) for own, rows, known in parts])

    def terms(self, stratum: int) -> Terms:
        """For all units and genes, with zeros where there is no estimate."""
        genes, own = self.known.shape[1], self._own[stratum]
        out = Terms(
            *(
                np.zeros((self._unit_count, genes) if name in ("by_unit", "doubted") else genes)
                for name in Terms._fields
            )
        )
        if own is not None:
            places = np.flatnonzero(self.known[stratum])
            for whole, part in zip(out, own._replace(doubted=own.by_unit * own.doubted), strict=True):
                whole[np.ix_(self._units[stratum], places) if part.ndim == 2 else places] = part
        return out

    def total(self, weights: Floats | None = None) -> Terms:
        """The sum over strata, with any weights for each stratum and gene."""
        parts = (self.terms(s) if weights is None else self.terms(s).times(weights[s]) for s in range(len(self.known)))
        return reduce(Terms.plus, parts)

    def test(self, terms: Terms, tested: Flags) -> SumTest:
        out = np.full((4, len(tested)), np.nan)
        if tested.any():
            terms = for_genes(terms, np.flatnonzero(tested))
            own, expected = dot(terms.by_unit, terms.by_unit), np.maximum(terms.expected, 1e-300)
            counting = np.clip(terms.counting, 1e-6 * expected, expected)
            variance, df = SumVariance(own, expected / np.maximum(terms.over_df, 1e-300), expected, counting).moderated(
                terms.effective_genes()
            )
            variance *= np.maximum(dot(terms.doubted, terms.doubted) / (own + 1e-300), 1)
            # Whether strata share the effects of a pool or batch is unknown, so the larger variance is taken.
            variance += np.maximum(np.square(terms.crossed), terms.crossed_variance)
            out[:, tested] = terms.estimate, np.sqrt(variance), df, counting
        return SumTest(*out)
