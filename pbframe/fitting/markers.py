"""A marker is higher in one level than in every other: an intersection-union test (Berger 1982).

Its p-value is the largest of the one-sided p-values against each other level, which needs no further adjustment.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from pbframe.design.settings import Settings
from pbframe.design.verdicts import Verdict
from pbframe.methods.protocol import Method, Significance, Statistics
from pbframe.numerics.inference import null_values

_ANY = 'coef("any")'  # settings that hold a marker take no alternative


@dataclass(frozen=True, eq=False)
class MarkerStatistics(Statistics):
    """Those against each gene's closest level, with the significance of its weakest comparison."""

    weakest: Significance

    def significance(self, settings: Settings, genes: slice | np.ndarray = slice(None)) -> Significance:
        return Significance(*(values[genes] for values in self.weakest))


def marker_statistics(
    method: Method, verdicts: Sequence[Verdict], settings: Settings, executor: Executor | None
) -> Iterator[Statistics]:
    pairs = {pair.hypothesis: pair for verdict in verdicts for _, pair in verdict.rivals}
    tested = method.statistics(list(pairs.values()), null_values("two-sided", settings.threshold), executor)
    found = {one.verdict.hypothesis: one.inflated(method.data.variance_inflation) for one in tested}
    sides = {
        1: replace(settings, alternative="greater", contrast=_ANY),
        -1: replace(settings, alternative="less", contrast=_ANY),
    }
    for verdict in verdicts:
        signs = np.array([sign for sign, _ in verdict.rivals])[:, None]
        rivals = [found[pair.hypothesis] for _, pair in verdict.rivals]
        tests = [one.significance(sides[sign]) for sign, one in zip(signs[:, 0], rivals, strict=True)]
        estimates, p_values = signs * [one.estimate for one in rivals], np.array([test.p_value for test in tests])
        genes = np.arange(estimates.shape[1])
        closest, weakest = (estimates.argmin(axis=0), genes), (p_values.argmax(axis=0), genes)
        yield MarkerStatistics(
            verdict,
            estimates[closest],
            np.array([one.std_error for one in rivals])[closest],
            np.array([one.unbounded for one in rivals])[closest],
            np.logical_and.reduce([one.converged for one in rivals]),
            {0.0: np.array([one.chi_squares[0] for one in rivals])[closest]},
            df_num=1,
            df_den=np.array([one.df_den for one in rivals])[closest],
            weakest=Significance((signs * [test.statistic for test in tests])[weakest], p_values[weakest]),
        )
