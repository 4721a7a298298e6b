"""The estimates of salmon, kallisto and RSEM, summed to genes, with offsets for their lengths.

A gene's count rises with the length of the isoforms that a sample uses. Its offset is the log of their mean effective
length, weighted by abundance (Soneson, Love and Robinson 2015).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.counts import are_counts, not_a_count
from pbframe.io.keys import group
from pbframe.io.tables.grid import Table
from pbframe.io.tables.numbers import as_words, plain_numbers
from pbframe.io.tables.opening import TableOptions, open_table
from pbframe.io.tables.wide import CountMatrix, without_row_numbers


class Quantifier(NamedTuple):
    """The columns of one program's output."""

    name: str
    length: str
    abundance: str
    counts: str


_QUANTIFIERS = (
    Quantifier("Name", "EffectiveLength", "TPM", "NumReads"),  # salmon
    Quantifier("target_id", "eff_length", "tpm", "est_counts"),  # kallisto
    Quantifier("transcript_id", "effective_length", "TPM", "expected_count"),  # RSEM's isoforms
    Quantifier("gene_id", "effective_length", "TPM", "expected_count"),  # RSEM's genes
)
_ID_SPELLINGS = ("$^", r"\|.*", r"(\.\d+)?(\|.*)?$")  # what to remove: nothing, GENCODE's other ids, the version too
_MOST_LOST = 0.2  # of the counts, in transcripts that have no gene


def quantifier_of(table: Table) -> Quantifier | None:
    return next((columns for columns in _QUANTIFIERS if all(table.find(name) is not None for name in columns)), None)


@dataclass(frozen=True)
class GeneMap:
    """The gene of each row of a file."""

    transcripts: pl.Series
    genes: pl.DataFrame
    codes: np.ndarray  # len(genes) for a transcript that has none

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, self.genes.height + 1)


def from_quantifiers(tables: Iterable[tuple[str, Table]], transcripts: Any, options: TableOptions) -> CountMatrix:
    samples, counts, lengths = [], [], []
    notices: list[str] = []
    found: GeneMap | None = None
    for sample, table in tables:
        if (columns := quantifier_of(table)) is None:
            raise PbframeError(f"{table.label} of {sample} is no output of salmon, kallisto or RSEM. Leave it out.")
        names = table.text(table.find(columns.name) or 0)
        if names.is_empty():
            raise PbframeError(f"{table.label} of {sample} has a header and no rows. Quantify that sample again.")
        if found is None:
            found, notices = _gene_map(table, columns, names, transcripts, options)
        rows = _rows_like(found.transcripts, names, sample)
        length, abundance, count = (_numbers(table, name, names, sample)[rows] for name in columns[1:])
        samples.append(sample)
        counts.append(found.sums(count))
        with np.errstate(invalid="ignore"):
            lengths.append((found.sums(abundance * length) / found.sums(abundance))[:-1])
    assert found is not None
    summed = np.array(counts)
    if lost := found.transcripts.filter(found.codes == found.genes.height).to_list():
        share = summed[:, -1].sum() / max(summed.sum(), 1)
        fault = f"{counted(len(lost), 'transcript')} with no gene, {share:.1%} of the counts: {listing(lost)}."
        if share > _MOST_LOST:
            raise PbframeError(f"There are {fault} Make the table from the annotation that the index was built from.")
        notices.append(f"Left out {fault}")
    offsets = _length_offsets(np.array(lengths))
    return CountMatrix(pl.DataFrame({"sample": samples}), found.genes, summed[:, :-1].copy(), tuple(notices), offsets)


def _length_offsets(lengths: np.ndarray) -> np.ndarray:
    """Centred in each gene. Where a sample shows no length, as it has no counts, it gets the typical one."""
    known = lengths > 0
    logs = np.log(np.where(known, lengths, 1))
    return np.where(known, logs - logs.sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0)


def _rows_like(first: pl.Series, names: pl.Series, sample: str) -> np.ndarray | slice:
    if names.equals(first):
        return slice(None)
    if not names.sort().equals(first.sort()):
        raise PbframeError(
            f"The file of {sample} lists other transcripts ({len(names):,}) than the first ({len(first):,}). "
            "Check that each is whole, and that all samples were quantified with one index."
        )
    return names.arg_sort().gather(first.arg_sort().arg_sort()).to_numpy()


def _numbers(table: Table, column: str, names: pl.Series, sample: str) -> np.ndarray:
    written = table.columns[table.find(column) or 0]
    numbers = written.cast(pl.Float64, strict=False)
    if numbers.has_nulls() and table.notation:
        numbers = plain_numbers(as_words(written), table.notation, table.label).cast(pl.Float64, strict=False)
    values = numbers.to_numpy()
    if len(faults := np.flatnonzero(~are_counts(values, fractional=True))):
        raise not_a_count(values[faults[0]], f"{column} of {names[int(faults[0])]!r} in the file of {sample}")
    return values


def _gene_map(
    table: Table, columns: Quantifier, names: pl.Series, transcripts: Any, options: TableOptions
) -> tuple[GeneMap, list[str]]:
    notices = []
    if names.has_nulls() or names.n_unique() < len(names):
        raise PbframeError(f"{table.label} has a row with no name, or lists one twice. Check the file.")
    if (own := table.find("gene_id")) is not None and (transcripts is None or columns.name == "gene_id"):
        described = pl.DataFrame({"gene": table.text(own)})
    elif transcripts is None:
        described = pl.DataFrame({"gene": names})
        notices.append("The rows were not summed to genes. If they are transcripts, give their genes as transcripts=.")
    else:
        described = _genes_of(names, without_row_numbers(open_table(transcripts, "the transcripts", options)))
    genes, codes = group(described[["gene"]])
    annotation = described.drop_nulls("gene").unique("gene", keep="first").sort("gene")
    return GeneMap(names, annotation if annotation.height else genes.drop_nulls(), codes), notices


def _genes_of(names: pl.Series, table: Table) -> pl.DataFrame:
    """A row for each name: its `gene`, and any symbol. The table may lack a header, so that is tried as a row too."""
    texts = [pl.concat([pl.Series([name]), table.text(at).alias("")]) for at, name in enumerate(table.names)]
    matches = (
        (int(ours.is_in((theirs := text.str.replace(pattern, "")).implode()).sum()), at, ours, theirs)
        for pattern in _ID_SPELLINGS
        if (ours := names.str.replace(pattern, "")).n_unique() == len(names)
        for at, text in enumerate(texts)
    )
    best = next(matches)
    while best[0] < len(names) and (other := next(matches, None)):
        best = max(best, other, key=lambda match: match[0])
    found, naming, ours, theirs = best
    if not found or len(texts) < 2:
        raise PbframeError(
            f"{table.label} needs a column of transcripts, such as {names[0]!r}, and one of their genes. "
            f"It starts with {listing(text[min(1, len(text) - 1)] for text in texts)}."
        )
    gene = table.find("gene_id", "geneid", "gene", "ensembl_gene_id", "Gene stable ID")
    gene = next(at for at in (gene, 0, 1) if at not in (None, naming)) or 0
    symbol = table.find("gene_name", "symbol", "gene_symbol", "external_gene_name", "Gene name")
    columns = {"gene": as_words(texts[gene]), **({} if symbol in (None, gene) else {"symbol": texts[symbol or 0]})}
    known = pl.DataFrame({"transcript": theirs, **columns}).filter(theirs.is_in(ours.implode()))
    known = known.unique(["transcript", "gene"], maintain_order=True)
    if (twice := known.filter(pl.col("transcript").is_duplicated())).height:
        raise PbframeError(f"{table.label} gives the transcript {twice['transcript'][0]!r} several genes. Keep one.")
    return (
        ours.to_frame("transcript").join(known, on="transcript", how="left", maintain_order="left").drop("transcript")
    )
