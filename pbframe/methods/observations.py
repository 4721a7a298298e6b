"""What a method is given."""

from dataclasses import dataclass

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.numerics.arrays import Counts, Floats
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

    def shared_df(self, weights: Combinations) -> float:
        """Of the level of variance that all genes share in the samples that a contrast leans on.

        Trends and prior weights are learnt from thousands of genes, but those are correlated.
        """
        basis = self.stratum.basis
        shares = np.square(basis.design.sample_weights(weights)).sum(axis=1) / self.exposure.prior_weights
        samples = np.square(shares.sum()) / np.square(shares).sum()
        return self.effective_genes * max(samples * (1 - shares @ basis.leverage / shares.sum()), 1)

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
