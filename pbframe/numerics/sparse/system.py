"""A design with any number of level terms, and its penalised normal equations.

A random term's effects are normal with one covariance G in every level, which adds G⁻¹ to the equations. `precision`
holds these inverses: each random term's flattened in turn, by genes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, Ints, dot
from pbframe.numerics.layout import Combinations, LevelTerm, without_levels
from pbframe.numerics.linear import Coefficients
from pbframe.numerics.sparse import factorisation
from pbframe.numerics.sparse.elimination import plan_elimination
from pbframe.threads import concurrent_property

PINNED = 1e30  # a penalty that holds a coefficient where it is


class RandomPart(NamedTuple):
    """Where one random term is found."""

    term: LevelTerm
    columns: slice  # of the coefficients' `levels`, level by level
    precision_rows: slice

    def effects(self, by_level: Floats) -> Floats:
        """A view of its part, as levels x width x genes."""
        return by_level[self.columns].reshape(self.term.levels, self.term.width, -1)

    def matrix(self, precision: Floats) -> Floats:
        """width x width x genes."""
        return precision[self.precision_rows].reshape(self.term.width, self.term.width, -1)


class SparseDesign:
    """The coefficients' `levels` hold all the terms' columns in turn. Fixed terms come before random ones."""

    def __init__(self, terms: Sequence[LevelTerm], dense: Floats) -> None:
        self.terms, self.dense = list(terms), dense
        self.starts = np.cumsum([0, *(term.levels * term.width for term in terms)]).tolist()
        self.levels: int = self.starts[-1]
        self.random_parts: list[RandomPart] = []
        for term, (start, stop) in zip(terms, pairwise(self.starts), strict=True):
            if term.random:
                row = sum(part.term.width**2 for part in self.random_parts)
                self.random_parts.append(RandomPart(term, slice(start, stop), slice(row, row + term.width**2)))
        self.fixed_levels = self.random_parts[0].columns.start if self.random_parts else self.levels

        # Each sample's row, as columns and values. Where a term gives it no level, it repeats a column with a zero.
        by_term = [
            np.where(term.codes[:, None] < 0, -1, start + term.codes[:, None] * term.width + np.arange(term.width))
            for term, start in zip(terms, self.starts, strict=False)
        ]
        used = np.hstack(by_term)
        self.values = np.hstack([np.hstack([term.values for term in terms]) * (used >= 0), dense])
        used = np.where(used < 0, np.maximum(used.max(axis=1, keepdims=True), 0), used)
        self.row_columns = np.hstack([used, np.tile(self.levels + np.arange(dense.shape[1]), (len(dense), 1))])
        self.plan = plan_elimination(used, self.levels, dense.shape[1])
        self.row_turns = self.plan.turn[self.row_columns]
        one, other = np.tril_indices(self.values.shape[1])
        self.pair_places = np.ascontiguousarray(self.plan.places(self.row_turns[:, one], self.row_turns[:, other]))
        self.pair_products = np.ascontiguousarray(self.values[:, one] * self.values[:, other])
        self.pair_multiples = np.where(one == other, 1.0, 2.0)
        self.diagonal_places = self.plan.places(*[np.arange(len(self.plan.turn))] * 2)
        turns = [self.plan.turn[part.columns].reshape(part.term.levels, -1) for part in self.random_parts]
        self.block_places = [self.plan.places(turn[:, :, None], turn[:, None, :]) for turn in turns]

    @property
    def columns(self) -> int:
        """The number of fixed ones."""
        return self.fixed_levels + self.dense.shape[1]

    @property
    def sizes(self) -> Ints:
        """The samples in each level column."""
        sizes = (np.bincount(term.codes + 1, minlength=term.levels + 1)[1:].repeat(term.width) for term in self.terms)
        return np.concatenate(list(sizes))

    @property
    def is_fixed(self) -> Flags:
        """For the level columns, and then the dense ones."""
        columns = np.arange(len(self.plan.turn))
        return (columns < self.fixed_levels) | (columns >= self.levels)

    def indicators(self, levels: Ints) -> Floats:
        """samples x those fixed level columns."""
        return (self.values[:, :, None] * (self.row_columns[:, :, None] == levels)).sum(axis=1)

    def replacing(self, levels: Ints, dense: Floats) -> "SparseDesign":
        """Without those fixed level columns, and with other dense ones."""
        terms = [
            term if term.random else LevelTerm.indicators(*without_levels(term.codes, term.levels, levels - start))
            for term, start in zip(self.terms, self.starts, strict=False)
        ]
        return SparseDesign(terms, dense)

    def fitted(self, coefficients: Coefficients, samples: Ints | slice = slice(None)) -> Floats:
        return factorisation.gather_sum(np.concatenate(coefficients), self.row_columns[samples], self.values[samples])

    def transposed(self, by_sample: Floats) -> Floats:
        """Xᵀ times samples x genes values: the level columns, and then the dense ones."""
        out = np.zeros((len(self.plan.turn), by_sample.shape[1]))
        factorisation.scatter_add(out, self.row_columns, self.values, by_sample)
        return out

    def times_blocks(self, matrices: Floats, by_level: Floats) -> Floats:
        """Each random level's effects times its term's matrix, given in the layout of a precision. Zero if fixed."""
        out = np.zeros_like(by_level)
        for part in self.random_parts:
            np.einsum("abg,lbg->lag", part.matrix(matrices), part.effects(by_level), out=part.effects(out))
        return out


class SparseSystem:
    """XᵀWX plus the precisions, factorised. With `random_only`, the fixed coefficients are held where they are."""

    def __init__(self, design: SparseDesign, weights: Floats, precision: Floats, random_only: bool = False) -> None:
        self._design, self._plan = design, design.plan
        self._entries = np.zeros((design.plan.size, weights.shape[1]))
        factorisation.scatter_add(self._entries, design.pair_places, design.pair_products, weights)
        self._free = np.ones(len(design.plan.turn), dtype=bool)  # by turn
        if random_only:
            self._free[design.plan.turn[design.is_fixed]] = False
            self._entries[design.diagonal_places[~self._free]] = PINNED
        diagonal = self._entries[design.diagonal_places]
        for part, places in zip(design.random_parts, design.block_places, strict=True):
            for one, other in zip(*np.tril_indices(part.term.width), strict=True):
                self._entries[places[:, one, other]] += part.matrix(precision)[one, other]
        factorisation.factorise_entries(self._plan, self._entries, diagonal)

    def solve(self, scores: Floats, out: Coefficients) -> None:
        """out = the inverse times (Xᵀ scores + out)."""
        design, turn = self._design, self._plan.turn
        values = np.empty((len(turn), scores.shape[1]))
        values[turn[: design.levels]], values[turn[design.levels :]] = out
        factorisation.scatter_add(values, design.row_turns, design.values, scores)
        factorisation.forward(self._plan, self._entries, values)
        factorisation.backward(self._plan, self._entries, values)
        values.take(turn[: design.levels], axis=0, out=out.levels, mode="clip")
        values.take(turn[design.levels :], axis=0, out=out.dense, mode="clip")

    def variances(self, combinations: Combinations) -> Floats:
        turn, genes = self._plan.turn, self._entries.shape[1]
        out = np.empty((combinations.size, genes))
        for row in range(combinations.size):
            values = np.empty((len(turn), genes))
            values[turn] = combinations.written_out(row, self._design.levels)[:, None]
            factorisation.forward(self._plan, self._entries, values)
            out[row] = dot(values, values)
        return out

    @concurrent_property
    def _inverse(self) -> Floats:
        return factorisation.selected_inverse(self._plan, self._entries)

    def row_variances(self) -> Floats:
        design = self._design
        return factorisation.gather_sum(self._inverse, design.pair_places, design.pair_products * design.pair_multiples)

    def summed_blocks(self) -> list[Floats]:
        """For each random term, its levels' blocks of the inverse added up: width x width x genes."""
        return [self._inverse[places].sum(axis=0) for places in self._design.block_places]

    def log_determinant(self) -> Floats:
        return -2 * np.log(self._entries[self._design.diagonal_places[self._free]]).sum(axis=0)
