"""The model matrix of all profiles, held as one factor's codes plus dense columns.

The absorbed factor is the categorical term with the most levels; an interaction has a level for each combination.
With the terms below it, it gives each level a free mean, so those columns are only built when a user asks for them or
for their coefficients.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np

from pbframe.design.language.expressions import Values
from pbframe.design.language.formula import Factor, Formula, RandomTerm, Term, term_name
from pbframe.design.model_matrix.coding import Categorical, Coder, learn
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError
from pbframe.numerics.arrays import Floats, Ints

MOST_COLUMNS = 200_000
MOST_DENSE_COLUMNS = 2_000
MOST_RANDOM_COLUMNS = 6  # of one term; their covariance has 21 entries

Encoded = dict[Coder, np.ndarray]


@dataclass(frozen=True)
class TermBlock:
    """Adjacent columns of one term: the products of its factors' columns, the first factor varying fastest."""

    term: Term
    parts: tuple[tuple[Coder, bool], ...]  # each factor, and whether it drops a reference level

    @property
    def width(self) -> int:
        return prod(coder.width(reduced) for coder, reduced in self.parts)

    def names(self, treatment_mark: str = "T.") -> list[str]:
        """formulaic marks a level that is compared with a reference level: batch[T.b2]."""
        choices = product(*(coder.names(reduced, treatment_mark) for coder, reduced in reversed(self.parts)))
        return [":".join(reversed(choice)) or "Intercept" for choice in choices]

    def columns(self, encoded: Encoded, rows: int) -> Floats:
        matrix = np.ones((rows, 1))
        for coder, reduced in self.parts:
            matrix = (coder.columns(encoded[coder], reduced)[:, :, None] * matrix[:, None, :]).reshape(rows, -1)
        return matrix


class ModelMatrix:
    """The columns that a formula gives the sample table, with levels and transforms learnt from all strata."""

    def __init__(self, formula: Formula, table: SampleTable, ids: Sequence[str]) -> None:
        """`ids` are the columns that name units, which are factors whatever their type."""
        self.formula, self.table, self.size = formula, table, table.frame.height
        self.values = table.values(formula.mentioned)

        def learnt(factors: Iterable[Factor]) -> dict[Factor, Coder]:
            is_id = {factor: factor.expression.is_column and factor.expression.columns[0] in ids for factor in factors}
            return {factor: learn(factor, table, self.values, is_id[factor]) for factor in is_id}

        self.coders = learnt(formula.factors)
        self.blocks = list(_full_rank_blocks(formula.terms, self.coders))
        self._random_blocks = {
            term: list(_full_rank_blocks(term.terms, learnt(sum(term.terms, ())))) for term in formula.random_terms
        }
        for term, blocks in self._random_blocks.items():
            if (width := sum(block.width for block in blocks)) > MOST_RANDOM_COLUMNS:
                raise PbframeError(
                    f"{term} gives each {term.name} {width:,} effects, over the limit of {MOST_RANDOM_COLUMNS}. "
                    f"For a factor with many levels, write (1 | {term.name}) + (1 | {term.name}:factor)."
                )
        self.absorbed = _largest_saturated(self.blocks)
        self.dense_blocks = [block for block in self.blocks if not self._is_absorbed(block)]
        _check_size(self.blocks, MOST_COLUMNS, "columns")
        _check_size(self.dense_blocks, MOST_DENSE_COLUMNS, "columns beside its largest factor")
        self.encoded = self.encode(self.values)
        self.absorbed_codes, self.dense = self.rows(self.encoded, self.size)

    def with_values(self, values: Values) -> "ModelMatrix":
        """The same columns, levels and transforms for other values of the variables."""
        other = copy(self)
        other.values, other.encoded = dict(values), self.encode(values)
        other.absorbed_codes, other.dense = self.rows(other.encoded, self.size)
        return other

    def random_columns(self, term: RandomTerm, rows: Ints) -> tuple[Floats, list[str]]:
        """The columns that each of the term's levels has for itself, in these rows, and their names."""
        blocks = self._random_blocks[term]
        encoded = {coder: coder.encode(self.values)[rows] for block in blocks for coder, _ in block.parts}
        return side_by_side(blocks, encoded, len(rows)), [name for block in blocks for name in block.names("")]

    def _is_absorbed(self, block: TermBlock) -> bool:
        return self.absorbed is not None and all(coder in self.absorbed for coder, _ in block.parts)

    def encode(self, values: Values) -> Encoded:
        return {coder: coder.encode(values) for coder in self.coders.values()}

    def rows(self, encoded: Encoded, count: int) -> tuple[Ints, Floats]:
        """Each row's level of the absorbed factor (-1 if there is none), and its dense columns."""
        codes = np.full(count, -1 if self.absorbed is None else 0)
        for coder in self.absorbed or ():
            codes = codes * len(coder.levels) + encoded[coder]
        return codes, side_by_side(self.dense_blocks, encoded, count)

    @cached_property
    def names(self) -> list[str]:
        return [name for block in self.blocks for name in block.names()]

    @cached_property
    def column_terms(self) -> list[Term]:
        return [block.term for block in self.blocks for _ in range(block.width)]

    @cached_property
    def dense_terms(self) -> list[Term]:
        return [block.term for block in self.dense_blocks for _ in range(block.width)]

    def factor_codes(self, codes: Ints) -> dict[Any, Ints]:
        """Each absorbed factor's level at these codes of their combination."""
        shape = [len(coder.levels) for coder in self.absorbed or ()]
        return dict(zip(self.absorbed or (), np.unravel_index(codes, shape) if shape else (), strict=True))

    @cached_property
    def absorbed_blocks(self) -> list[TermBlock]:
        return [block for block in self.blocks if self._is_absorbed(block)]


def side_by_side(blocks: Iterable[TermBlock], encoded: Encoded, rows: int) -> Floats:
    return np.hstack([np.empty((rows, 0)), *(block.columns(encoded, rows) for block in blocks)])


def _check_size(blocks: list[TermBlock], most: int, what: str) -> None:
    if (total := sum(block.width for block in blocks)) > most:
        widest = term_name(max(blocks, key=lambda block: block.width).term)
        raise PbframeError(
            f"The formula expands to {total:,} {what}, over the limit of {most:,}. Most come from {widest}. "
            "Remove an interaction, or check that a number was not read as text."
        )


def _full_rank_blocks(terms: Sequence[Term], coders: dict[Factor, Coder]) -> Iterable[TermBlock]:
    """Give each term the columns that span its levels, less what earlier terms already span."""
    spanned: set[frozenset[Coder]] = set()
    for term in terms:
        members = [coders[factor] for factor in term]
        factors = [coder for coder in members if isinstance(coder, Categorical)]
        numbers = frozenset(members) - frozenset(factors)
        subsets = (numbers.union(chosen) for size in range(len(factors) + 1) for chosen in combinations(factors, size))
        pieces: list[dict[Coder, bool]] = []
        for subset in subsets:
            if subset not in spanned:
                spanned.add(subset)
                _merge({coder: coder in factors for coder in members if coder in subset}, pieces)
        yield from (TermBlock(term, tuple(piece.items())) for piece in pieces)


def _merge(piece: dict[Coder, bool], pieces: list[dict[Coder, bool]]) -> None:
    """A piece, and that piece times a reduced factor, together make the piece times the whole factor."""
    for other in pieces:
        extra = [coder for coder in piece if coder not in other]
        if len(extra) == 1 and piece[extra[0]] and other.items() <= piece.items():
            pieces.remove(other)
            return _merge({**piece, extra[0]: False}, pieces)
    return pieces.append(piece)


def _largest_saturated(blocks: list[TermBlock]) -> tuple[Categorical, ...] | None:
    """The factors of the term with the most levels, among those whose columns give each level a free mean."""
    candidates = []
    for block in blocks:
        factors = tuple(coder for coder, _ in block.parts if isinstance(coder, Categorical))
        levels = prod(len(coder.levels) for coder in factors)
        if levels == sum(other.width for other in blocks if all(coder in factors for coder, _ in other.parts)):
            candidates.append((levels, factors))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, None))[1]
