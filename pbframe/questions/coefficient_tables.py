"""The table of coefficients, and how much of it is written to a folder."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.language.formula import term_name, variables_of
from pbframe.design.model_matrix.coefficients import single_columns, size_fault
from pbframe.design.study import Study
from pbframe.errors import listing
from pbframe.fitting.columns import MOST_ROWS, frame_of, keyed, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.estimates import Estimates
from pbframe.methods.protocol import Method
from pbframe.numerics.arrays import Ints
from pbframe.numerics.layout import Combinations
from pbframe.tasks import ordered_map

# A term that no contrast uses, such as the donor, is not written if it has both so many columns and so many rows.
FEWEST_UNASKED_COLUMNS, MOST_UNASKED_ROWS = 5, 1_000_000


def estimated(fit: StratumFit, raw: Combinations, estimator: Callable[[Method, Combinations], Estimates]) -> Estimates:
    """For combinations of the model matrix's columns and the tested genes. The value is NaN where there is none."""
    weights, estimable = fit.stratum.reduce(raw)
    if fit.method is None:
        nothing = np.full((raw.size, len(fit.tested)), np.nan)
        return Estimates(nothing, nothing, np.ones(nothing.shape))
    found = estimator(fit.method, weights)
    known = np.outer(estimable, fit.method.converged)
    variance = np.where(known, found.variance * fit.data.variance_inflation, np.nan)
    return Estimates(np.where(known, found.value, np.nan), variance, found.df)


def coefficients_fault(study: Study, genes: int) -> str:
    """Why the table of coefficients is too large to be formed, if it is."""
    rows = len(study.strata) * len(study.matrix.column_terms) * genes
    return (
        f"It would have {rows:,} rows, over the limit of {MOST_ROWS:,}."
        if rows > MOST_ROWS
        else size_fault(study.matrix)
    )


def _unwritten_blocks(study: Study, genes: int) -> list[Any]:
    return [
        block
        for block in study.matrix.blocks
        if block.width >= FEWEST_UNASKED_COLUMNS
        and len(study.strata) * block.width * genes > MOST_UNASKED_ROWS
        and all(hypothesis.variables.isdisjoint(variables_of(block.term)) for hypothesis in study.hypotheses)
    ]


def written_columns(study: Study, genes: int) -> Ints | None:
    """The columns of the model matrix whose coefficients a folder holds; None if it holds no such table."""
    if coefficients_fault(study, genes):
        return None
    blocks, unwritten = study.matrix.blocks, _unwritten_blocks(study, genes)
    return np.flatnonzero(np.repeat([block not in unwritten for block in blocks], [block.width for block in blocks]))


def writing_notices(study: Study, genes: int) -> Iterator[str]:
    if fault := coefficients_fault(study, genes):
        yield f"No table of coefficients is written. {fault}"
    elif blocks := _unwritten_blocks(study, genes):
        yield (
            f"The written table of coefficients leaves out {listing(term_name(block.term) for block in blocks)}, which "
            "no contrast uses and which would take over a million rows. fit.coefficients has them, also after pb.load."
        )


def coefficient_table(fits: Sequence[StratumFit], columns: Ints) -> pl.DataFrame:
    matrix = fits[0].stratum.matrix
    names, raw = pl.Series(matrix.names).gather(columns), single_columns(matrix, columns)

    def rows(fit: StratumFit) -> pl.DataFrame:
        found = estimated(fit, raw, lambda method, weights: method.estimates(weights, None))
        gene, column = np.divmod(np.arange(found.value.size, dtype=np.uint32), len(names))
        table = {
            "gene": fit.tested_names.gather(gene),
            "coefficient": names.gather(column),
            "estimate": found.value.T.ravel(),
            "std_error": np.sqrt(found.variance).T.ravel(),
        }
        return keyed(fit.stratum, frame_of(table))

    return stacked(ordered_map(rows, fits, label="Estimating coefficients"))
