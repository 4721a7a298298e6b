"""What a method is given."""

from dataclasses import dataclass

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.methods.scale import prior_share
from pbframe.numerics.arrays import Counts, Floats, orthonormal
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.layout import Combinations
from pbframe.numerics.nested import NestedDesigns, nest, nest_locally


@dataclass(frozen=True, eq=False)
class Observations:
    """One stratum's design, and the counts of the genes that are to be tested."""

    stratum: Stratum
    counts: Counts  # samples x genes
    exposure: Exposure
    abundance: Floats  # each gene's mean log2 CPM, on which trends are fitted
    effective_genes: float = np.inf  # how many independent ones the correlated genes amount to
    variance_inflation: float = 1.0  # of every estimate, where columns of the design were learnt from these counts

    def sample_shares(self, weights: Combinations) -> Floats:
        """Each sample's share of a contrast's squared weights.

        In a joint test, it does not depend on how that is written.
        """
        directions = self.stratum.basis.design.sample_weights(weights)
        if weights.size > 1:
            directions = orthonormal(directions)
        return np.square(directions).sum(axis=1) / np.square(directions).sum()

    def shared_df(self, weights: Combinations, df: Floats) -> Floats:
        """Of what a contrast's variance borrows from all genes. `df` is each gene's, its prior's included.

        Trends and prior weights are learnt from thousands of genes, but those are correlated. A level of variance that
        rests on d residual degrees of freedom therefore has only d times `effective_genes`.
        """
        basis, residual_df = self.stratum.basis, max(self.stratum.basis.residual_df, 1)
        shares = self.sample_shares(weights) / self.exposure.prior_weights
        samples = np.square(shares.sum()) / np.square(shares).sum()
        leaned_on_df = np.clip(samples * (1 - shares @ basis.leverage / shares.sum()), 1, residual_df)
        # The level in the samples that the contrast leans on, relative to all; and the level of the trend.
        of_weights, of_trend = 1 / leaned_on_df - 1 / residual_df, prior_share(residual_df, df) ** 2 / residual_df
        return self.effective_genes / (of_weights + of_trend + 1e-12)

    def unfitted_models(self) -> GeneModels:
        """On the solver's form of the design, whose weights `stratum.solver.weights` gives."""
        return GeneModels.unfitted(self.stratum.solver.design, self.exposure, self.counts)

    def nested_designs(self, weights: Combinations, may_be_local: bool) -> NestedDesigns:
        """`may_be_local` says that the contrast is a single one, and gives no covariate a weight."""
        basis, solver = self.stratum.basis, self.stratum.solver
        if may_be_local and not self.stratum.is_mixed and (local := nest_locally(basis.design, basis.members, weights)):
            return local
        return nest(solver.design, solver.weights(weights), basis.design.sample_weights(weights)[:, 0])

    def nested_designs_for(self, verdict: Verdict) -> NestedDesigns:
        hypothesis = verdict.hypothesis
        assert hypothesis.raw is not None and verdict.weights is not None
        return self.nested_designs(verdict.weights, not (hypothesis.raw.dense.any() or hypothesis.joint))
