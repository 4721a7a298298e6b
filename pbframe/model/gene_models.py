"""Estimate a stratum's dispersions and coefficients, in the way that its test needs."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.model.spec import DesignSpec
from pbframe.numerics import dispersion, mixed, quasi, voom
from pbframe.numerics.arrays import Flags, Floats, dense_floats
from pbframe.numerics.genes import Genes, fit_block
from pbframe.numerics.layout import Design
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.moderation import Moderated, moderate
from pbframe.numerics.small_counts import MomentTable, moment_table
from pbframe.numerics.trend import Smoother

SMALLEST_SCALE = 1e-10  # counts that fit exactly must not divide by zero


class Spread(NamedTuple):
    """What multiplies each gene's model variance, and its degrees of freedom."""

    scale: Floats
    df: Floats

    @classmethod
    def of(cls, moderated: Moderated, counting_noise: Floats) -> "Spread":
        """Without a prior, tied counts would claim a variance of zero, so the scale of counting noise is the least."""
        floor = np.where(moderated.prior_df > 0, SMALLEST_SCALE, counting_noise)
        # With no information on its variance, a gene gets a p-value near one.
        return cls(np.maximum(moderated.posterior, floor), np.maximum(moderated.total_df, 0.01))


class UnitSpread(NamedTuple):
    variance: Floats  # of a typical unit's mean
    df: Floats


@dataclass(frozen=True, eq=False)
class GeneModel:
    genes: Genes
    converged: Flags
    deviance: Floats
    spread: Spread
    columns: dict[str, Floats] = field(default_factory=dict)  # for `fit.genes`
    robust_spread: Spread | None = None
    table: MomentTable | None = None
    background: Floats | None = None
    between: UnitSpread | None = None
    curve: voom.Curve | None = None


def fit_genes(
    spec: DesignSpec, stratum: Stratum, genes: Genes, abundance: Floats, executor: Executor | None
) -> GeneModel:
    if stratum.is_mixed:
        return _mixed(spec, stratum, genes, abundance, executor)
    if spec.test == "voom":
        return _voom(genes, executor)
    if spec.test in ("lrt", "wald"):
        return _negative_binomial(spec.dispersion, genes, abundance, executor)
    return _quasi(genes, abundance, spec.test == "robust_ql", executor)


def _dispersion_columns(raw: Floats, trend: Floats, final: Floats, name: str = "dispersion") -> dict[str, Floats]:
    return {f"{name}_raw": raw, f"{name}_trend": trend, name: final}


def _quasi(genes: Genes, abundance: Floats, robust: bool, executor: Executor | None) -> GeneModel:
    working = quasi.working_dispersion(genes, abundance)
    table = moment_table(working)
    genes = replace(genes, dispersion=np.full(genes.size, working))
    fit = quasi.QuasiFit(*genes.map(partial(quasi.fit_block, table, robust), executor, "Fitting genes"))
    smoother = Smoother(abundance)
    moderated = moderate(fit.quasi_dispersion, fit.df, smoother, tiered=False)
    columns = {"working_dispersion": genes.dispersion, "quasi_dispersion": moderated.posterior}
    genes = replace(genes, coefficients=Coefficients(fit.levels, fit.dense))
    counting_noise = 1 / (1 + working * fit.mean_count)
    model = GeneModel(genes, fit.converged, fit.deviance, Spread.of(moderated, counting_noise), columns)
    if not robust:
        return model
    clipped = moderate(fit.robust_spread[0], fit.robust_spread[1], smoother)
    spread = Spread.of(clipped, counting_noise)
    return replace(model, robust_spread=spread, table=table, background=fit.robust_spread[2:])


def _dispersion_block(estimator: str, genes: Genes) -> tuple[np.ndarray, ...]:
    arguments = genes.design, dense_floats(genes.counts), genes.offset_column
    if estimator == "moments":
        return (dispersion.by_moments(*arguments),)
    return dispersion.by_likelihood(*arguments, cox_reid=estimator != "mle")


def _moderate(variance: Floats, poisson_share: Floats, df: Floats, smoother: Smoother) -> Moderated:
    """The known rise of the variance at low counts is taken out first, since a smoother would flatten it."""
    typical = poisson_share + max(np.median(variance - poisson_share), 0)
    relative = moderate(variance / typical, df, smoother)
    return relative._replace(raw=variance, trend=relative.trend * typical, posterior=relative.posterior * typical)


def _between(value: Floats, one: Floats, other: Floats) -> Floats:
    return np.clip(value, np.minimum(one, other), np.maximum(one, other))


def _negative_binomial(estimator: str | float, genes: Genes, abundance: Floats, executor: Executor | None) -> GeneModel:
    found, trend = np.ones(genes.size, dtype=bool), np.full(genes.size, np.nan)
    if estimator == "poisson" or not isinstance(estimator, str):
        raw = final = np.full(genes.size, 0.0 if estimator == "poisson" else float(estimator))
    else:
        parts = genes.map(partial(_dispersion_block, estimator), executor, "Estimating dispersions")
        raw = final = parts[0]
        if estimator != "moments":
            estimate = dispersion.Estimate(*parts)
            found = estimate.converged
        if estimator == "shrunk":
            moderated = _moderate(estimate.variance, estimate.poisson_share, estimate.df, Smoother(abundance))
            trend, final = (np.maximum(variance - estimate.poisson_share, 0) for variance in moderated[1:3])
            final = _between(final, raw, trend)
    known = Spread(np.ones(genes.size), np.full(genes.size, np.inf))
    return _fitted(replace(genes, dispersion=final), found, known, _dispersion_columns(raw, trend, final), executor)


def _fitted(
    genes: Genes,
    found: Flags,
    spread: Spread,
    columns: dict[str, Floats],
    executor: Executor | None,
    marginal: bool = False,
) -> GeneModel:
    levels, dense, converged, deviance = genes.map(partial(fit_block, marginal), executor, "Fitting genes")
    return GeneModel(
        replace(genes, coefficients=Coefficients(levels, dense)), found & converged, deviance, spread, columns
    )


def _variances_block(restricted: bool, df: tuple[int, int], genes: Genes) -> mixed.Variances:
    return mixed.estimate(genes.design, dense_floats(genes.counts), genes.offset_column, restricted, df)


def _mixed(spec: DesignSpec, stratum: Stratum, genes: Genes, abundance: Floats, executor: Executor | None) -> GeneModel:
    genes = replace(genes, design=Design(stratum.units, genes.design.dense, len(stratum.unit_sizes)))
    df, size = (stratum.within_df, stratum.between_df), mixed.typical_size(genes.design)
    task = partial(_variances_block, spec.dispersion != "mle", df)
    raw = mixed.Variances(*genes.map(task, executor, "Estimating variances"))
    within_df, between_df = (np.full(genes.size, float(value)) for value in df)
    alpha, unit_variance = raw.dispersion, raw.unit_variance
    alpha_trend = unit_trend = np.full(genes.size, np.nan)
    if spec.dispersion == "shrunk":
        smoother = Smoother(abundance)
        within = _moderate(raw.within, raw.poisson_share, within_df, smoother)
        between = _moderate(raw.between, raw.poisson_share / size, between_df, smoother)
        if within.prior_df.any():
            alpha_trend, alpha = (np.maximum(variance - raw.poisson_share, 0) for variance in within[1:3])
            unit_trend, unit_variance = (np.maximum(between[at] - within[at] / size, 0) for at in (1, 2))
            alpha = _between(alpha, raw.dispersion, alpha_trend)
            unit_variance = _between(unit_variance, raw.unit_variance, unit_trend)
            within_df, between_df = within.total_df, between.total_df
    columns = {
        **_dispersion_columns(raw.dispersion, alpha_trend, alpha),
        **_dispersion_columns(raw.unit_variance, unit_trend, unit_variance, "unit_variance"),
    }
    genes = replace(genes, dispersion=alpha, level_precision=mixed.precision_of(unit_variance))
    model = _fitted(
        genes, raw.converged, Spread(np.ones(genes.size), within_df), columns, executor, spec.dispersion == "mle"
    )
    return replace(model, between=UnitSpread(unit_variance + (alpha + raw.poisson_share) / size, between_df))


def _voom(genes: Genes, executor: Executor | None) -> GeneModel:
    log_count, root_deviation = genes.map(voom.trend_points, executor)
    curve = Smoother(log_count, voom.SPAN).resistant_curve(root_deviation)
    (variance,) = genes.map(partial(voom.variance_block, curve), executor, "Fitting genes")
    df = np.full(genes.size, float(len(genes.counts) - genes.design.columns))
    moderated = moderate(variance, df, Smoother(np.zeros(genes.size)), robust=False, tiered=False)
    spread = Spread.of(moderated, np.exp(-log_count) * voom.weights_at(curve, log_count))
    return GeneModel(genes, np.ones(genes.size, dtype=bool), variance, spread, curve=curve)
