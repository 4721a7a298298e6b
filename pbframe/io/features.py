"""Which of the counted things are genes. Antibodies, guides and summaries would distort the library sizes."""

import re

import numpy as np
import polars as pl

from pbframe.errors import counted, listing
from pbframe.io.missing import are_missing

_TYPE_COLUMN = re.compile(r"(?i)feature[_. ]?types?|modality|bioproduct[_. ]?type")
_GENE_TYPES = r"(?i)^(gene[ _]expression|gex|m?rna)$"
# For a column that names no type as genes. CELLxGENE's holds biotypes, such as lncRNA.
_OTHER_TYPES = r"(?i)capture|antibod|abseq|peaks|codeword|control probe|^(adt|hto|atac|custom|protein( expression)?)$"
_ANTIBODIES = r"(?i)\|(p|st)AbO$|[_\-. ]TotalSeq[_\-]?[A-D]?$"
# What htseq-count, STAR and spreadsheets add to the genes. Newer counters start such rows with underscores,
# but _ENSG00000215014 is a gene that lacks a symbol.
_SUMMARIES = [
    *("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"),
    *("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),
    *("Total", "TOTAL", "total", "Total:", "Totals", "Grand Total", "Sum", "SUM"),
]
_SUMMARY = rf"^(__[a-z]|(_[a-z][A-Za-z_]+|{'|'.join(_SUMMARIES)})$)"


def summary_rows(names: pl.Series) -> tuple[pl.Series, list[str]]:
    """Which names are those of summaries, and a notice of them."""
    found = pl.select(pl.lit(names).str.contains(_SUMMARY).fill_null(False)).to_series()
    if not found.any():
        return found, []
    return found, [f"Left out the rows {listing(names.filter(found))}, which are summaries and not genes."]


def other_types(features: pl.DataFrame) -> pl.Series:
    """Each feature's type if it is no gene, and otherwise null."""
    found = pl.select(pl.when(features["gene"].str.contains(_ANTIBODIES)).then(pl.lit("antibody"))).to_series()
    for column in features:
        if _TYPE_COLUMN.fullmatch(column.name) and column.dtype in (pl.String, pl.Enum):
            types = column.cast(pl.String)
            is_gene = types.str.contains(_GENE_TYPES)
            is_other = ~is_gene & ~are_missing(types) if is_gene.any() else types.str.contains(_OTHER_TYPES)
            found = types.zip_with(is_other.fill_null(False), found)
    return found


def genes_among(features: pl.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Which rows to keep, and notices. A matrix with no genes at all was chosen on purpose, and is kept whole."""
    summaries, notices = summary_rows(features["gene"])
    types = other_types(features)
    keep = (types.is_null() & ~summaries).to_numpy()
    if not keep.any():
        return ~keep, []
    if types.count():
        notices.append(
            f"Left out {counted(types.count(), 'feature')} of a type other than Gene Expression "
            f"({listing(types.drop_nulls().unique(maintain_order=True))}): "
            f"{listing(features['gene'].filter(types.is_not_null()), 3)}."
        )
    return keep, notices
