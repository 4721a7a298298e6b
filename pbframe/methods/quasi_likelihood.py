"""`ql`: the quasi-likelihood F test of Chen et al. (2025).

All genes are fitted at one working dispersion α. Each then has a scale of its own, the quasi-dispersion φ, so that
Var(Y) = φ(μ + αμ²). The test is the increase in deviance under the null model, over φ moderated across genes.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.methods.count_model import CountModel, with_own_dispersions
from pbframe.methods.negative_binomial import NegativeBinomialMethod
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description
from pbframe.methods.scale import Scale
from pbframe.numerics import dispersion, irls
from pbframe.numerics.across_genes.moderation import moderate
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Floats
from pbframe.numerics.gene_models import GeneModels, GlmFit, deviances_of
from pbframe.numerics.small_counts import MomentTable, corrected_deviance, moment_table
from pbframe.threads import concurrent_property

# The working dispersion comes from the most abundant tenth of the genes, within these limits.
ABUNDANT_SHARE, LEAST_ABUNDANT_GENES = 0.1, 100
MOST_ABUNDANT_COUNTS = 200_000  # samples x genes: one number needs no more data than this
LARGEST_WORKING_DISPERSION = 4.0
NEGLIGIBLE_DF = 1e-4  # a sample this close to full leverage leaves no residual


class QuasiFit(NamedTuple):
    """Each gene's fit at the working dispersion."""

    glm: GlmFit
    quasi_dispersion: Floats
    df: Floats  # of the quasi-dispersion
    poisson_scale: Floats  # what it would be for counts with no biological variation


class QuasiBlock:
    """A block of genes fitted at the working dispersion, with the arrays that scales are estimated from."""

    def __init__(self, table: MomentTable, models: GeneModels) -> None:
        self.table, self.problem = table, models.problem()
        self.solution = irls.fit(models.design, self.problem, models.exposure.offset)
        self.deviances = deviances_of(models.design, self.problem, self.solution)
        self.projector = models.projector(self.solution.log_mean)
        self.one_minus_leverage = 1 - self.projector.leverages()
        self.one_minus_leverage *= self.one_minus_leverage > NEGLIGIBLE_DF

    def summary(self) -> QuasiFit:
        problem, solution = self.problem, self.solution
        deviance, df = corrected_deviance(
            self.table,
            problem.dispersion.by_sample,
            self.deviances.by_count,
            solution.log_mean,
            self.one_minus_leverage,
        )
        return QuasiFit(
            GlmFit(solution.coefficients, solution.converged, self.deviances.total),
            quasi_dispersion=np.where(df > NEGLIGIBLE_DF, deviance / np.maximum(df, NEGLIGIBLE_DF), 0),
            df=df,
            poisson_scale=1 / (1 + problem.dispersion.by_gene * problem.counts.mean(axis=0)),
        )


def _quasi_block(table: MomentTable, models: GeneModels) -> QuasiFit:
    return QuasiBlock(table, models).summary()


def at_working_dispersion(data: Observations) -> tuple[GeneModels, MomentTable]:
    """Unfitted models with the α of the most abundant genes, where counting noise hides it least."""
    models, abundance = data.unfitted_models(), data.abundance.round(8)  # rounded, so that ties do not hang on order
    most = min(int(ABUNDANT_SHARE * models.size), MOST_ABUNDANT_COUNTS // len(models.counts))
    wanted = min(max(LEAST_ABUNDANT_GENES, most), models.size)
    abundant = abundance >= np.partition(abundance, -wanted)[-wanted]
    working = dispersion.common(models.of(abundant), LARGEST_WORKING_DISPERSION)
    return replace(models, dispersion=np.full(models.size, working)), moment_table(working, data.exposure.prior_weights)


@dataclass(frozen=True, eq=False)
class QuasiLikelihood(NegativeBinomialMethod):
    """Its `scale` is the moderated quasi-dispersion."""

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        models, table = at_working_dispersion(data)
        found = models.map(partial(_quasi_block, table), executor, "Fitting genes")
        models = replace(models, coefficients=found.glm.coefficients)
        scale = quasi_scale(found, Smoother(data.abundance))
        return cls(data, settings, found.glm.converged, models, found.glm.deviance, scale)

    @concurrent_property
    def count_model(self) -> CountModel:
        poisson = dispersion.poisson_cv2(self.models.counts)
        implied = np.maximum(self.scale.value * (self.models.dispersion + poisson) - poisson, 0)
        fit = GlmFit(self.models.coefficients, self.converged, self.deviance)
        return with_own_dispersions(replace(self.models, dispersion=implied), fit, self.data.abundance)

    def arrays(self) -> dict[str, Floats]:
        return {"working_dispersion": self.models.dispersion, "quasi_dispersion": self.scale.value}

    def describe(self) -> Description:
        return Description(self.describe_glm(), "P-values came from the quasi-likelihood F test of Chen et al. (2025).")


def quasi_scale(found: QuasiFit, smoother: Smoother) -> Scale:
    """With one prior df for all genes, as published. The default test's own variance has one for each tier."""
    return Scale.of(moderate(found.quasi_dispersion, found.df, smoother, tiered=False), found.poisson_scale)
