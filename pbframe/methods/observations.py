"""What a method is given."""

from dataclasses import dataclass

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.methods.scale import prior_share
from pbframe.numerics.arrays import Counts, Floats, Ints, orthonormal
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.layout import Combinations
from pbframe.numerics.nested import LocalContrast, NestedDesigns, nest
from pbframe.threads import concurrent_property


@dataclass(frozen=True, eq=False)
class Observations:
    """One stratum's design, and the counts of the genes that are to be tested."""

    stratum: Stratum
    counts: Counts  # samples x genes
    exposure: Exposure
    abundance: Floats  # each gene's mean log2 CPM, on which trends are fitted
    effective_genes: float = np.inf  # how many independent ones the correlated genes amount to
    variance_inflation: float = 1.0  # of every estimate, where columns of the design were learnt from these counts

    def sample_weights(self, weights: Combinations) -> tuple[Ints | slice, Floats]:
        """The samples that least squares leans on, and samples x combinations weights. In a screen they are few."""
        basis = self.stratum.basis
        if local := LocalContrast.of(basis.design, basis.members, weights):
            return local.samples, local.sample_weights
        return slice(None), basis.design.sample_weights(weights)

    def sample_shares(self, weights: Combinations) -> tuple[Ints | slice, Floats]:
        """Those samples, and each one's share of the squared weights, however a joint test is written."""
        samples, directions = self.sample_weights(weights)
        if weights.size > 1:
            directions = orthonormal(directions)
        return samples, np.square(directions).sum(axis=1) / np.square(directions).sum()

    @concurrent_property
    def depth_shares(self) -> Floats:
        """Each sample's expected share of a gene's counts."""
        depth = np.exp(self.exposure.offset.mean(axis=1) - self.exposure.offset.max())
        return depth / depth.sum()

    def shared_df(self, weights: Combinations, df: Floats) -> Floats:
        """Of what a contrast's variance borrows from all genes. `df` is each gene's, its prior's included.

        Trends and prior weights are learnt from thousands of genes, but those are correlated. A level of variance that
        rests on d residual degrees of freedom therefore has only d times `effective_genes`.
        """
        basis, residual_df = self.stratum.basis, max(self.stratum.basis.residual_df, 1)
        leaned_on, shares = self.sample_shares(weights)
        shares /= self.exposure.prior_weights[leaned_on]
        samples = np.square(shares.sum()) / np.square(shares).sum()
        leaned_on_df = np.clip(samples * (1 - shares @ basis.leverage[leaned_on] / shares.sum()), 1, residual_df)
        # The level in the samples that the contrast leans on, relative to all; and the level of the trend.
        of_weights, of_trend = 1 / leaned_on_df - 1 / residual_df, prior_share(residual_df, df) ** 2 / residual_df
        return self.effective_genes / (of_weights + of_trend + 1e-12)

    def unfitted_models(self) -> GeneModels:
        """On the solver's form of the design, whose weights `stratum.solver.weights` gives."""
        return GeneModels.unfitted(self.stratum.solver.design, self.exposure, self.counts)

    def nested_designs(self, weights: Combinations, may_be_local: bool) -> NestedDesigns:
        """`may_be_local` says that the contrast is a single one, and gives no covariate a weight."""
        basis, solver = self.stratum.basis, self.stratum.solver
        if (
            may_be_local
            and not self.stratum.is_mixed
            and (local := LocalContrast.of(basis.design, basis.members, weights))
        ):
            return local.nested(len(self.counts))
        return nest(solver.design, solver.weights(weights), basis.design.sample_weights(weights)[:, 0])

    def nested_designs_for(self, verdict: Verdict) -> NestedDesigns:
        hypothesis = verdict.hypothesis
        assert hypothesis.raw is not None and verdict.weights is not None
        return self.nested_designs(verdict.weights, not (hypothesis.raw.dense.any() or hypothesis.joint))
