"""The NB model with a dispersion for each gene: `lrt` and `wald` test in it, and every method's diagnostics use it."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pbframe.methods.observations import Observations
from pbframe.numerics import dispersion
from pbframe.numerics.across_genes.moderation import keep_between, moderate_cv2
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.gene_models import GeneModels, GlmFit, fit_block
from pbframe.numerics.residuals import GeneDiagnostics, gene_diagnostics

DISPERSION_METHODS = {
    "shrunk": "Dispersions were estimated by Cox-Reid adjusted likelihood and moderated across genes.",
    "cox_reid": "Each gene's dispersion was estimated by Cox-Reid adjusted likelihood.",
    "mle": "Each gene's dispersion was estimated by maximum likelihood.",
    "moments": "Each gene's dispersion was estimated by the method of moments.",
    "poisson": "The dispersion was fixed at zero, which gives a Poisson model.",
}


class VarianceEstimate(NamedTuple):
    """One variance parameter of each gene, such as its dispersion."""

    raw: Floats  # from the gene alone
    trend: Floats  # NaN where nothing is borrowed
    final: Floats  # what the model uses

    @classmethod
    def unmoderated(cls, values: Floats) -> "VarianceEstimate":
        return cls(values, np.full(len(values), np.nan), values)

    @classmethod
    def moderated(cls, raw: Floats, trend: Floats, posterior: Floats) -> "VarianceEstimate":
        """From a trend and a posterior that may be negative, having had noise subtracted."""
        trend = np.maximum(trend, 0)
        return cls(raw, trend, keep_between(np.maximum(posterior, 0), raw, trend))


@dataclass(frozen=True, eq=False)
class CountModel:
    """Fitted models whose own variances describe the counts, with no scale on top."""

    models: GeneModels
    converged: Flags
    deviance: Floats  # at the dispersion with which the coefficients were fitted
    variances: Mapping[str, VarianceEstimate]  # `dispersion` first, then any of random terms

    @classmethod
    def of(
        cls, models: GeneModels, fit: GlmFit, variances_converged: Flags, variances: Mapping[str, VarianceEstimate]
    ) -> Self:
        fitted_models = replace(models, coefficients=fit.coefficients)
        return cls(fitted_models, variances_converged & fit.converged, fit.deviance, variances)

    def arrays(self) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        for name, estimate in self.variances.items():
            columns |= {f"{name}_raw": estimate.raw, f"{name}_trend": estimate.trend, name: estimate.final}
        return columns

    def goodness_of_fit(self) -> GeneDiagnostics:
        return self.models.map(gene_diagnostics, None)

    def squared_unit_effects(self, genes: Ints) -> Floats | float:
        """units x genes: each unit's random effect, standardised and squared. Zero, since this model has none."""
        return 0.0


def fit_count_model(data: Observations, estimator: str | float, executor: Executor | None) -> CountModel:
    """`estimator` is a spec's `dispersion`."""
    models = data.unfitted_models()
    estimate, converged = _dispersions(models, data.abundance, estimator, executor)
    models = replace(models, dispersion=estimate.final)
    return CountModel.of(models, models.map(fit_block, executor, "Fitting genes"), converged, {"dispersion": estimate})


def _dispersions(
    models: GeneModels, abundance: Floats, estimator: str | float, executor: Executor | None
) -> tuple[VarianceEstimate, Flags]:
    label, everywhere = "Estimating dispersions", np.ones(models.size, dtype=bool)
    if estimator == "poisson" or not isinstance(estimator, str):
        fixed = 0.0 if estimator == "poisson" else float(estimator)
        return VarianceEstimate.unmoderated(np.full(models.size, fixed)), everywhere
    if estimator == "moments":
        return VarianceEstimate.unmoderated(models.map(dispersion.by_moments, executor, label)), everywhere
    own = models.map(partial(dispersion.by_likelihood, cox_reid=estimator != "mle"), executor, label)
    if estimator != "shrunk":
        return VarianceEstimate.unmoderated(own.dispersion), own.converged
    return _moderated(own, abundance), own.converged


def with_own_dispersions(models: GeneModels, fit: GlmFit, abundance: Floats) -> CountModel:
    """For models that were fitted at another dispersion. Each gene gets its own, and keeps its coefficients."""
    estimate = _moderated(models.map(dispersion.at_fitted_means, None), abundance)
    return CountModel.of(replace(models, dispersion=estimate.final), fit, fit.converged, {"dispersion": estimate})


def _moderated(own: dispersion.DispersionFit, abundance: Floats) -> VarianceEstimate:
    cv2 = moderate_cv2(own.cv2, own.poisson_cv2, own.df, Smoother(abundance))
    trend, posterior = cv2.trend - own.poisson_cv2, cv2.posterior - own.poisson_cv2
    return VarianceEstimate.moderated(own.dispersion, trend, posterior)


def describe_dispersion(estimator: str | float) -> str:
    return DISPERSION_METHODS[estimator] if isinstance(estimator, str) else f"The dispersion was fixed at {estimator}."
