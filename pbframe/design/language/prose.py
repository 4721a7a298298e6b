"""A formula in words, for a methods paragraph."""

from collections.abc import Sequence

from pbframe.design.language.formula import Factor, Formula, RandomTerm, Term
from pbframe.errors import in_a_sentence

SHAPES = {
    "bs": "a B-spline of",
    "cr": "a natural spline of",
    "cc": "a cyclic spline of",
    "poly": "a polynomial in",
    "sqrt": "the square root of",
    **dict.fromkeys(("log", "log2", "log10", "log1p"), "the logarithm of"),
    **dict.fromkeys(("scale", "standardize"), "standardised"),
    "center": "centred",
}


def terms_in_words(formula: Formula, random_terms: Sequence[RandomTerm]) -> str:
    fixed = [_term(term) for term in formula.terms if term]
    effects = f"terms for {in_a_sentence(fixed)}" if len(fixed) > 1 else f"a term for {fixed[0]}" if fixed else ""
    return ", and ".join([effects or "an intercept", *map(_random_term, random_terms)])


def _factor(factor: Factor) -> str:
    columns = in_a_sentence(factor.expression.columns)
    if factor.expression.is_column:
        return columns
    return f"{SHAPES.get(factor.expression.function or '', 'a function of')} {columns}"


def _term(term: Term) -> str:
    return _factor(term[0]) if len(term) == 1 else f"the interaction of {' with '.join(map(_factor, term))}"


def _random_term(term: RandomTerm) -> str:
    effects = in_a_sentence(f"effect of {_term(one)}" if one else "intercept" for one in term.terms)
    level = term.groups[0] if len(term.groups) == 1 else f"combination of {in_a_sentence(term.groups)}"
    return f"a random {effects} for each {level}"
