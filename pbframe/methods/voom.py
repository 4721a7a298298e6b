"""`voom`: a weighted linear model of log counts per million (Law et al. 2014), here on the natural log scale."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.design.verdicts import Verdict, stacked_weights
from pbframe.methods.estimates import Estimates
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description, Method, Statistics
from pbframe.methods.scale import Scale
from pbframe.methods.unit_scale import UnitScaler, scaled_estimates
from pbframe.methods.working_fit import WorkingFit, WorkingModel
from pbframe.numerics.across_genes.moderation import moderate
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Floats, dense_floats, dot
from pbframe.numerics.gene_models import GeneModels, estimate_block
from pbframe.numerics.layout import Combinations
from pbframe.numerics.least_squares import Projector, fitted
from pbframe.numerics.linear import combine
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.small_counts import CentredResiduals
from pbframe.threads import concurrent_property

SPAN = 0.5  # of the genes, in each window of the mean-variance trend


class MeanVarianceTrend(NamedTuple):
    """Points of the root of the residual standard deviation against the log count: the genes', or their trend's."""

    log_count: Floats
    root_deviation: Floats

    def weights_at(self, log_counts: Floats) -> Floats:
        """One over the variance that the trend predicts."""
        root_deviation = np.maximum(np.interp(log_counts, self.log_count, self.root_deviation), 1e-3)
        return 1 / np.square(np.square(root_deviation))


@dataclass(frozen=True, eq=False)
class Voom(Method):
    """Keeps no coefficients: least squares is cheap enough to repeat for each question."""

    trend: MeanVarianceTrend
    scale: Scale  # the moderated residual variance
    poisson_scale: Floats

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        models = data.unfitted_models()
        points = models.map(_trend_points, executor)
        trend = MeanVarianceTrend(*Smoother(points.log_count, SPAN).resistant_curve(points.root_deviation))
        variance = models.map(partial(_variance_block, trend), executor, "Fitting genes")
        df = np.full(models.size, float(data.stratum.basis.residual_df))
        no_trend = Smoother(np.zeros(models.size))  # the weights have already taken it out
        moderated = moderate(variance, df, no_trend, robust=False, tiered=False)
        mean = np.maximum(np.exp(points.log_count) - 0.5, 1e-3)
        # Counting noise gives log(y + ½) at least the variance μ / (μ + 1)².
        poisson_scale = mean / np.square(mean + 1) * trend.weights_at(points.log_count)
        return cls(
            data, settings, np.ones(models.size, dtype=bool), trend, Scale.of(moderated, poisson_scale), poisson_scale
        )

    def estimates(self, combinations: Combinations, executor: Executor | None) -> Estimates:
        unscaled = self._unscaled(combinations, executor)
        return scaled_estimates(
            self.data, combinations, unscaled, self.scale, lambda: self._unit_scaler, executor, may_be_local=False
        )

    def _unscaled(self, combinations: Combinations, executor: Executor | None) -> Estimates:
        task = partial(_estimate_block, self.trend, self.data.stratum.solver.weights(combinations))
        found = self.data.unfitted_models().map(task, executor)
        return Estimates(found.value, found.variance, np.broadcast_to(self.scale.df, found.value.shape))

    @concurrent_property
    def working_model(self) -> WorkingModel:
        fit = partial(_working_fit, self.trend)
        return WorkingModel(self.data.unfitted_models(), fit, fit, self.poisson_scale)

    @concurrent_property
    def _unit_scaler(self) -> UnitScaler:
        return UnitScaler(self.data, self.working_model, borrows=True)

    def statistics(
        self, verdicts: Sequence[Verdict], null_values: Sequence[float], executor: Executor | None
    ) -> Iterator[Statistics]:
        combinations, rows_of = stacked_weights(verdicts)
        found, never = self._unscaled(combinations, executor), np.zeros(len(self.converged), dtype=bool)
        for verdict in verdicts:
            assert verdict.weights is not None
            nested = cache(partial(self.data.nested_designs, verdict.weights, may_be_local=False))
            scale, first_row, df_num = self.scale, rows_of[verdict.hypothesis].start, 1
            if verdict.by_unit_scores:
                scale = self._unit_scaler.scales(nested(), verdict.weights, scale.df, executor).plain
            estimate, variance = found.value[first_row], found.variance[first_row] * scale.value
            if verdict.hypothesis.joint:
                explained = self.data.unfitted_models().map(partial(_joint_block, self.trend, nested()), executor)
                chi_squares, df_num = {0.0: explained / scale.value}, nested().df
            else:
                chi_squares = {value: np.square(estimate - value) / variance for value in null_values}
            yield Statistics(
                verdict,
                estimate,
                np.sqrt(variance),
                unbounded=never,
                converged=self.converged,
                chi_squares=chi_squares,
                df_num=df_num,
                df_den=scale.df,
            )

    def log_expected_counts(self, rows: Combinations, executor: Executor | None) -> Estimates:
        """From the count model, since a mean of logs is not the log of a mean."""
        fitted = self.count_model
        found = fitted.models.map(partial(estimate_block, self.data.stratum.solver.weights(rows)), executor)
        value = np.where(fitted.converged, found.value, np.nan)
        return Estimates(value, found.variance, np.broadcast_to(np.inf, value.shape))

    def describe(self) -> Description:
        return Description(
            "Each gene's log counts per million were fitted by a linear model with voom weights and "
            f"{self.data.stratum.terms_in_words}.",
            "P-values came from t or F statistics with a variance moderated across genes.",
        )


class _LeastSquares(NamedTuple):
    """combinations x genes."""

    value: Floats
    variance: Floats  # for a residual variance of one


def _log_rates(models: GeneModels) -> Floats:
    return np.log(dense_floats(models.counts) + 0.5) - models.exposure.offset


def _residual_variance(projector: Projector, response: Floats) -> Floats:
    residuals = response - fitted(projector.design, projector.coefficients(response))
    return dot(projector.weights * residuals, residuals) / (len(response) - projector.design.columns)


def _trend_points(models: GeneModels) -> MeanVarianceTrend:
    response = _log_rates(models)
    variance = _residual_variance(Projector(models.design, np.ones_like(response)), response)
    return MeanVarianceTrend(response.mean(axis=0) + models.exposure.offset.mean(axis=0), variance**0.25)


def _weighted(trend: MeanVarianceTrend, models: GeneModels) -> tuple[Projector, Floats]:
    """Least squares with the trend's weights at the unweighted fit, and the response."""
    response, exposure = _log_rates(models), models.exposure
    unweighted_fit = fitted(models.design, Projector(models.design, np.ones_like(response)).coefficients(response))
    weights = trend.weights_at(unweighted_fit + exposure.offset)
    weights *= exposure.prior_weights[:, None]  # voom's variance has no separate part for counting noise
    return Projector(models.design, weights), response


def _working_fit(trend: MeanVarianceTrend, models: GeneModels) -> WorkingFit:
    projector, response = _weighted(trend, models)
    fixed_part = fitted(models.design, projector.coefficients(response))
    residuals = CentredResiduals((response - fixed_part) * projector.root_weights, np.ones_like(response))
    return WorkingFit(projector, residuals, fixed_part)


def _variance_block(trend: MeanVarianceTrend, models: GeneModels) -> Floats:
    return _residual_variance(*_weighted(trend, models))


def _estimate_block(trend: MeanVarianceTrend, combinations: Combinations, models: GeneModels) -> _LeastSquares:
    projector, response = _weighted(trend, models)
    value = combine(combinations, projector.coefficients(response))
    return _LeastSquares(value, projector.system.variances(combinations))


def _joint_block(trend: MeanVarianceTrend, nested: NestedDesigns, models: GeneModels) -> Floats:
    projector, response = _weighted(trend, models)
    return nested.wald_chi_square(projector.weights, models.precision, response)
