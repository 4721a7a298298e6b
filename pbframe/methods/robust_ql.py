"""`robust_ql`, the default: `ql`'s estimate, with a test that a few extreme samples cannot carry.

`numerics.robust.clipping` regresses the null model's clipped deviance residuals on the contrast. That gives a t,
which is corrected for the samples' unequal weights and for skewness. The statistic is

    min(that t, MOST_T_OVER_QL_T x `ql`'s t),

and stays under a half where the regression and the fold change disagree in sign. Its degrees of freedom are those of
the moderated variance of the full model's clipped residuals. docs/methods.md has the equations.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from pbframe.design.settings import FDR, Settings
from pbframe.methods.negative_binomial import FittedContrast, NegativeBinomialMethod
from pbframe.methods.null_fits import NullTask
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description, Significance, Statistics
from pbframe.methods.quasi_likelihood import QuasiBlock, QuasiFit, QuasiLikelihood, at_working_dispersion, quasi_scale
from pbframe.methods.scale import Scale
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.across_genes.variance_prior import moderate_mixture
from pbframe.numerics.arrays import Flags, Floats, Ints, for_genes
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.inference import benjamini_hochberg
from pbframe.numerics.least_squares import Projector
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.robust.clipping import (
    CLIPPED_NORMAL_VARIANCE,
    ClippedRegression,
    FullFitResiduals,
    clipped_chi_square,
    regress_clipped,
    summarise_full_fit,
)
from pbframe.numerics.robust.unit_scores import regress_clipped_units
from pbframe.numerics.small_counts import CentredResiduals, MomentTable, centred_residuals
from pbframe.tasks import together

# The cap keeps a fold change near zero from being significant.
MOST_T_OVER_QL_T = 1.1
# The robust statistic, as a share of `ql`'s, below which a few samples and not rounding made the difference.
INFLUENCED_SHARE = 0.75
LEAST_CALLABLE_CHI_SQUARE = 2.0  # a smaller one has a p-value above the false discovery rate, even on one side


class RobustQuasiFit(NamedTuple):
    """Each gene's fit at the working dispersion, and a summary of its residuals."""

    quasi: QuasiFit
    residuals: FullFitResiduals


def _robust_block(table: MomentTable, models: GeneModels) -> RobustQuasiFit:
    block = QuasiBlock(table, models)
    centred = centred_residuals(
        table,
        block.problem.dispersion.by_sample,
        block.problem.counts,
        block.solution.log_mean,
        block.deviances.by_count,
    )
    return RobustQuasiFit(
        block.summary(),
        summarise_full_fit(block.projector, centred, block.one_minus_leverage, block.problem.dispersion.by_sample),
    )


class ClippedNullFits(NamedTuple):
    """For each gene, the likelihood ratio against the null model, and the regression of its clipped residuals."""

    deviance_increase: Floats
    converged: Flags
    regression: ClippedRegression


@dataclass(frozen=True, eq=False)
class ClippingTask(NullTask, ABC):
    """Fit the null model, clip its residuals, and regress them on the contrast."""

    table: MomentTable

    def run(self) -> ClippedNullFits:
        null = self.fit_null()
        weights = self.models.moments(null.solution.log_mean).weights
        centred = centred_residuals(
            self.table, null.problem.dispersion.by_sample, null.problem.counts, null.solution.log_mean, null.deviances
        )
        regression = self.regress(weights, centred, null.solution.coefficients)
        return ClippedNullFits(null.deviance_increase, null.solution.converged, regression)

    @abstractmethod
    def regress(self, weights: Floats, centred: CentredResiduals, coefficients: Coefficients) -> ClippedRegression:
        """All three are of the null fit."""


@dataclass(frozen=True, eq=False)
class SampleClippingTask(ClippingTask):
    """Clips each sample."""

    full_fit: FullFitResiduals

    def regress(self, weights: Floats, centred: CentredResiduals, coefficients: Coefficients) -> ClippedRegression:
        return regress_clipped(self.nested, weights, centred, self.full_fit, self.models.count_dispersion.by_sample)

    def of(self, genes: slice | np.ndarray) -> Self:
        return replace(super().of(genes), full_fit=for_genes(self.full_fit, genes))


@dataclass(frozen=True, eq=False)
class UnitClippingTask(ClippingTask):
    """Clips each unit's score."""

    units: Ints  # of all the stratum's samples

    def regress(self, weights: Floats, centred: CentredResiduals, coefficients: Coefficients) -> ClippedRegression:
        nested, precision = self.nested, self.models.precision
        residuals = centred.values
        if len(precision):
            residuals = Projector(nested.null, weights, precision).standardised_residuals(residuals, coefficients)
        units = self.units if nested.local_samples is None else self.units[nested.local_samples]
        return regress_clipped_units(
            nested, units, Projector(nested.full, weights, precision), residuals, centred.variances
        )


@dataclass(frozen=True, eq=False)
class RobustStatistics(Statistics):
    """The test on clipped residuals, beside the test on the deviance that it replaces."""

    ql_test: Statistics

    @classmethod
    def of(
        cls, ql_test: Statistics, null_fits: Mapping[float, ClippedNullFits], scale: Scale, most_t_ratio: float
    ) -> "RobustStatistics":
        """`scale` is the variance of the clipped residuals."""
        chi_squares = {}
        for null_value, null in null_fits.items():
            ceiling = most_t_ratio**2 * ql_test.chi_squares[null_value]
            chi_square = np.minimum(clipped_chi_square(null.regression, scale.value), ceiling)
            same_sign = null.regression.estimate * (ql_test.estimate - null_value) > 0
            against_estimate = chi_square / np.square(1 + 2 * np.sqrt(chi_square))  # a t under ½
            chi_squares[null_value] = np.where(
                same_sign | ql_test.verdict.hypothesis.joint, chi_square, against_estimate
            )
        return cls(**{**vars(ql_test), "chi_squares": chi_squares, "df_den": scale.df}, ql_test=ql_test)

    def inflated(self, factor: float) -> Self:
        return replace(super().inflated(factor), ql_test=self.ql_test.inflated(factor))

    def influential(self, settings: Settings, found: Significance, p_adjusted: Floats, gene_weights: Floats) -> Ints:
        tested = ~np.isnan(p_adjusted)
        # Only the p-values that could be called are worth computing. The adjustment still counts all tested genes.
        largest_chi_square = np.maximum.reduce(list(self.ql_test.chi_squares.values()))
        genes = np.flatnonzero(tested & (largest_chi_square > LEAST_CALLABLE_CHI_SQUARE))
        ql_test = self.ql_test.significance(settings, genes)
        called_by_ql = benjamini_hochberg(ql_test.p_value, gene_weights[genes], gene_weights[tested].sum()) < FDR
        power = 1 if self.verdict.hypothesis.joint else 2  # a t is squared, to be like an F
        weakened = np.abs(found.statistic[genes]) ** power < INFLUENCED_SHARE * np.abs(ql_test.statistic) ** power
        return genes[called_by_ql & weakened & (p_adjusted[genes] >= FDR) & ~self.unbounded[genes]]


class RobustTest(NegativeBinomialMethod):
    """The choice between clipping samples and clipping whole units, which a contrast's verdict makes."""

    @abstractmethod
    def sample_task(self, task: NullTask) -> NullTask: ...

    @abstractmethod
    def sample_test(self, ql_test: Statistics, null_fits: Mapping[float, ClippedNullFits]) -> Statistics: ...

    def null_tasks(self, contrast: FittedContrast, null_values: Sequence[float]) -> list[NullTask]:
        tasks = super().null_tasks(contrast, null_values)
        if contrast.unit_scales is None:
            return list(map(self.sample_task, tasks))
        return [UnitClippingTask(**vars(task), table=self.table, units=self.data.stratum.units) for task in tasks]

    def test(
        self,
        contrast: FittedContrast,
        null_values: Sequence[float],
        null_fits: Mapping[float, Any],
        executor: Executor | None,
    ) -> Statistics:
        ql_test, verdict = super().test(contrast, null_values, null_fits, executor), contrast.verdict
        if verdict.fewest_units == 1 and not verdict.hypothesis.joint:
            return ql_test  # a group's only unit is the question, and must not be clipped away
        assert verdict.weights is not None
        if contrast.unit_scales is None:
            found = self.sample_test(ql_test, null_fits)
            shared_df = self.data.shared_df(verdict.weights, found.df_den)
        else:
            scale = contrast.unit_scales.clipped_at(null_fits[0.0].regression.unit_loading)
            found = RobustStatistics.of(ql_test, null_fits, scale, MOST_T_OVER_QL_T)
            shared_df = contrast.unit_scales.shared_df
        return replace(found, df_den=1 / (1 / found.df_den + 1 / shared_df))


@dataclass(frozen=True, eq=False)
class RobustQuasiLikelihood(RobustTest, QuasiLikelihood):
    """`scale` still gives the standard errors. `clipped_scale` is the variance that the test divides by."""

    residuals: FullFitResiduals
    clipped_scale: Scale

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        models, table = at_working_dispersion(data)
        quasi, residuals = models.map(partial(_robust_block, table), executor, "Fitting genes")
        smoother, floor = Smoother(data.abundance), CLIPPED_NORMAL_VARIANCE * quasi.poisson_scale
        scale, clipped = together(
            partial(quasi_scale, quasi, smoother),
            partial(moderate_mixture, residuals.clipped_variance, residuals.df, floor, smoother),
        )
        return cls(
            data,
            settings,
            converged=quasi.glm.converged,
            models=replace(models, coefficients=quasi.glm.coefficients),
            deviance=quasi.glm.deviance,
            scale=scale,
            residuals=residuals,
            clipped_scale=Scale.of(clipped, floor),
        )

    def sample_task(self, task: NullTask) -> NullTask:
        return SampleClippingTask(**vars(task), table=self.table, full_fit=self.residuals)

    def sample_test(self, ql_test: Statistics, null_fits: Mapping[float, ClippedNullFits]) -> Statistics:
        return RobustStatistics.of(ql_test, null_fits, self.clipped_scale, MOST_T_OVER_QL_T)

    def describe(self) -> Description:
        test = (
            "Each sample's biological variance had a factor of its own, estimated from all genes. "
            "P-values came from regressing the null model's clipped deviance residuals on the contrast, "
            "with a variance moderated across genes. The statistic was corrected for skewness, and capped at "
            f"{MOST_T_OVER_QL_T} times the quasi-likelihood t."
        )
        return Description(self.describe_glm(), test)
