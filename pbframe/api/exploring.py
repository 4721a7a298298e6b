"""Questions that need no contrast, and help to choose a formula."""

from typing import Any

import numpy as np
import polars as pl

from pbframe.api.check import as_pseudobulk, sample_table_of
from pbframe.diagnostics.associations import associations
from pbframe.diagnostics.diagnosis import MOST_GENES, sample_components
from pbframe.errors import PbframeError
from pbframe.fitting.columns import COMPONENTS, beside, keyed, stacked
from pbframe.io.frames import free_name
from pbframe.io.gene_names import gene_labels
from pbframe.io.keys import Keys, key_names
from pbframe.questions.variance_shares import PlainStratum, shares, variance_model


def variance(bulk: Any, formula: str) -> pl.DataFrame:
    """The `share` of each gene's variance that each `term` explains, beside `counting_noise` and `residual`.

    There is a row for each stratum, gene and term, and a gene's shares sum to one.

    Args:
        bulk: A `Pseudobulk`.
        formula: Fixed and random terms, such as `"~ condition + age + (1 | donor) + (1 | batch)"`.
    """
    bulk = as_pseudobulk(bulk, None, {})
    table, tables, faults = sample_table_of(bulk), [], []
    matrix = variance_model(formula, table)
    genes = gene_labels(bulk.genes).rename({"gene": bulk.feature})
    for stratum in PlainStratum.each_of(table, bulk.sums()):
        rows, fault = shares(matrix, stratum)
        each_gene = genes[np.repeat(np.arange(genes.height), rows.height // genes.height)]
        tables.append(keyed(stratum.stratum, beside(each_gene, rows)))
        faults.append(fault)
    if all(faults):
        raise PbframeError(faults[0])
    return stacked(tables)


def covariates(bulk: Any, columns: Keys = None) -> pl.DataFrame:
    """How the samples' columns relate to each other, and to the first three principal components of expression.

    There is a row for each stratum and pair. `association` runs from 0 to 1, and is the absolute correlation for two
    numbers. Columns that are constant, or that name nearly every sample, have no row.

    Args:
        bulk: A `Pseudobulk`.
        columns: The columns of `bulk.samples` to relate; by default all, and the library size.
    """
    bulk = as_pseudobulk(bulk, None, {})
    table, sums = sample_table_of(bulk), bulk.sums()
    samples = pl.DataFrame([table.column(name) for name in key_names(columns, "columns") or table.frame.columns])
    if columns is None:
        samples = beside(samples, pl.DataFrame({"log_library_size": np.log1p(sums.counts.sum(axis=1))}))

    def related(stratum: PlainStratum) -> pl.DataFrame:
        genes = np.argsort(-stratum.counts.sum(axis=0), kind="stable")[:MOST_GENES]
        offset = stratum.offset if stratum.offset.shape[1] == 1 else stratum.offset[:, genes]
        scores = sample_components(stratum.counts[:, genes], offset)[0].T
        names = [free_name(name, samples.columns) for name in COMPONENTS]
        return keyed(
            stratum.stratum, associations(samples[stratum.stratum.rows], dict(zip(names, scores, strict=True)))
        )

    return stacked(map(related, PlainStratum.each_of(table, sums)))
