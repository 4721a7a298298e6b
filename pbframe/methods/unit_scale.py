"""A contrast's own scale, where units have several samples: how it varies between units, moderated across genes."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from pbframe.methods.estimates import Estimates
from pbframe.methods.observations import Observations
from pbframe.methods.scale import Scale, prior_share
from pbframe.methods.working_fit import WorkingFit, WorkingModel
from pbframe.numerics.across_genes.moderation import Moderated
from pbframe.numerics.across_genes.pilot import pilot_genes
from pbframe.numerics.across_genes.sample_weights import effective_genes
from pbframe.numerics.across_genes.trend import GENES_FOR_A_TREND, Smoother
from pbframe.numerics.across_genes.variance_prior import LEAST_PRIOR_DF, moderate_mixture
from pbframe.numerics.arrays import Floats, Ints, dot
from pbframe.numerics.dispersion import poisson_cv2
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.layout import Combinations, Design
from pbframe.numerics.nested import NestedDesigns
from pbframe.numerics.robust.clipping import CLIPPED_NORMAL_VARIANCE
from pbframe.numerics.robust.replication import NO_RESIDUAL, UnitReplication
from pbframe.numerics.robust.unit_scores import (
    UnitVariance,
    contrast_direction,
    unit_loading,
    unit_scores,
    unit_sums,
    unit_variance,
)
from pbframe.numerics.sparse.system import SparseDesign

LEAST_WITHIN_DF = 1.0
GENES_FOR_CORRELATION, MOST_COUNTS = 1000, 50_000


class UnitScales(NamedTuple):
    """What multiplies the model's variance of one contrast."""

    plain: Scale
    clipped: Scale  # for a test that clips the units' scores
    shared_df: Floats  # of what `clipped` borrows from all genes, as in `Observations.shared_df`
    own_df: Floats
    loading: Floats  # see `unit_loading`
    unit_variance: float  # the typical gene's, between the units' own contrasts and beyond the model

    def clipped_at(self, null_loading: Floats) -> Scale:
        """For a test at the null fit's weights.

        Where a few units hold a gene's counts, on one side, the full fit gives them next to no weight and sees no
        variance. The null fit does weigh them, and adds the typical variance for that. The share that lies
        between units is known only from the gene's own scores and the weakest prior.
        """
        value, df = self.clipped
        value = value + self.unit_variance * np.maximum(null_loading - self.loading, 0)
        share = np.minimum(self.unit_variance * null_loading / value, 1)
        return Scale(value, np.minimum(df, (self.own_df + LEAST_PRIOR_DF) / (share + 1e-12)))


class _ResidualSquares(NamedTuple):
    """Each gene's residual sum of squares, and its degrees of freedom."""

    squares: Floats
    df: Floats


def _residual_block(
    working_fit: Callable[[GeneModels], WorkingFit], units: Ints, models: GeneModels
) -> _ResidualSquares:
    """Within units: a random intercept leaves a part of each unit's mean in the residuals, which is taken out."""
    projector, (values, variances), _ = working_fit(models)
    values, count = (values - projector.standardised_fit(values))[: len(units)], int(units.max()) + 1
    unit_means = unit_sums(units, count, values, projector.root_weights)
    in_means = dot(
        unit_means, unit_means / (unit_sums(units, count, projector.root_weights, projector.root_weights) + 1e-300)
    )
    return _ResidualSquares(dot(values, values) - in_means, dot(variances, 1 - projector.leverages()))


class TypicalGene(NamedTuple):
    """The median gene's variances."""

    dispersion: float
    covariances: Floats  # in the layout of a precision, with one column

    @classmethod
    def of(cls, models: GeneModels) -> "TypicalGene":
        covariances = _covariances(models)
        for part in models.design.random_parts if isinstance(models.design, SparseDesign) else ():
            part.matrix(covariances)[:] *= np.eye(part.term.width)[:, :, None]
        return cls(float(np.median(models.dispersion)), np.median(covariances, axis=1, keepdims=True))

    def variance_of(self, sample_weights: Floats, models: GeneModels, working_weights: Floats) -> Floats:
        """That of an estimate with these weights, had each gene these variances beside its own counting noise."""
        excess = (self.dispersion - models.dispersion) / models.exposure.prior_weights[:, None]
        variance = dot(sample_weights, sample_weights * (1 / working_weights + excess))
        if isinstance(design := models.design, SparseDesign):
            by_level = design.transposed(sample_weights)[: design.levels]
            variance += dot(by_level, design.times_blocks(self.covariances, by_level))
        return variance


def _covariances(models: GeneModels) -> Floats:
    out = np.empty_like(models.precision)
    for part in models.design.random_parts if isinstance(models.design, SparseDesign) else ():
        part.matrix(out)[:] = np.linalg.inv(part.matrix(models.precision).T).T
    return out


class _ContrastVariance(NamedTuple):
    """For each gene."""

    of_units: UnitVariance
    over_typical: Floats  # the contrast's variance under the gene's own model, over that under the typical gene's
    loading: Floats

    def typical_unit_variance(self) -> float:
        """From the half of the genes that show it best, less their long tail."""
        telling = self.loading >= np.median(self.loading)
        ratio = self.of_units.ratio[telling]
        excess = np.minimum(ratio, np.quantile(ratio, 0.95)).mean() - 1
        return float(max(excess, 0) / (self.loading[telling].mean() + 1e-300))


def _direction(nested: NestedDesigns, working: WorkingFit) -> Floats:
    fit = np.zeros_like(working.residuals.values)
    fit[: len(working.fixed_part)] = working.fixed_part * working.projector.root_weights
    return contrast_direction(nested, working.projector, fit)


def _variance_block(
    working_fit: Callable[[GeneModels], WorkingFit],
    nested: NestedDesigns,
    replication: UnitReplication,
    typical: TypicalGene,
    models: GeneModels,
) -> _ContrastVariance:
    working = working_fit(models)
    projector, residuals, fixed_part = working
    direction = _direction(nested, working)
    if_typical = typical.variance_of(direction[: len(fixed_part)] * projector.root_weights, models, projector.weights)
    return _ContrastVariance(
        unit_variance(direction, replication, projector, residuals)[0],
        1 / np.maximum(if_typical, 1e-6),
        unit_loading(direction, replication.units, projector),
    )


class UnitScaler:
    """Finds the scales of any number of contrasts in one stratum's fit."""

    def __init__(
        self,
        data: Observations,
        working: WorkingModel,
        borrows: bool,
    ) -> None:
        """Unless it `borrows`, each gene has only its own scores to go by."""
        self._borrows, (models, working_fit, _, poisson_scale) = borrows, working
        self._data, self._models, self._working_fit, self._poisson_scale = data, models, working_fit, poisson_scale
        self._smoother, self._residuals = (
            Smoother(data.abundance),
            models.map(partial(_residual_block, working_fit, data.stratum.units), None),
        )
        self._typical = TypicalGene.of(models)

    def scales(
        self, nested: NestedDesigns, weights: Combinations, model_df: Floats, executor: Executor | None
    ) -> UnitScales:
        """`weights` are on the stratum's basis. `model_df` is that of the contrast's variance under the model."""
        stratum = self._data.stratum
        if isinstance(nested.full, Design) and nested.local_samples is not None:
            replication = UnitReplication.of(
                nested.full, nested.full.sample_weights(nested.contrast), stratum.units[nested.local_samples]
            )
        else:
            replication = stratum.replication(weights)
        task = partial(_variance_block, self._working_fit, nested, replication, self._typical)
        models = self._models.on_samples_of(nested)
        variances = models.map(task, executor)
        found, over_typical, loading = variances
        # A gene's own variances were partly estimated from the very scores that are judged here, which would hide how
        # uncertain they are. So genes are compared by their variance over the typical gene's.
        expected = self._expected_from_within(found, over_typical) / over_typical

        def scale(ratio: Floats, floor: Floats) -> Scale:
            moderated = Moderated.unchanged(ratio, found.df)
            if self._borrows:
                relative = moderate_mixture(ratio / expected, found.df, floor / expected, self._smoother)
                moderated = relative._replace(posterior=relative.posterior * expected)
            of_units = Scale.of(moderated, floor)
            # The rest of the variance, from random terms that cross the units, stays as the model has it.
            from_units, rest = found.share * of_units.value, np.maximum(1 - found.share, 0)
            share = from_units / (from_units + rest)
            df = 1 / (share**2 / of_units.df + (1 - share) ** 2 / model_df)
            return Scale(from_units + rest, np.minimum(df, np.maximum(model_df, found.df)))

        clipped = scale(found.clipped_ratio, CLIPPED_NORMAL_VARIANCE * self._poisson_scale)
        shared_df = self._trend_df(nested, replication, models) / (prior_share(replication.df, clipped.df) ** 2 + 1e-12)
        return UnitScales(
            scale(found.ratio, self._poisson_scale),
            clipped,
            shared_df,
            found.df,
            loading,
            variances.typical_unit_variance(),
        )

    def _trend_df(self, nested: NestedDesigns, replication: UnitReplication, models: GeneModels) -> float:
        """The units' degrees of freedom, times how many independent genes their scores amount to."""
        if not self._borrows or models.size < GENES_FOR_A_TREND:
            return np.inf
        working = self._working_fit(models.of(pilot_genes(self._data.counts, GENES_FOR_CORRELATION, MOST_COUNTS)))
        scores = unit_scores(_direction(nested, working), replication, working.projector, working.residuals.values)
        kept = np.flatnonzero((replication.leverage < 1 - NO_RESIDUAL) & (replication.information > NO_RESIDUAL))
        standardised = scores[kept] / np.sqrt(replication.information[kept, None])
        return effective_genes(standardised, 1 - replication.leverage[kept]) * replication.df

    def _expected_from_within(self, found: UnitVariance, over_typical: Floats) -> Floats:
        """A gene that is noisy within units tends to be so between them. This is the factor that that predicts.

        It is a power of the variance in the rest of the residuals, which are independent of the scores. The power is
        a regression across genes: near one if the model was right, and near zero if only the units matter.
        """
        df = np.maximum(self._residuals.df - found.df, 0)
        if len(df) < GENES_FOR_A_TREND or np.median(df) < LEAST_WITHIN_DF:
            return np.ones(len(df))
        smooth, weights = self._smoother, found.df + 1e-6

        def log_excess(variance: Floats, own_df: Floats) -> Floats:
            """Over the trend. One degree of freedom's worth of the median keeps a variance of zero finite."""
            logs = np.log((own_df * variance + np.median(variance) + 1e-12) / (own_df + 1))
            return logs - smooth(logs, weights)

        noise, squares = poisson_cv2(self._models.counts), np.maximum(self._residuals.squares - found.squares, 0)
        within_over_typical = (self._models.dispersion + noise) / (self._typical.dispersion + noise)
        within = log_excess(within_over_typical * squares / np.maximum(df, 1e-3), df)
        between = log_excess(over_typical * found.ratio, found.df)
        power = smooth(within * between, weights) / np.maximum(smooth(within * within, weights), 1e-6)
        return np.exp(np.clip(power, 0, 1) * within)


def scaled_estimates(
    data: Observations,
    combinations: Combinations,
    unscaled: Estimates,
    scale: Scale,
    scaler: Callable[[], UnitScaler],
    executor: Executor | None,
    may_be_local: bool = True,
) -> Estimates:
    """Each variance times the gene's scale or, where units have several samples, times that combination's own."""
    stratum, variance, df = data.stratum, unscaled.variance * scale.value, unscaled.df
    for row in range(combinations.size) if stratum.repeats else ():
        weights = combinations.row(row)
        if stratum.basis.variances(weights)[0] > 0 and stratum.needs_unit_scores(weights):
            df = df if df.flags.writeable else df.copy()
            if stratum.replication(weights).df < 1 - 1e-8:  # one unit's own effect, which nothing replicates
                variance[row] = np.nan
                continue
            own = scaler().scales(data.nested_designs(weights, may_be_local), weights, df[row], executor).plain
            variance[row], df[row] = unscaled.variance[row] * own.value, own.df
    return Estimates(unscaled.value, variance, df)
