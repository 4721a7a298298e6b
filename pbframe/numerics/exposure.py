"""What is known of each count before it is modelled: its offset and its prior weight."""

from dataclasses import dataclass, replace

import numpy as np

from pbframe.numerics.arrays import Floats, for_genes


@dataclass(frozen=True, eq=False)
class Exposure:
    """A count has log mean offset + xβ, and variance μ + αμ² / prior weight.

    The weight divides only the biological part of the variance, since counting noise is the same in every sample.
    """

    offset: Floats  # natural log: samples x genes, or samples x 1 where all genes share it
    prior_weights: Floats  # samples

    @classmethod
    def of(cls, by_sample: Floats, by_gene: Floats | None = None) -> "Exposure":
        """The samples' offsets, plus any for each sample and gene; with equal weights."""
        offset = by_sample.reshape(-1, 1)
        return cls(offset if by_gene is None else offset + by_gene, np.ones(len(offset)))

    def of_genes(self, genes: slice | np.ndarray) -> "Exposure":
        return self if self.offset.shape[1] == 1 else replace(self, offset=for_genes(self.offset, genes))

    def of_samples(self, samples: np.ndarray) -> "Exposure":
        return Exposure(self.offset[samples], self.prior_weights[samples])
