"""How much of each gene's variance does each term explain, and how do the covariates relate?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pbframe.data.sums import Sums
from pbframe.design.language.formula import parse_formula, term_name
from pbframe.design.model_matrix.basis import Basis
from pbframe.design.model_matrix.matrix import ModelMatrix, side_by_side
from pbframe.design.names import is_donor_id
from pbframe.design.random_effects import RandomEffects
from pbframe.design.strata import Stratum
from pbframe.design.study import split_strata
from pbframe.design.units import Units
from pbframe.design.variables import SampleTable, check_bare_columns
from pbframe.errors import PbframeError, listing
from pbframe.fitting.columns import STATUS_CODE, frame_of, statuses
from pbframe.fitting.gene_filter import filter_status
from pbframe.fitting.preparation import Depths
from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.variances.quadratic import information, log_counts, variance_components

OTHER_SHARES = ("counting_noise", "residual")
FEWEST_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class PlainStratum:
    """A stratum's counts, normalised without regard to any design."""

    stratum: Stratum
    status: np.ndarray  # of all genes
    counts: np.ndarray  # of those that pass the filter
    offset: Floats  # samples x those genes, or x 1

    @classmethod
    def each_of(cls, table: SampleTable, sums: Sums) -> Iterator["PlainStratum"]:
        matrix, everyone = ModelMatrix(parse_formula("~ 1"), table, ()), np.arange(table.frame.height)
        library_size = sums.counts.sum(axis=1).astype(float)
        table.refuse(library_size == 0, "There are no counts", "Filter those samples out.")
        for key, rows in split_strata(table):
            stratum = Stratum(matrix, key, rows, Units("profile", everyone, table.labels()), np.empty((matrix.size, 0)))
            status = filter_status(sums.counts[rows], library_size[rows], stratum, "auto")
            places = np.ix_(rows, np.flatnonzero(status == STATUS_CODE["ok"]))
            by_gene = None if sums.gene_offsets is None else sums.gene_offsets[places]
            offset = Depths.normalised("robust", stratum, sums.counts[places], library_size[rows], by_gene).offset[
                :, None
            ]
            yield cls(stratum, status, sums.counts[places], offset if by_gene is None else offset + by_gene)


def variance_model(formula: str, table: SampleTable) -> ModelMatrix:
    if not isinstance(formula, str):
        raise PbframeError(f'formula must be text, such as "~ condition + (1 | donor)", not {formula!r}.')
    parsed = parse_formula(formula)
    if not parsed.mentioned:
        raise PbframeError('The formula has no term to explain variance. Write it like "~ condition + (1 | donor)".')
    ids = list(filter(is_donor_id, parsed.variables))
    matrix = ModelMatrix(parsed, table, ids)
    check_bare_columns(parsed, matrix.values, np.arange(matrix.size), ids)
    return matrix


def shares(matrix: ModelMatrix, plain: PlainStratum) -> tuple[pl.DataFrame, str]:
    """A row for each gene and term; and why they are null, if they all are."""
    terms = dict(_term_columns(matrix, plain.stratum.rows))
    names, varying = [*terms, *OTHER_SHARES], {name: columns for name, columns in terms.items() if columns.size}
    out, tested = np.full((len(plain.status), len(names)), np.nan), np.flatnonzero(plain.status == STATUS_CODE["ok"])
    status, fault = plain.status, _fault(varying, plain)
    if fault:
        status = np.full_like(status, STATUS_CODE["not_estimable"])
    elif len(tested):
        size = np.exp(plain.offset)
        found = variance_components(list(varying.values()), *log_counts(plain.counts, size / size.mean(axis=0)))
        out[tested] = 0
        out[np.ix_(tested, np.array([names.index(name) for name in (*varying, *OTHER_SHARES)]))] = (
            found / found.sum(axis=0)
        ).T
    each_name = pl.Series(names).gather(np.tile(np.arange(len(names)), len(status)))
    return frame_of({"term": each_name, "share": out.ravel(), "status": statuses(np.repeat(status, len(names)))}), fault


def _term_columns(matrix: ModelMatrix, rows: Ints) -> Iterator[tuple[str, Floats]]:
    """Scaled so that a variance of one for their effects is a variance of one between samples."""
    encoded, size = {coder: values[rows] for coder, values in matrix.encoded.items()}, len(rows)
    for term in filter(None, matrix.formula.terms):
        own, below = (
            [block for block in matrix.blocks if wanted(set(block.term), set(term))]
            for wanted in (set.__eq__, set.__lt__)
        )
        lower = Basis.of(np.zeros(size, np.int64), side_by_side(below, encoded, size))
        columns = side_by_side(own, encoded, size)
        left = lower.residuals(columns / (np.linalg.norm(columns, axis=0) + 1e-300))
        basis = Basis.of(np.full(size, -1), left[:, np.linalg.norm(left, axis=0) > 1e-8]).design.dense
        yield term_name(term), basis * np.sqrt((size - 1) / max(basis.shape[1], 1))
    for random in matrix.formula.random_terms:
        effects = RandomEffects.of(random, matrix, rows)
        indicators = np.eye(effects.levels)[effects.codes][:, : effects.levels * (effects.levels > 1)]
        for name, values in zip(effects.names, effects.for_solver().values.T, strict=True):
            yield random.name if name == "Intercept" else f"{name} | {random.name}", indicators * values[:, None]


def _fault(terms: dict[str, Floats], plain: PlainStratum) -> str:
    samples, where = len(plain.counts), plain.stratum.where
    if samples < FEWEST_SAMPLES:
        return f"There are only {samples} samples{where}. Variance shares need {FEWEST_SAMPLES} or more."
    traces, _ = information(list(terms.values()), np.eye(samples) - 1 / samples)
    sizes = np.sqrt(np.diag(traces))
    values, vectors = np.linalg.eigh(traces / np.outer(sizes, sizes))
    if values[0] > 1e-9:
        return ""
    alike = [name for name, weight in zip([*terms, "the residual"], vectors[:, 0], strict=True) if abs(weight) > 1e-6]
    return (
        f"These group the samples alike{where}, so their shares cannot be told apart: {listing(alike)}. Remove a term."
    )
