"""What the methods that fit an NB model share: estimates from its coefficients, and a test against its null model."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.design.verdicts import Verdict, stacked_weights
from pbframe.methods.count_model import CountModel, describe_dispersion, fit_count_model
from pbframe.methods.estimates import Estimates
from pbframe.methods.null_fits import NullTask, run_null_tasks
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Method, Statistics
from pbframe.methods.scale import Scale
from pbframe.methods.unit_scale import UnitScaler, UnitScales, scaled_estimates
from pbframe.methods.working_fit import WorkingModel
from pbframe.numerics.arrays import Flags, Floats
from pbframe.numerics.gene_models import GeneModels, GlmEstimates, estimate_block
from pbframe.numerics.layout import Combinations
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.small_counts import MomentTable, moment_table
from pbframe.threads import concurrent_property


@dataclass(frozen=True, eq=False)
class FittedContrast:
    """One contrast at the full fit. Each array has a value for each gene, of the first row in a joint test."""

    verdict: Verdict
    nested: NestedDesigns
    estimate: Floats
    variance: Floats
    scale: Scale  # that `variance` includes; its degrees of freedom are the fewest of any row
    unit_scales: UnitScales | None  # where the verdict asks for them
    unbounded: Flags  # in any row
    value_at_fit: Floats


@dataclass(frozen=True, eq=False)
class NegativeBinomialMethod(Method):
    """Unless a subclass overrides `test`, it is the null model's increase in deviance over the gene's scale."""

    models: GeneModels
    deviance: Floats
    scale: Scale

    def estimates(self, combinations: Combinations, executor: Executor | None) -> Estimates:
        found, df = self._model_estimates(combinations, executor)
        return scaled_estimates(
            self.data,
            combinations,
            Estimates(found.value, found.variance, df),
            self.scale,
            lambda: self._unit_scaler,
            executor,
        )

    def statistics(
        self, verdicts: Sequence[Verdict], null_values: Sequence[float], executor: Executor | None
    ) -> Iterator[Statistics]:
        contrasts = list(self._fitted_contrasts(verdicts, executor))
        null_fits = run_null_tasks([self.null_tasks(contrast, null_values) for contrast in contrasts], executor)
        for contrast, by_null_value in zip(contrasts, null_fits, strict=True):
            yield self.test(contrast, null_values, by_null_value, executor)

    def null_tasks(self, contrast: FittedContrast, null_values: Sequence[float]) -> list[NullTask]:
        return [
            NullTask(contrast.nested, value, self.models, contrast.value_at_fit, self.deviance) for value in null_values
        ]

    def test(
        self,
        contrast: FittedContrast,
        null_values: Sequence[float],
        null_fits: Mapping[float, Any],
        executor: Executor | None,
    ) -> Statistics:
        """`null_fits` holds what this contrast's null tasks returned."""
        chi_squares = {value: null_fits[value].deviance_increase / contrast.scale.value for value in null_values}
        converged = np.logical_and.reduce([self.converged, *(null.converged for null in null_fits.values())])
        return statistics_of(contrast, chi_squares, converged)

    def estimate_df(self, combinations: Combinations, unbounded: Flags, executor: Executor | None) -> Floats:
        """combinations x genes."""
        return np.broadcast_to(self.scale.df, unbounded.shape)

    @concurrent_property
    def table(self) -> MomentTable:
        """At the typical dispersion. The moments depend on it only weakly."""
        return moment_table(float(np.median(self.models.dispersion)), self.data.exposure.prior_weights)

    @concurrent_property
    def working_model(self) -> WorkingModel:
        return WorkingModel.of_counts(self.models, self.table)

    @concurrent_property
    def _unit_scaler(self) -> UnitScaler:
        return UnitScaler(self.data, self.working_model, borrows=self.settings.dispersion == "shrunk")

    def describe_glm(self) -> str:
        terms = self.data.stratum.terms_in_words
        return f"Each gene was fitted by a negative binomial generalised linear model with {terms}."

    def _model_estimates(self, combinations: Combinations, executor: Executor | None) -> tuple[GlmEstimates, Floats]:
        """With their degrees of freedom."""
        on_solver = self.data.stratum.solver.weights(combinations)
        found = self.models.map(partial(estimate_block, on_solver), executor)
        return found, self.estimate_df(on_solver, found.unbounded, executor)

    def _fitted_contrasts(self, verdicts: Sequence[Verdict], executor: Executor | None) -> Iterator[FittedContrast]:
        """All are estimated in one pass over the counts."""
        combinations, rows_of = stacked_weights(verdicts)
        found, df = self._model_estimates(combinations, executor)
        for verdict in verdicts:
            rows, nested = rows_of[verdict.hypothesis], self.data.nested_designs_for(verdict)
            scale, unit_scales = Scale(self.scale.value, df[rows].min(axis=0)), None
            if verdict.by_unit_scores and verdict.weights is not None:
                unit_scales = self._unit_scaler.scales(nested, verdict.weights, scale.df, executor)
                scale = unit_scales.plain
            yield FittedContrast(
                verdict,
                nested,
                estimate=found.value[rows.start],
                variance=found.variance[rows.start] * scale.value,
                scale=scale,
                unit_scales=unit_scales,
                unbounded=np.logical_or.reduce(found.unbounded[rows]),
                value_at_fit=found.value_at_fit[rows.start],
            )


def statistics_of(contrast: FittedContrast, chi_squares: Mapping[float, Floats], converged: Flags) -> Statistics:
    return Statistics(
        contrast.verdict,
        contrast.estimate,
        np.sqrt(contrast.variance),
        contrast.unbounded,
        converged,
        chi_squares,
        df_num=contrast.nested.df,
        df_den=contrast.scale.df,
    )


@dataclass(frozen=True, eq=False)
class KnownDispersionMethod(NegativeBinomialMethod):
    """Tests in the count model itself, whose dispersions are then taken as known."""

    fitted: CountModel

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        return cls.of(data, settings, fit_count_model(data, settings.dispersion, executor))

    @classmethod
    def of(cls, data: Observations, settings: Settings, fitted: CountModel) -> Self:
        scale = Scale.known(fitted.models.size)
        return cls(data, settings, fitted.converged, fitted.models, fitted.deviance, scale, fitted)

    @concurrent_property
    def count_model(self) -> CountModel:
        return self.fitted

    def describe_glm(self) -> str:
        return f"{super().describe_glm()} {describe_dispersion(self.settings.dispersion)}"
