"""What is learnt of a stratum's samples before its genes are fitted: their depths and their weights."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pbframe.design.strata import Stratum
from pbframe.methods.observations import Observations
from pbframe.numerics.across_genes.centring import GeneEffects, modes, rough_offsets, sample_shifts
from pbframe.numerics.across_genes.normalisation import norm_factors
from pbframe.numerics.across_genes.pilot import Pilot, pilot_genes
from pbframe.numerics.across_genes.sample_weights import sample_factors
from pbframe.numerics.arrays import Counts, Floats

FEWEST_GENES = 20  # with fewer, genes have nothing in common that could be told from their own effects
GENES_FOR_DEPTHS, GENES_FOR_WEIGHTS = 2000, 1000
MOST_PILOT_COUNTS = 100_000  # samples x genes: large studies need fewer genes
ABUNDANCE_PRIOR = 2.0  # counts added to a library of average size, so that a gene of zeros has a log


@dataclass(frozen=True, eq=False)
class Depths:
    """How deeply each of a stratum's samples was counted."""

    library_size: Floats
    norm_factor: Floats  # NaN under the user's own offset
    offset: Floats

    @classmethod
    def normalised(
        cls, method: str, stratum: Stratum, counts: Counts, library_size: Floats, gene_offsets: Floats | None
    ) -> "Depths":
        if gene_offsets is not None:  # what all samples share in a gene is part of its intercept
            gene_offsets = gene_offsets - gene_offsets.mean(axis=0)
        if method == "robust":
            factor = _robust_factors(stratum, counts, library_size, gene_offsets)
        else:
            corrected = counts if gene_offsets is None else counts / np.exp(gene_offsets)
            factor = norm_factors(method, corrected, library_size)
        return cls(library_size, factor, np.log(library_size * factor))

    @classmethod
    def given(cls, offset: Floats, library_size: Floats) -> "Depths":
        return cls(library_size, np.full(len(offset), np.nan), offset)

    def mean_log2_cpm(self, counts: Counts) -> Floats:
        """Each gene's abundance: the log of its mean share of the normalised libraries."""
        size = self.library_size * np.nan_to_num(self.norm_factor, nan=1.0)
        mean_share = np.einsum("i,ig->g", (size > 0) / np.maximum(size, 1e-300), counts) / len(counts)
        return np.log2(1e6 * (mean_share + ABUNDANCE_PRIOR / max(size.mean(), 1)))


def _robust_factors(stratum: Stratum, counts: Counts, library_size: Floats, gene_offsets: Floats | None) -> Floats:
    if counts.shape[1] < FEWEST_GENES:
        return np.ones(len(counts))
    genes = pilot_genes(counts, GENES_FOR_DEPTHS, MOST_PILOT_COUNTS)
    counts, by_gene = counts.take(genes, axis=1), 0.0 if gene_offsets is None else gene_offsets.take(genes, axis=1)
    offset, effects = rough_offsets(counts, by_gene, library_size), stratum.effects
    pilot = Pilot.of(stratum.fixed_design, counts, offset[:, None] + by_gene)
    shifts = stratum.basis.residuals(sample_shifts(pilot)[:, None])[:, 0]
    if stratum.is_mixed:  # its effects are those of a typical unit, and not those of the mean over units
        pilot = Pilot.of(stratum.residual_design, counts, offset[:, None] + by_gene)
    offset += shifts + effects.in_samples(modes(GeneEffects.of(pilot, effects.estimates)))
    log_factor = offset - np.log(library_size)
    return np.exp(log_factor - log_factor.mean())


def with_sample_weights(data: Observations) -> Observations:
    """Each sample's prior weight is one over its factor on the biological variance."""
    stratum = data.stratum
    if data.counts.shape[1] < FEWEST_GENES or stratum.basis.residual_df < 2:
        return data
    genes = pilot_genes(data.counts, GENES_FOR_WEIGHTS, MOST_PILOT_COUNTS)
    exposure = data.exposure.of_genes(genes)
    pilot = Pilot.of(stratum.residual_design, data.counts.take(genes, axis=1), exposure.offset)
    sizes = [exposure.offset.mean(axis=1)]
    cells = stratum.matrix.table.frame.get_column("n_cells", default=pl.Series(dtype=pl.Null))
    if cells.dtype.is_numeric() and (cells := cells.gather(stratum.rows).fill_null(0)).gt(0).all():
        sizes.append(cells.log().to_numpy())
    groups = stratum.effects.columns[:, stratum.effects.is_group]
    found = sample_factors(
        pilot, np.column_stack([groups, *(size - size.mean() for size in sizes)]), not stratum.has_further_samples
    )
    return replace(
        data, exposure=replace(data.exposure, prior_weights=1 / found.factors), effective_genes=found.effective_genes
    )
