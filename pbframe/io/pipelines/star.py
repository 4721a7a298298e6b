"""STAR's ReadsPerGene.out.tab, which counts each gene three ways. The totals show which suits the library."""

from dataclasses import replace

import polars as pl

from pbframe.errors import PbframeError, unknown
from pbframe.io.features import summary_rows
from pbframe.io.tables.grid import Table

STRANDS = ("unstranded", "forward", "reverse")
# The forward share of the stranded counts is about a half in an unstranded library, and near 0 or 1 otherwise.
_MOST_IMBALANCE, _LEAST_STRANDED = 0.1, 0.3


def is_star(table: Table) -> bool:
    return len(table.names) == 4 and table.names[0] == "N_unmapped"


def one_strand(table: Table, sample: str, strand: str | None) -> tuple[Table, str]:
    """The genes and the column for `strand`, or else for the one that the totals show; and which that is."""
    if strand is None:
        is_gene = ~summary_rows(table.text(0))[0]
        forward, reverse = (float(table.text(at).filter(is_gene).cast(pl.Float64, strict=False).sum()) for at in (2, 3))
        lean = forward / max(forward + reverse, 1) - 0.5
        if _MOST_IMBALANCE < abs(lean) < _LEAST_STRANDED:
            raise PbframeError(
                f"The strand of {sample} is unclear: {forward:,.0f} reads are forward and {reverse:,.0f} reverse. "
                'Say which column to take: count="unstranded", "forward" or "reverse".'
            )
        strand = "unstranded" if abs(lean) <= _MOST_IMBALANCE else "forward" if lean > 0 else "reverse"
    if strand not in STRANDS:
        raise unknown("column", strand, STRANDS, "a file of STAR")
    return replace(table.pick([0, 1 + STRANDS.index(strand)]), names=["gene", sample]), strand
