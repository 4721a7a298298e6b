"""Fit the NB model with random terms: each gene's variances, their moderation across genes, and the coefficients."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.methods.count_model import CountModel, VarianceEstimate
from pbframe.methods.observations import Observations
from pbframe.methods.scale import LEAST_DF
from pbframe.numerics import irls
from pbframe.numerics.across_genes.moderation import GENES_FOR_A_PRIOR, moderate_cv2
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.dispersion import poisson_cv2
from pbframe.numerics.gene_models import GeneModels, GlmFit, deviances_of, fit_block
from pbframe.numerics.likelihood import count_constant
from pbframe.numerics.residuals import GeneDiagnostics
from pbframe.numerics.sparse.system import SparseDesign
from pbframe.numerics.variances.laplace import Laplace, at_mode, covariances_of, precision_of
from pbframe.numerics.variances.mean_squares import MeanSquares
from pbframe.numerics.variances.variance_search import VarianceFit, diagonal_places, estimate_variances

# On the log-likelihood gained by the search's last step. Moderation moves a variance far more than the looser leaves.
TOLERANCE, TOLERANCE_BEFORE_MODERATION = 1e-7, 1e-3
# Few levels often give a correlation of ±1, under which one effect would seem to predict another exactly. So
# correlations are shrunk to the genes' mean with this weight, which leaves them a standard deviation of about 0.2.
CORRELATION_PRIOR_DF = 25.0
LEAST_TYPICAL_SHARE = 0.05  # of the residual variance, that the typical gene is given for each random column


class Components(NamedTuple):
    """What a contrast's degrees of freedom are worked out from. Each array is mean squares x genes."""

    layout: MeanSquares
    mean_squares: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class MixedCountModel(CountModel):
    """A count model with random terms."""

    correlations: Mapping[str, Floats]  # between the effects of one level
    components: Components
    unit_part: int | None  # which of the design's random parts holds the units' own intercepts

    def arrays(self) -> dict[str, Floats]:
        return {**super().arrays(), **self.correlations}

    def goodness_of_fit(self) -> GeneDiagnostics:
        """The likelihood is the marginal one, with the random effects integrated out."""
        return super().goodness_of_fit()._replace(log_likelihood=self.models.map(_log_likelihood_block, None))

    def squared_unit_effects(self, genes: Ints) -> Floats | float:
        """An extreme unit inflates its gene's variance, so it is judged by the typical one and by the other units."""
        if self.unit_part is None:
            return 0.0
        models = self.models.of(genes)
        part = _sparse(models).random_parts[self.unit_part]
        variance = np.linalg.inv(part.matrix(models.precision).T)[:, 0, 0]
        typical_variance = np.median(variance + models.dispersion + poisson_cv2(models.counts))
        squares = np.square(part.effects(models.coefficients.levels)[:, 0]) / typical_variance
        return squares / np.maximum(np.median(squares, axis=0), 1)


def _sparse(models: GeneModels) -> SparseDesign:
    assert isinstance(models.design, SparseDesign)
    return models.design


def _log_likelihood_block(models: GeneModels) -> Floats:
    problem = models.problem()
    return Laplace(_sparse(models), problem, models.solution(), restricted=False).value() + count_constant(
        problem.counts
    )


def _unrestricted_fit_block(models: GeneModels) -> GlmFit:
    design, problem = _sparse(models), models.problem()
    solution = irls.fit(design, problem, models.exposure.offset)
    for _ in range(2):
        at_mode(design, problem, solution, restricted=False)
    return GlmFit(solution.coefficients, solution.converged, deviances_of(design, problem, solution).total)


def fit_mixed_model(data: Observations, estimator: str | float, executor: Executor | None) -> MixedCountModel:
    """`estimator` is a spec's `dispersion`: `shrunk`, `cox_reid` or `mle`."""
    models, restricted = data.unfitted_models(), estimator != "mle"
    design, tolerance = _sparse(models), TOLERANCE_BEFORE_MODERATION if estimator == "shrunk" else TOLERANCE
    raw = models.map(
        partial(estimate_variances, restricted=restricted, tolerance=tolerance), executor, "Estimating variances"
    )
    diagonal, layout = diagonal_places(design), _mean_squares(data, design, raw)
    trend, final = np.full_like(raw.variances, np.nan), raw.variances
    df = np.repeat(layout.df[:, None], models.size, axis=1)
    if estimator == "shrunk" and models.size >= GENES_FOR_A_PRIOR:
        trend, final, df = _moderated(design, raw, layout, Smoother(data.abundance))

    precision = precision_of(design, final, final[0] + raw.poisson_cv2)
    models = replace(models, dispersion=final[0].copy(), precision=precision)
    glm = models.map(fit_block if restricted else _unrestricted_fit_block, executor, "Fitting genes")
    stratum, mean_squares = data.stratum, layout.loadings @ _with_noise(final[diagonal], raw.poisson_cv2)
    variances, correlations = _named(stratum, design, VarianceEstimate(raw.variances, trend, final))
    own_intercepts = (
        number
        for number, part in enumerate(stratum.random_parts)
        if part.term.groups == (stratum.all_units.name,) and part.names[0] == "Intercept"
    )
    return MixedCountModel(
        models=replace(models, coefficients=glm.coefficients),
        converged=raw.converged & glm.converged,
        deviance=glm.deviance,
        variances=variances,
        correlations=correlations,
        components=Components(layout, mean_squares, np.maximum(df, LEAST_DF)),
        unit_part=next(own_intercepts, None),
    )


def _with_noise(diagonal_variances: Floats, poisson_cv2: Floats) -> Floats:
    """The components of `MeanSquares`, of which the first holds counting noise too."""
    return np.vstack([diagonal_variances[0] + poisson_cv2, diagonal_variances[1:]])


def _mean_squares(data: Observations, design: SparseDesign, raw: VarianceFit) -> MeanSquares:
    """At the median gene."""
    diagonal, noise = diagonal_places(design), np.median(raw.poisson_cv2, keepdims=True)
    typical = np.zeros((len(raw.variances), 1))
    typical[diagonal, 0] = np.median(raw.variances[diagonal], axis=1)
    residual = typical[0] + noise
    typical[diagonal[1:]] = np.maximum(typical[diagonal[1:]], LEAST_TYPICAL_SHARE * residual)
    depth = np.exp(data.exposure.offset.mean(axis=1) - data.exposure.offset.max())
    weights = 1 / (typical[0] / data.exposure.prior_weights + noise * depth.mean() / depth)
    components = _with_noise(typical[diagonal], noise)[:, 0]
    return MeanSquares.of(design, weights, precision_of(design, typical, residual)[:, 0], components)


def _unconstrained(design: SparseDesign, raw: VarianceFit, layout: MeanSquares) -> Floats:
    """The mean squares that the data show, also where a variance stopped at zero or a correlation at ±1.

    A Wishart likelihood with the gradient Γ at M peaks at M + 2MΓM / df.
    """
    diagonal = diagonal_places(design)
    own, identity = (
        layout.loadings @ _with_noise(raw.variances[diagonal], raw.poisson_cv2),
        np.eye(len(diagonal))[:, :, None],
    )
    matrix, gradient = identity * own, identity * layout.slopes(raw.gradient[diagonal])
    for place, one, other in _covariance_places(design):
        matrix[one, other] = matrix[other, one] = raw.variances[place]
        gradient[one, other] = gradient[other, one] = raw.gradient[place] / 2
    beyond = 2 * np.einsum("abg,bcg,cag->ag", matrix, gradient, matrix) / np.maximum(layout.df, LEAST_DF)[:, None]
    return np.maximum(own + beyond, own / 100)


def _moderated(
    design: SparseDesign, raw: VarianceFit, layout: MeanSquares, smoother: Smoother
) -> tuple[Floats, Floats, Floats]:
    """The trend and the final value of each variance, and the degrees of freedom of each mean square."""
    diagonal = diagonal_places(design)
    found = [
        moderate_cv2(mean_square, raw.poisson_cv2 * loading, np.full(len(mean_square), df), smoother)
        for mean_square, df, loading in zip(
            _unconstrained(design, raw, layout), layout.df, layout.loadings[:, 0], strict=True
        )
    ]

    def variances(mean_squares: list[Floats]) -> Floats:
        components = np.linalg.inv(layout.loadings) @ mean_squares
        components[0] -= raw.poisson_cv2
        return components

    trends, posteriors = variances([one.trend for one in found]), variances([one.posterior for one in found])
    estimate = VarianceEstimate.moderated(raw.variances[diagonal], trends, posteriors)
    trend, final = np.zeros_like(raw.variances), np.zeros_like(raw.variances)
    trend[diagonal], final[diagonal] = estimate.trend, estimate.final
    for place, one, other in _covariance_places(design):
        raw_size = np.sqrt(raw.variances[diagonal[one]] * raw.variances[diagonal[other]])
        correlation = np.clip(raw.variances[place] / np.where(raw_size > 0, raw_size, np.inf), -1, 1)
        df, typical = min(layout.df[one], layout.df[other]), correlation.mean()
        shrunk = (df * correlation + CORRELATION_PRIOR_DF * typical) / (df + CORRELATION_PRIOR_DF)
        trend[place] = typical * np.sqrt(estimate.trend[one] * estimate.trend[other])
        final[place] = shrunk * np.sqrt(estimate.final[one] * estimate.final[other])
    return trend, final, np.array([one.total_df for one in found])


def _covariance_places(design: SparseDesign) -> Iterator[tuple[int, int, int]]:
    """Each covariance's place among the variances, and the two components that it joins."""
    ends = np.cumsum([1, *(part.term.width for part in design.random_parts)]).tolist()
    pairs = [
        (one, other) for start, stop in pairwise(ends) for one in range(start, stop) for other in range(start, one + 1)
    ]
    return ((place, one, other) for place, (one, other) in enumerate(pairs, 1) if one != other)


def _named(
    stratum: Stratum, design: SparseDesign, stacked: VarianceEstimate
) -> tuple[dict[str, VarianceEstimate], dict[str, Floats]]:
    """The variances and correlations on the scale of the user's own columns, by their names in `fit.genes`."""
    variances, correlations = {"dispersion": VarianceEstimate(*(values[0] for values in stacked))}, {}
    terms = stratum.matrix.formula.random_terms
    only_an_intercept = len(terms) == 1 and terms[0].terms == ((),)
    for part, *covariances in zip(
        stratum.random_parts, *(covariances_of(design, values) for values in stacked), strict=True
    ):
        raw, trend, final = (
            np.einsum("ab,bcg,dc->adg", part.standardiser, one, part.standardiser) for one in covariances
        )
        for at, column in enumerate(part.names):
            name = f"variance_{part.term.name}" if column == "Intercept" else f"variance_{part.term.name}_{column}"
            variances["unit_variance" if only_an_intercept else name] = VarianceEstimate(
                raw[at, at], trend[at, at], final[at, at]
            )
            for before, other in enumerate(part.names[:at]):
                size = np.sqrt(final[at, at] * final[before, before])
                correlation = np.clip(final[at, before] / np.where(size > 0, size, np.nan), -1, 1)
                correlations[f"correlation_{part.term.name}_{other}_{column}"] = correlation
    return variances, correlations
