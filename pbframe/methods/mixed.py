"""The three tests in the NB model with random terms.

A contrast's degrees of freedom come from how much of its variance rests on each of the model's mean squares.
"""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.methods.mixed_model import MixedCountModel, fit_mixed_model
from pbframe.methods.negative_binomial import KnownDispersionMethod
from pbframe.methods.null_fits import NullTask
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description, Statistics
from pbframe.methods.robust_ql import ClippedNullFits, ClippingTask, RobustStatistics, RobustTest
from pbframe.methods.scale import LEAST_DF, Scale
from pbframe.methods.wald import WaldTest
from pbframe.numerics.arrays import Flags, Floats
from pbframe.numerics.layout import Combinations
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.robust.clipping import ClippedRegression, regress_clipped_mixed
from pbframe.numerics.small_counts import CentredResiduals
from pbframe.numerics.variances.mean_squares import variance_slopes

VARIANCE_METHODS = {
    "shrunk": "restricted likelihood, variances moderated across genes",
    "cox_reid": "restricted likelihood, each gene's own variances",
    "mle": "maximum likelihood, each gene's own variances",
}


@dataclass(frozen=True, eq=False)
class MixedMethod(KnownDispersionMethod):
    """Its `scale` is one, since the model holds all the variances."""

    fitted: MixedCountModel

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        return cls.of(data, settings, fit_mixed_model(data, settings.dispersion, executor))

    def estimate_df(self, combinations: Combinations, unbounded: Flags, executor: Executor | None) -> Floats:
        """Satterthwaite's. An infinite estimate has no such shares, and gets the fewest that any mean square has."""
        layout, mean_squares, df = self.fitted.components
        slopes = self.models.map(partial(variance_slopes, combinations), executor)
        parts = np.maximum(layout.slopes(slopes), 0) * mean_squares
        shares = parts / (parts.sum(axis=1, keepdims=True) + 1e-300)
        return np.where(
            unbounded, df[layout.df > LEAST_DF].min(axis=0), 1 / ((np.square(shares) / df).sum(axis=1) + 1e-12)
        )

    def describe_glm(self) -> str:
        return (
            f"Each gene was fitted by a negative binomial mixed model with {self.data.stratum.terms_in_words}. "
            f"The fit used the Laplace approximation, with {VARIANCE_METHODS[str(self.settings.dispersion)]} and "
            "Satterthwaite degrees of freedom."
        )


class MixedWald(WaldTest, MixedMethod):
    """`wald` with random terms."""

    def describe(self) -> Description:
        return Description(self.describe_glm(), "P-values came from Wald t or F statistics.")


class MixedLikelihoodRatio(MixedMethod):
    """`ql` with random terms. The model's own variances leave no quasi-dispersion to estimate."""

    def describe(self) -> Description:
        test = "P-values came from the increase in penalised deviance under the null model, as an F statistic."
        return Description(self.describe_glm(), test)


class MixedClippingTask(ClippingTask):
    """Clips each sample, and each random effect."""

    def regress(self, weights: Floats, centred: CentredResiduals, coefficients: Coefficients) -> ClippedRegression:
        null = Projector(self.nested.null, weights, self.models.precision)
        return regress_clipped_mixed(self.nested, null, null.standardised_residuals(centred.values, coefficients))


class MixedRobust(RobustTest, MixedMethod):
    """`robust_ql` with random terms. Clipped residuals get no variance of their own, so they can only weaken."""

    def sample_task(self, task: NullTask) -> NullTask:
        return MixedClippingTask(**vars(task), table=self.table)

    def sample_test(self, ql_test: Statistics, null_fits: Mapping[float, ClippedNullFits]) -> Statistics:
        return RobustStatistics.of(ql_test, null_fits, Scale(self.scale.value, ql_test.df_den), most_t_ratio=1.0)

    def describe(self) -> Description:
        test = (
            "P-values came from the weaker of two F statistics: the increase in penalised deviance under the null "
            "model, and a regression on the contrast of that model's clipped residuals and random effects."
        )
        return Description(self.describe_glm(), test)
