"""What a method is given."""

from dataclasses import dataclass

from pbframe.design.strata import Stratum, Verdict
from pbframe.numerics.arrays import Counts, Floats
from pbframe.numerics.exposure import Exposure
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.nested import NestedDesigns, nest


@dataclass(frozen=True, eq=False)
class Observations:
    """One stratum's design, and the counts of the genes that are to be tested."""

    stratum: Stratum
    counts: Counts  # samples x genes
    exposure: Exposure
    abundance: Floats  # each gene's mean log2 CPM, on which trends are fitted

    def unfitted_models(self) -> GeneModels:
        return GeneModels.unfitted(self.stratum.basis.design, self.exposure, self.counts)

    def nested_designs(self, verdict: Verdict) -> NestedDesigns:
        hypothesis, basis = verdict.hypothesis, self.stratum.basis
        assert hypothesis.raw is not None and verdict.weights is not None
        on_levels_alone = not (hypothesis.raw.dense.any() or hypothesis.joint)
        return nest(basis.design, basis.members, verdict.weights, on_levels_alone)
