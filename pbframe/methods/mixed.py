"""The NB model with a random intercept for each unit, and its three tests.

The variance within units and that between them are estimated for each gene and moderated across genes. A contrast's
degrees of freedom come from how much of its variance rests on each.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.design.strata import Verdict
from pbframe.methods.count_model import CountModel, VarianceEstimate
from pbframe.methods.negative_binomial import FittedContrast, KnownDispersionMethod
from pbframe.methods.null_fits import NullTask
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description, Statistics
from pbframe.methods.robust_ql import SIGN_NOTE, ClippedNullFits, RobustStatistics
from pbframe.methods.scale import Scale
from pbframe.methods.wald import WaldTest
from pbframe.numerics import laplace
from pbframe.numerics.across_genes.moderation import moderate_cv2
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.clipping import regress_clipped_by_unit
from pbframe.numerics.gene_models import fit_block
from pbframe.numerics.laplace import VarianceComponents
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.nested import NestedDesigns

VARIANCE_METHODS = {
    "shrunk": "restricted likelihood, variances moderated across genes",
    "cox_reid": "restricted likelihood, each gene's own variances",
    "mle": "maximum likelihood, each gene's own variances",
}


class MixedCountModel(CountModel):
    """A count model whose design's levels are the units, with random effects."""

    def log_likelihood(self) -> Floats:
        return self.models.map(laplace.log_likelihood_block, None)

    def squared_unit_effects(self, genes: Ints) -> Floats:
        """An extreme unit inflates its gene's variance, so it is judged by the typical one and by the other units."""
        models = self.models.of(genes)
        typical_variance = np.median(1 / models.level_precision + models.dispersion + 1 / models.counts.mean(axis=0))
        squares = np.square(models.coefficients.levels) / typical_variance
        return squares / np.maximum(np.median(squares, axis=0), 1)


class UnitVariances(NamedTuple):
    """Each gene's two variances, and the degrees of freedom within and between units."""

    dispersion: VarianceEstimate
    unit_variance: VarianceEstimate
    within_df: Floats
    between_df: Floats


def _moderated(raw: VarianceComponents, own: UnitVariances, unit_size: float, smoother: Smoother) -> UnitVariances:
    within = moderate_cv2(raw.within, raw.poisson_cv2, own.within_df, smoother)
    between = moderate_cv2(raw.between, raw.poisson_cv2 / unit_size, own.between_df, smoother)
    if not within.prior_df.any():  # too few genes to borrow from
        return own
    return UnitVariances(
        VarianceEstimate.moderated(raw.dispersion, within.trend - raw.poisson_cv2, within.posterior - raw.poisson_cv2),
        VarianceEstimate.moderated(
            raw.unit_variance,
            between.trend - within.trend / unit_size,
            between.posterior - within.posterior / unit_size,
        ),
        within.total_df,
        between.total_df,
    )


@dataclass(frozen=True, eq=False)
class MixedMethod(KnownDispersionMethod):
    """Its `scale` is one, with the degrees of freedom within units."""

    unit_mean_variance: Floats  # of a typical unit's mean
    between_df: Floats

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        stratum, restricted = data.stratum, settings.dispersion != "mle"
        design = Design(stratum.units, stratum.basis.design.dense, len(stratum.unit_sizes))
        models, unit_size = replace(data.unfitted_models(), design=design), laplace.typical_size(design)
        task = partial(
            laplace.estimate_variances,
            restricted=restricted,
            within_df=stratum.within_df,
            between_df=stratum.between_df,
        )
        raw = models.map(task, executor, "Estimating variances")
        found = UnitVariances(
            VarianceEstimate.unmoderated(raw.dispersion),
            VarianceEstimate.unmoderated(raw.unit_variance),
            np.full(models.size, float(stratum.within_df)),
            np.full(models.size, float(stratum.between_df)),
        )
        if settings.dispersion == "shrunk":
            found = _moderated(raw, found, unit_size, Smoother(data.abundance))
        dispersion, unit_variance = found.dispersion.final, found.unit_variance.final
        models = replace(models, dispersion=dispersion, level_precision=laplace.precision_of(unit_variance))
        glm = models.map(fit_block if restricted else laplace.marginal_fit_block, executor, "Fitting genes")
        variances = {"dispersion": found.dispersion, "unit_variance": found.unit_variance}
        fitted = MixedCountModel.of(models, glm, raw.converged, variances)
        return cls(
            data,
            settings,
            converged=fitted.converged,
            models=fitted.models,
            deviance=fitted.deviance,
            scale=Scale(np.ones(models.size), found.within_df),
            fitted=fitted,
            unit_mean_variance=unit_variance + (dispersion + raw.poisson_cv2) / unit_size,
            between_df=found.between_df,
        )

    def estimate_df(self, combinations: Combinations, unbounded: Flags, executor: Executor | None) -> Floats:
        """Satterthwaite's."""
        sensitivity = self.models.map(partial(laplace.unit_sensitivity_block, combinations), executor)
        share_between = np.where(unbounded, 1, np.clip(sensitivity * self.unit_mean_variance, 0, 1))
        return 1 / (share_between**2 / self.between_df + (1 - share_between) ** 2 / self.scale.df)

    def nested_designs(self, verdict: Verdict) -> NestedDesigns:
        return super().nested_designs(verdict).with_random_levels(self.models.design.codes, self.models.design.levels)

    def describe_glm(self) -> str:
        stratum = self.data.stratum
        return (
            f"Each gene was fitted with the negative binomial mixed model {stratum.formula_text}, which has a random "
            f"intercept for {stratum.all_units.name}, by the Laplace approximation, with "
            f"{VARIANCE_METHODS[str(self.settings.dispersion)]} and Satterthwaite degrees of freedom."
        )


class MixedWald(WaldTest, MixedMethod):
    """`wald` with a random intercept."""

    def describe(self) -> Description:
        return Description(self.describe_glm(), "P-values came from Wald t or F statistics.")


class MixedLikelihoodRatio(MixedMethod):
    """`ql` with a random intercept. The model's own variances leave no quasi-dispersion to estimate."""

    def describe(self) -> Description:
        test = "P-values came from the increase in penalised deviance under the null model, as an F statistic."
        return Description(self.describe_glm(), test)


class UnitClippingTask(NullTask):
    """Fit the null model, clip its residuals between and within units, and regress them on the contrast."""

    def run(self) -> ClippedNullFits:
        null = self.fit_null()
        regression = regress_clipped_by_unit(self.nested, null.problem, null.solution, null.deviances)
        return ClippedNullFits(null.deviance_increase, null.solution.converged, regression)


class MixedRobust(MixedMethod):
    """`robust_ql` with a random intercept. Clipped residuals get no variance of their own, so they can only weaken."""

    def null_tasks(self, contrast: FittedContrast, null_values: Sequence[float]) -> list[NullTask]:
        return [UnitClippingTask(**vars(task)) for task in super().null_tasks(contrast, null_values)]

    def test(
        self,
        contrast: FittedContrast,
        null_values: Sequence[float],
        null_fits: Mapping[float, Any],
        executor: Executor | None,
    ) -> Statistics:
        ql_test = super().test(contrast, null_values, null_fits, executor)
        return RobustStatistics.of(ql_test, null_fits, Scale(self.scale.value, contrast.df), most_t_ratio=1.0)

    def describe(self) -> Description:
        test = (
            "P-values came from the weaker of two F statistics: the increase in penalised deviance under the null "
            "model, and a regression on the contrast of that model's residuals, clipped between and within units."
        )
        return Description(self.describe_glm(), test, SIGN_NOTE)
