"""Find the columns of the model matrix that `coef` and `term` ask for."""

import re

import numpy as np

from pbframe.design.language.formula import Formula, Term, parse_formula, term_name, variables_of
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import MOST_DENSE_COLUMNS, ModelMatrix, TermBlock
from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.numerics.arrays import Floats


def column_weights(matrix: ModelMatrix, column: str | tuple[float, ...]) -> Floats:
    weights = _weights(matrix, column)
    for term in {matrix.column_terms[place] for place in np.flatnonzero(weights)}:
        for coder in map(matrix.coders.get, term):
            if isinstance(coder, Categorical) and coder.lacks_order:
                raise PbframeError(coder.order_fault())
    return weights


def _weights(matrix: ModelMatrix, column: str | tuple[float, ...]) -> Floats:
    names = matrix.names
    if not isinstance(column, str):
        if len(column) != len(names):
            raise PbframeError(
                f"coef has {counted(len(column), 'weight')} for {counted(len(names), 'column')}. "
                f"Give one for each of: {listing(names, 20)}."
            )
        return np.array(column)
    if column not in names:  # I(day) is the column day, as the check asked for it to be written
        column = next((name for name in names if re.sub(r"\bI\(\s*`?([^()`]*?)`?\s*\)", r"\1", name) == column), column)
    if names.count(column) > 1:
        raise PbframeError(f"Several columns of the model matrix are named {column!r}. Give coef a list of weights.")
    if column not in names:
        raise unknown("column", column, names, "the model matrix")
    return np.array([float(name == column) for name in names])


def find_term(formula: Formula, name: str) -> Term:
    """By its own name, by its factors in any order, or by its variables alone where only one term has them."""
    terms = [term for term in formula.terms if term]
    if exact := [term for term in terms if term_name(term) == name]:
        return exact[0]
    asked = [term for term in parse_formula(name).terms if term]
    if len(asked) == 1:
        found = [term for term in terms if _spellings(term) == _spellings(asked[0])]
        # Only bare names stand for any call on them: log(age) does not mean age.
        if not found and all(factor.name == factor.expression.columns[0] for factor in asked[0]):
            found = [term for term in terms if set(variables_of(term)) == set(variables_of(asked[0]))]
        if len(found) == 1:
            return found[0]
    raise unknown("term", name, map(term_name, terms), "the formula")


def term_weights(matrix: ModelMatrix, term: Term) -> Floats:
    """A row for each column of the term."""
    name = term_name(term)
    if higher := [term_name(other) for other in matrix.formula.terms if _is_part_of(term, other)]:
        raise PbframeError(
            f"{name} is part of {listing(higher)}, so its own test would depend on the coding. "
            "Test the interaction, or compare levels with versus at fixed values of the other variable."
        )
    if any(block.term == term and _holds_intercept(block) for block in matrix.blocks):
        raise PbframeError(
            f"Without an intercept, the columns of {name} are group means, so term would test that they are zero, "
            "not that they differ. Keep the intercept, or list the comparisons with versus."
        )
    places = [place for place, owner in enumerate(matrix.column_terms) if owner == term]
    if not places:
        raise PbframeError(f"{name} has no column to test, since a factor in it has one level. Ask another contrast.")
    if len(places) > MOST_DENSE_COLUMNS:
        raise PbframeError(
            f"{name} has {len(places):,} columns, over the limit of {MOST_DENSE_COLUMNS:,} for a joint test. "
            "Compare its levels one by one with versus."
        )
    weights = np.zeros((len(places), len(matrix.column_terms)))
    weights[np.arange(len(places)), places] = 1
    return weights


def _spellings(term: Term) -> set[str]:
    return {"".join(factor.name.split()) for factor in term}


def _is_part_of(term: Term, other: Term) -> bool:
    return set(term) < set(other) or set(variables_of(term)) < set(variables_of(other))


def _holds_intercept(block: TermBlock) -> bool:
    return all(isinstance(coder, Categorical) and not reduced for coder, reduced in block.parts)
