"""Counts that are already summed by sample."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbframe.data.abundance import cell_numbers
from pbframe.data.profiles import Profiles
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.regrouping import summed_by
from pbframe.data.sums import Sums
from pbframe.errors import PbframeError
from pbframe.io.audit import AuditTrail
from pbframe.io.changes import stamps_of, unchanged
from pbframe.io.features import genes_among
from pbframe.io.files import existing, is_path, named_sources, reading
from pbframe.io.forks import require_own_process
from pbframe.io.keys import Keys, key_names
from pbframe.io.matrices.annotated import is_anndata
from pbframe.io.normalised import refuse_normalised
from pbframe.io.pipelines.folders import sample_files
from pbframe.io.pipelines.sample_files import from_files, is_one_sample
from pbframe.io.sources import counts_file, is_container
from pbframe.io.stored import is_stored, read_stored
from pbframe.io.summed_anndata import CELL_NUMBERS, from_anndata, stored_keys
from pbframe.io.tables.gene_offsets import read_gene_offsets
from pbframe.io.tables.joins import read_lookup
from pbframe.io.tables.libraries import Libraries, SampleRequest, from_table
from pbframe.io.tables.opening import TableOptions, is_parquet, open_table


def read_pseudobulk(
    counts: Any,
    samples: Any = None,
    *,
    sample: Keys = None,
    by: Keys = None,
    fractional: bool = False,
    transcripts: Any = None,
    gene_offsets: Any = None,
    layer: str | None = None,
    layout: str | None = None,
    gene: str | None = None,
    count: str | None = None,
    metadata: Keys = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    samples_sheet: str | None = None,
) -> Pseudobulk:
    """Read sample-level counts, and match them by name to a sample table.

    Args:
        counts: A frame or a path; a folder, list or `{name: path}` dict of files; an AnnData of sums; or what
            `Pseudobulk.write` stored.
        samples: A frame or a path, one of whose columns holds the names that the counts use.
        sample: The column or columns that identify a sample; by default the sample table's first. Columns of counts
            that share these keys and those of `by` are summed.
        by: The column or columns that identify a stratum.
        fractional: Accept estimated counts, which need not be whole numbers.
        transcripts: For salmon, kallisto and RSEM, a frame or a path with each transcript and its gene.
        gene_offsets: A frame or a path with a row for each gene and a column for each sample: natural logs that are
            added to the samples' own offsets.
        layer: The layer of an AnnData that holds the sums.
        layout: `"genes_in_rows"`, `"samples_in_rows"` or `"long"`, where the table does not show which.
        gene: The column that names the genes.
        count: The column of counts in a long table, or in each file of a list. For STAR, the strand.
        metadata: With samples in rows, the numeric columns that are not genes.
        encoding: That of text files, if not UTF-8.
        decimal: `"."` or `","`, where a text file does not show which.
        sheet: The sheet of counts in a workbook.
        samples_sheet: The sheet of samples in a workbook.
    """
    require_own_process()
    sample_keys, stratum_keys = key_names(sample, "sample"), key_names(by, "by")
    counts = existing(counts) if is_path(counts) else counts
    if isinstance(counts, Path) and is_stored(counts):
        if samples is not None:
            raise PbframeError(f"{counts} holds its own sample table. Add columns to it with join.")
        if gene_offsets is not None or transcripts is not None:
            raise PbframeError(
                f"{counts} is a stored pseudobulk. Give gene_offsets and transcripts when counts are first read."
            )
        with unchanged(stamps_of([counts])):
            return _reopen(counts, sample_keys, None if by is None else stratum_keys)
    is_annotated = is_anndata(counts) or (isinstance(counts, Path) and is_container(counts))
    if is_annotated and sample is None and samples is None:
        sample_keys, noted = stored_keys(counts)
        stratum_keys = noted if by is None else stratum_keys
    unused, value = ("transcripts", transcripts) if is_annotated else ("layer", layer)
    if value is not None:
        raise PbframeError(f"{unused} has no effect on these counts. Leave it out.")
    options, lookup = TableOptions(encoding, decimal, sheet), None
    if samples is not None:
        samples_options = replace(options, sheet=samples_sheet, sheet_keyword="samples_sheet")
        lookup = read_lookup(samples, "the sample table", samples_options, [*sample_keys, *stratum_keys], "sample")
    request = SampleRequest(
        lookup, sample_keys, stratum_keys, fractional, layout, gene, count, key_names(metadata, "metadata")
    )
    files, notices = _sample_files(counts)
    paths = [existing(path) for path in (*(files.values() or [counts]), transcripts, gene_offsets) if is_path(path)]
    with unchanged(stamps_of(paths)):
        if is_annotated:
            libraries = from_anndata(counts, layer, request)
        else:
            libraries = _from_tables(counts, files, request, options, transcripts)
        if gene_offsets is not None:
            offsets = read_gene_offsets(gene_offsets, libraries, gene, replace(options, sheet=None))
            own = 0 if libraries.gene_offsets is None else libraries.gene_offsets
            libraries = replace(libraries, gene_offsets=offsets + own)
    libraries = _genes_only(replace(libraries, trail=libraries.trail.noting(notices)))
    if fractional:
        refuse_normalised(libraries.counts, paths[0].name if paths else "the table of counts")
    sources = tuple(dict.fromkeys([*paths, *(lookup.paths if lookup else ())]))
    each = Profiles(libraries.table, libraries.names, (), libraries.varying)
    sums = Sums(libraries.genes, libraries.counts, libraries.gene_offsets)
    return Pseudobulk(*summed_by(each, sums, libraries.trail, sample_keys or libraries.names, stratum_keys), sources)


def _sample_files(counts: Any) -> tuple[dict[str, Any], list[str]]:
    """The files of a list or a folder by name, and notices. There are none where the counts are one table."""
    if isinstance(counts, list | tuple | Mapping):
        return named_sources(counts)
    if not (isinstance(counts, Path) and counts.is_dir()) or is_container(counts) or is_parquet(counts):
        return {}, []
    if counts_file(counts) != counts:
        raise PbframeError(f"{counts} holds cell-level data, and cells do not replicate. Open it with scan_cells.")
    with reading(counts):
        files, notices = sample_files(counts)
    if not files:
        raise PbframeError(
            f"{counts} is a folder with no parquet files, and none of salmon, kallisto, RSEM, STAR, htseq-count or "
            "featureCounts. Give a file, or a list of files."
        )
    return named_sources(files)[0], notices


def _from_tables(
    counts: Any, files: Mapping[str, Any], request: SampleRequest, options: TableOptions, transcripts: Any
) -> Libraries:
    if not files:
        table = open_table(counts, "the counts table", options)
        if transcripts is None and not is_one_sample(table):
            return from_table(table, request)
        files = named_sources([counts])[0] if is_path(counts) else {"sample": counts}
    return from_files(files, request, options, transcripts)


def _genes_only(libraries: Libraries) -> Libraries:
    keep, notices = genes_among(libraries.genes)
    if keep.all():
        return libraries
    sums = Sums(libraries.genes, libraries.counts, libraries.gene_offsets).keep_genes(keep)
    return replace(
        libraries,
        genes=sums.genes,
        counts=sums.counts,
        gene_offsets=sums.gene_offsets,
        trail=libraries.trail.noting(notices),
    )


def _reopen(path: Path, sample: tuple[str, ...], by: tuple[str, ...] | None) -> Pseudobulk:
    stored = read_stored(path)
    keys = stored.sample_keys, stored.stratum_keys
    profiles = Profiles(stored.samples, *keys, stored.varying, stored.feature, stored.reference)
    bulk = Pseudobulk(
        profiles, Sums(stored.genes, stored.counts, stored.gene_offsets, stored.detected), stored.trail, (path,)
    )
    asked = sample or stored.sample_keys, stored.stratum_keys if by is None else by
    return bulk if asked == keys else bulk.regroup(*asked)


def read_abundance(
    table: Any,
    sample: Keys,
    by: Keys,
    *,
    reference: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Pseudobulk:
    """Read the number of cells of each type in each sample, for a test of their proportions.

    Args:
        table: A frame, a path or `Cells`, with a row for each cell, or with their numbers in a column `n_cells`.
        sample: The column or columns that identify a sample.
        by: The column that names the cell types.
        reference: A type that is known not to change. The others are then compared with it, not with all cells.
        encoding: That of a text file, if not UTF-8.
        decimal: `"."` or `","`, where a text file does not show which.
        sheet: The sheet of a workbook.
    """
    require_own_process()
    sample, by = key_names(sample, "sample"), key_names(by, "by")
    source = table.metadata if hasattr(table, "pseudobulk") else table
    cells = read_lookup(source, "the table of cells", TableOptions(encoding, decimal, sheet), [*sample, *by], "cell")
    frame, trail = cells.frame, AuditTrail(notices=cells.notices)
    if spelt := [name for name in frame.columns if name.casefold() in CELL_NUMBERS and "n_cells" not in frame.columns]:
        frame = frame.rename({spelt[0]: "n_cells"})
    return Pseudobulk(*cell_numbers(frame, sample, by, reference, trail), cells.paths)
