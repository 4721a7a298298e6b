"""Normalised expression for plots and other tools, with or without the terms that are a nuisance."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.sums import Sums
from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.basis import Basis, is_nested
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import TermBlock, side_by_side
from pbframe.design.model_matrix.term_columns import find_term
from pbframe.design.study import Study
from pbframe.design.verdicts import judge_all
from pbframe.errors import PbframeError
from pbframe.fitting.columns import beside, frame_of, plain
from pbframe.fitting.lazy_tables import lazy_table
from pbframe.fitting.preparation import ABUNDANCE_PRIOR
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.arrays import Floats, Ints, dot
from pbframe.numerics.layout import level_sums

HIDDEN = "hidden"  # stands for the hidden factors in a list of terms
_VALUES_AT_ONCE = 2**21


class Expresser:
    """Gives the log2 counts per million of any stratum and genes."""

    def __init__(self, study: Study, sums: Sums, adjust: Any) -> None:
        self._study, self._sums, self._is_automatic = study, sums, adjust is True
        formula = study.settings.model
        if isinstance(adjust, bool):
            used = frozenset().union(*(hypothesis.variables for hypothesis in study.hypotheses))
            self._terms = [term for term in formula.terms if adjust and term and used.isdisjoint(variables_of(term))]
            self._groups = {term.name for term in formula.random_terms if adjust and used.isdisjoint(term.groups)}
            self._removes_hidden = adjust
            return
        names = [adjust] if isinstance(adjust, str) else adjust
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise PbframeError(f'adjust takes True, False or terms of the formula, such as ["batch"], not {adjust!r}.')
        self._groups = {term.name for term in formula.random_terms if term.name in names}
        self._removes_hidden = bool(study.settings.hidden) and HIDDEN in names
        others = [name for name in names if name not in self._groups and not (self._removes_hidden and name == HIDDEN)]
        self._terms = [find_term(formula, name) for name in others]

    def log2_cpm(self, fit: StratumFit, genes: Ints) -> Floats:
        """samples x genes. The prior count is in proportion to a sample's size, so that zeros agree."""
        places, depths = np.ix_(fit.stratum.rows, genes), fit.depths
        size = np.exp(depths.offset - depths.offset.mean() + np.log(np.maximum(depths.library_size, 1)).mean())[:, None]
        if self._sums.gene_offsets is not None:
            size = size * np.exp(self._sums.gene_offsets[places] - self._sums.gene_offsets[places].mean(axis=0))
        prior = ABUNDANCE_PRIOR * size / size.mean(axis=0)
        values = np.log2(1e6 * (self._sums.counts[places] + prior) / (size + 2 * prior))
        values -= self._random_effects(fit, values)
        return values - self._fixed_effects(fit, values)

    def fraction_detected(self, rows: Ints, genes: Ints) -> Floats | None:
        if self._sums.detected is None:
            return None
        return np.minimum(
            self._sums.detected[np.ix_(rows, genes)] / self._study.table.frame["n_cells"].to_numpy()[rows, None], 1
        )

    def _fixed_effects(self, fit: StratumFit, values: Floats) -> Floats | float:
        """By least squares in the whole model. What the kept terms could explain as well is left to them."""
        stratum, matrix = fit.stratum, fit.stratum.matrix
        removed, kept = (
            [block for block in matrix.blocks if (block.term in self._terms) is kind] for kind in (True, False)
        )
        encoded = {coder: codes[stratum.rows] for coder, codes in matrix.encoded.items()}
        hidden, size = stratum.extra_columns[stratum.rows], len(stratum.rows)
        columns = [_centred(block, side_by_side([block], encoded, size)) for block in removed]
        nuisance = np.hstack([*columns, hidden[:, : hidden.shape[1] * self._removes_hidden]])
        if not nuisance.size:
            return 0.0
        keeps_absorbed = all(block in kept for block in matrix.absorbed_blocks)
        dense = [block for block in kept if not (keeps_absorbed and block in matrix.absorbed_blocks)]
        codes = np.maximum(matrix.absorbed_codes[stratum.rows], 0) * keeps_absorbed
        rest = Basis.of(
            codes, np.hstack([side_by_side(dense, encoded, size), hidden[:, hidden.shape[1] * self._removes_hidden :]])
        )
        nuisance /= np.linalg.norm(nuisance, axis=0) + 1e-300
        left, singular, right = np.linalg.svd(rest.residuals(nuisance), full_matrices=False)
        free = singular > 1e-8
        if len(singular) < nuisance.shape[1] or not free.all():  # nested in a kept term, whose differences must stay
            nuisance = _without_nested(nuisance, right[free])
        return (nuisance @ (right[free].T / singular[free])) @ (left[:, free].T @ values)

    def _random_effects(self, fit: StratumFit, values: Floats) -> Floats | float:
        """Each level's mean residual, shrunk by its reliability. A unit's own level stays where units are compared."""
        stratum, total = fit.stratum, 0.0
        verdicts = judge_all(stratum, self._study.hypotheses)
        stays = self._is_automatic and any(verdict.ok and verdict.between_units for verdict in verdicts)
        for effects in sorted(stratum.random_effects, key=lambda effects: effects.levels):
            if effects.term.name in self._groups and not (stays and is_nested(effects.codes, stratum.units)):
                residuals, sizes = stratum.basis.residuals(values - total), np.bincount(effects.codes)[:, None]
                means = level_sums(effects.codes, effects.levels, residuals) / sizes
                within = residuals - means[effects.codes]
                noise = dot(within, within) / (len(within) - effects.levels) / sizes
                variance = np.maximum((np.square(means) - noise).mean(axis=0), 0)
                total = total + (means * variance / (variance + noise + 1e-300))[effects.codes]
        return total


def _centred(block: TermBlock, columns: Floats) -> Floats:
    """A factor's effects sum to zero over its levels, as in limma's removeBatchEffect, and a number's over samples."""
    is_factor = all(isinstance(coder, Categorical) for coder, _ in block.parts)
    return columns - (np.unique(columns, axis=0) if is_factor and columns.size else columns).mean(axis=0)


def _without_nested(nuisance: Floats, estimable: Floats) -> Floats:
    """Less the part of the columns that the kept terms span too."""
    shared = nuisance - nuisance @ estimable.T @ estimable
    return Basis.of(np.zeros(len(shared), np.int64), shared[:, np.abs(shared).max(axis=0) > 1e-8]).residuals(nuisance)


def lazy_expression(expresser: Expresser, fits: Sequence[StratumFit], genes: pl.DataFrame) -> pl.LazyFrame:
    """`genes` holds `gene` and any symbol."""
    table = fits[0].stratum.matrix.table
    keys = plain(table.frame[[*table.stratum_keys, *table.sample_keys]])

    def block(fit: StratumFit, places: Ints) -> pl.DataFrame:
        rows, fractions = fit.stratum.rows, expresser.fraction_detected(fit.stratum.rows, places)
        numbers = {
            "log2_cpm": expresser.log2_cpm(fit, places),
            **({} if fractions is None else {"fraction_detected": fractions}),
        }
        each_row = np.repeat(rows, len(places))
        values = frame_of({**{name: matrix.ravel() for name, matrix in numbers.items()}, "row": each_row})
        own = beside(genes[np.tile(places, len(rows))], values, keys[each_row])
        return own[[*own.columns[-keys.width :], *own.columns[: -keys.width]]]

    def blocks(fit: StratumFit, wanted: np.ndarray, _: list[str]) -> Iterator[pl.DataFrame]:
        places = np.flatnonzero(wanted)
        return (
            block(fit, some)
            for some in np.array_split(places, 1 + len(places) * len(fit.stratum.rows) // _VALUES_AT_ONCE)
        )

    return lazy_table(fits, genes, block(fits[0], np.arange(1)).schema, blocks)
