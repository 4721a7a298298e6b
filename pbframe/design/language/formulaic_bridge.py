"""All that pbframe asks of formulaic: the algebra of terms, stateful transforms and factor codings.

formulaic evaluates the Python in a formula, even while parsing. So it only ever sees placeholder names and arrays.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pbframe.numerics.arrays import Floats

_SPLINE = ("df", "knots", "lower_bound", "upper_bound")
TRANSFORM_ARGUMENTS = {
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    "cc": (*_SPLINE, "constraints", "extrapolation"),
    "cr": (*_SPLINE, "constraints", "extrapolation"),
    "cs": (*_SPLINE, "constraints", "extrapolation"),
    "center": (),
    "poly": ("degree", "raw"),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
}
CODINGS = {"sum": "S.", "helmert": "H.", "diff": "D.", "poly": "", "custom": ""}  # and how they mark their columns
CODING_ARGUMENTS = {
    "treatment": ("base",),
    "helmert": ("reverse", "scale"),
    "diff": ("backward",),
    "poly": ("scores",),
    "custom": ("contrasts", "names"),
}


def expand_terms(placeholders: str) -> list[tuple[str, ...]] | None:
    """The terms of a formula of plain names, by degree, with `()` for the intercept. None if it does not parse."""
    if re.fullmatch(r"\w+( \+ \w+)*", placeholders) and not re.search(r"\b\d", placeholders):
        # A sum of names needs no algebra, and importing formulaic takes longer than fitting a small study.
        return [(), *((name,) for name in dict.fromkeys(placeholders.split(" + ")))]
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        terms: Any = Formula(placeholders)
        return [tuple(factor.expr for factor in term.factors if factor.expr != "1") for term in terms]
    except (FormulaicError, ValueError, TypeError, KeyError, AttributeError, IndexError):
        return None


def transform(
    name: str, values: Floats, arguments: Mapping[str, Any], state: dict[str, Any]
) -> tuple[Floats, list[str]]:
    """Columns and their names (none for a single column). An empty `state` is learnt, and a filled one applied."""
    from formulaic.transforms import TRANSFORMS

    function: Any = TRANSFORMS[name]
    result = function(values, **arguments, _state=state)
    plain = getattr(result, "__wrapped__", result)
    if isinstance(plain, dict):
        return np.column_stack(list(plain.values())), [str(key) for key in plain]
    matrix = np.asarray(plain, dtype=float)
    if matrix.ndim == 1:
        return matrix, []
    if not matrix.size:
        raise ValueError("it has no column")
    first = 0 if arguments.get("raw") else 1  # as formulaic numbers them
    return matrix, [str(first + column) for column in range(matrix.shape[1])]


def coding(name: str, levels: Sequence[str], arguments: Mapping[str, Any]) -> tuple[Floats, list[str]]:
    """A coding matrix with a row for each level, and its column names."""
    from formulaic.transforms import TRANSFORMS

    registry: Any = TRANSFORMS["contr"]
    table = getattr(registry, name)(**arguments).get_coding_matrix(list(levels), reduced_rank=True)
    return table.to_numpy(dtype=float), [f"{CODINGS[name]}{column}" for column in table.columns]
