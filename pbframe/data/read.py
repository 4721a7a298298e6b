"""Counts that are already summed by sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.profiles import Profiles
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.sums import Sums
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.changes import stamps_of, unchanged
from pbframe.io.features import genes_among
from pbframe.io.files import existing, is_path, named_sources, reading
from pbframe.io.forks import require_own_process
from pbframe.io.keys import Keys, carry, group, key_columns, key_names, labels, renumber
from pbframe.io.matrices.annotated import is_anndata
from pbframe.io.normalised import refuse_normalised
from pbframe.io.pipelines.folders import sample_files
from pbframe.io.pipelines.sample_files import from_files, is_one_sample
from pbframe.io.sources import counts_file, is_container
from pbframe.io.stored import is_stored, read_stored
from pbframe.io.summed_anndata import from_anndata, stored_keys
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
    return _sum_by_keys(libraries, sample_keys or libraries.names, stratum_keys, sources)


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
    return replace(libraries, **vars(sums), trail=libraries.trail.noting(notices))


def _reopen(path: Path, sample: tuple[str, ...], by: tuple[str, ...] | None) -> Pseudobulk:
    stored = read_stored(path)
    sums, trail = Sums(stored.genes, stored.counts, stored.gene_offsets), stored.trail
    sample, by = sample or stored.sample_keys, stored.stratum_keys if by is None else by
    if (sample, by) == (stored.sample_keys, stored.stratum_keys):
        return Pseudobulk(Profiles(stored.samples, sample, by, stored.varying), sums, trail, (path,))
    libraries = Libraries(
        stored.samples, sample, stored.genes, stored.counts, trail, stored.varying, stored.gene_offsets
    )
    return _sum_by_keys(libraries, sample, by, (path,))


def _sum_by_keys(
    libraries: Libraries, sample: Sequence[str], by: Sequence[str], sources: tuple[Path, ...]
) -> Pseudobulk:
    table, trail = libraries.table, libraries.trail
    keys, codes = group(key_columns(table, sample, by, "the sample table"))
    if any(key.has_nulls() for key in keys):
        complete = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
        lost = table.filter(~complete[codes])[list(dict.fromkeys([*libraries.names, *keys.columns]))]
        reason = f"no value for {' or '.join(key.name for key in keys if key.has_nulls())}"
        notice = (
            f"Left out {counted(lost.height, 'sample')} with {reason}: {listing(labels(lost[list(libraries.names)]))}."
        )
        if not complete.any():
            raise PbframeError(f"{notice} None is left. Fill in the keys, or choose others.")
        trail = trail.noting([notice]).dropping(lost, reason)
        keys, codes = keys.filter(complete), renumber(codes, complete)
    members = np.flatnonzero(codes >= 0)
    others = [column for column in table if column.name not in keys.columns]
    varying: dict[str, list[str]]
    if len(members) == keys.height:
        order = members[np.argsort(codes[members])]
        constant, varying = [column.gather(order) for column in others], {}
    else:
        constant, varying = _carry_sums(others, codes, keys)
        notice = (
            f"{len(members):,} sets of counts were summed by {listing(keys.columns)} into {keys.height:,} profiles."
        )
        trail = trail.noting([notice])
    profiles = Profiles(keys.hstack(constant), tuple(sample), tuple(by), {**libraries.varying, **varying})
    sums = Sums(
        libraries.genes, _add_rows(libraries.counts, codes, keys.height), _pooled_offsets(libraries, codes, keys.height)
    )
    return Pseudobulk(profiles, sums, trail, sources)


def _pooled_offsets(libraries: Libraries, codes: np.ndarray, groups: int) -> np.ndarray | None:
    """Expected counts add up, so a sum's factor is the mean of its libraries' factors, weighted by their sizes."""
    if libraries.gene_offsets is None:
        return None
    sizes = np.maximum(libraries.counts.sum(axis=1, keepdims=True), 1.0)
    return np.log(_add_rows(sizes * np.exp(libraries.gene_offsets), codes, groups) / _add_rows(sizes, codes, groups))


def _carry_sums(
    columns: list[pl.Series], codes: np.ndarray, keys: pl.DataFrame
) -> tuple[list[pl.Series], dict[str, list[str]]]:
    """Numbers of cells add up, like the counts."""
    cells = [column for column in columns if column.name == "n_cells" and column.dtype.is_numeric()]
    constant, varying = carry([column for column in columns if not any(column is c for c in cells)], codes, keys)
    for column in cells:
        totals = pl.Series("n_cells", _add_rows(column.cast(pl.Float64).to_numpy()[:, None], codes, keys.height)[:, 0])
        constant.insert(0, totals.fill_nan(None).cast(pl.Int64 if column.dtype.is_integer() else pl.Float64))
    return constant, varying


def _add_rows(values: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    if np.array_equal(codes, np.arange(groups)):
        return values
    sums = np.zeros((groups, values.shape[1]), values.dtype)
    for row in np.flatnonzero(codes >= 0):
        sums[codes[row]] += values[row]
    return sums
