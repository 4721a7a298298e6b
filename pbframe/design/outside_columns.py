"""What the metadata's other columns say of a contrast: some coincide with it, and some may hide repeated units."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pbframe.design.balance import Notice
from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.basis import Basis, codes_of, is_nested
from pbframe.design.model_matrix.projection import model_of
from pbframe.design.names import DONOR_WORDS, ID_WORDS, words
from pbframe.design.strata import Stratum
from pbframe.design.variables import as_array, missing_values
from pbframe.design.verdicts import Verdict
from pbframe.errors import listing
from pbframe.numerics.arrays import Flags, Ints
from pbframe.numerics.layout import level_sums

# A column named so, or with such levels, that matches the compared groups one to one is only another name for them.
ALIAS_WORDS = {
    "arm", "case", "class", "cond", "condition", "control", "diagnosis", "disease", "genotype", "group", "grp",
    "infection", "is", "label", "ontology", "phenotype", "state", "status", "stim", "treated", "treatment",
}  # fmt: skip
FEWEST_FOR_A_RANGE = 3  # samples in each group; fewer lie apart by chance
# Were a grouping's samples identical, the contrast's variance would be at least this many times the model's.
LEAST_DESIGN_EFFECT = 1.25


def _other_columns(stratum: Stratum) -> Iterator[tuple[str, np.ndarray]]:
    """The stratum's columns that vary, with None or NaN for what is missing."""
    table = stratum.matrix.table
    for column in table.frame[stratum.rows]:
        plain = not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration))
        if (
            plain
            and column.name not in ("n_cells", stratum.all_units.name)
            and column.n_unique() > 1 + column.has_nulls()
        ):
            yield column.name, as_array(column)


def _labels(values: np.ndarray) -> Ints | None:
    """Codes, unless the values are amounts. Each missing one is a level of its own."""
    missing = missing_values(values)
    if values.dtype.kind == "f" and (values[~missing] != np.round(values[~missing])).any():
        return None
    codes = np.empty(len(values), dtype=np.int64)
    codes[~missing] = np.unique(values[~missing], return_inverse=True)[1]
    codes[missing] = (~missing).sum() + np.arange(missing.sum())
    return codes_of(codes)


def coincidence_notices(stratum: Stratum, verdicts: Sequence[Verdict]) -> Iterator[Notice]:
    """One for each column outside the formula that tells a contrast's groups apart."""
    grouped = [verdict for verdict in verdicts if verdict.ok and len(verdict.groups) > 1]
    for name, values in _other_columns(stratum) if grouped else ():
        if name in (*stratum.matrix.formula.mentioned, *stratum.matrix.table.sample_keys):
            continue
        codes = _labels(values) if stratum.is_mixed else None
        if codes is not None and any(
            is_nested(codes, one.codes) and is_nested(one.codes, codes) for one in stratum.random_effects
        ):
            continue  # another name for a random term's levels
        known = ~missing_values(values)
        found = [(one, evidence) for one in grouped if (evidence := _coincidence(name, values, known, one))]
        if found:
            labels, evidence = [verdict.hypothesis.label for verdict, _ in found], found[0][1]
            message = (
                f"{name} is not in the formula, and coincides with {listing(labels, 3)}{stratum.where}: {evidence}. "
                "Any effect of its own cannot be told apart, and is counted in the result."
            )
            yield Notice("coinciding_column", message, stratum.key, labels[0] if len(labels) == 1 else None)


def _coincidence(name: str, values: np.ndarray, known: Flags, verdict: Verdict) -> str:
    """The evidence, or nothing."""
    if not all(known[group.samples].all() for group in verdict.groups):
        return ""
    levels = [sorted(set(values[group.samples].tolist())) for group in verdict.groups]
    count = sum(map(len, levels))
    if len(set().union(*levels)) < count:
        return ""
    pairs = list(zip(levels, verdict.groups, strict=True))
    if count == len(levels):
        if _is_alias(name, values, [own for (own,) in levels], verdict):
            return ""
    elif 2 * count > sum(group.units for group in verdict.groups):  # nearly a value for each unit: ids or amounts
        is_amount = values.dtype.kind in "iuf" and not ID_WORDS.union(DONOR_WORDS).intersection(words(name))
        apart = all(low[-1] < high[0] for low, high in pairwise(sorted(levels)))
        if not (is_amount and apart and (verdict.fewest_units or 0) >= FEWEST_FOR_A_RANGE):
            return ""
        return listing((f"{own[0]:g} to {own[-1]:g} for {group.name}" for own, group in pairs), 3)
    return "; ".join(f"{listing(own, 3)} for {group.name}" for own, group in pairs[:3])


def _is_alias(name: str, values: np.ndarray, levels: list[Any], verdict: Verdict) -> bool:
    own_words = set(words(name))
    if values.dtype == bool or own_words & ALIAS_WORDS.union(*map(words, verdict.hypothesis.variables)):
        return True

    def alike(one: str, other: str) -> bool:
        return one.startswith(other) or (len(other) > 2 and other in one)

    texts = [
        (str(own).casefold(), group.levels[0][1].casefold())
        for own, group in zip(levels, verdict.groups, strict=True)
        if group.levels
    ]
    return (
        all(alike(ours, theirs) or alike(theirs, ours) for ours, theirs in texts)
        and not {"batch", "lane", "run"} & own_words
    )


class SuspectGrouping(NamedTuple):
    """Samples that share a column's value, and that the model takes for independent evidence on a contrast."""

    column: str
    codes: Ints
    allowed_for: Ints | None  # a coarser grouping whose likeness would do no harm, or is modelled
    basis: Basis  # the fixed terms that its likeness is judged beside
    design_effect: float  # how many times larger the contrast's variance would be, were its samples identical
    is_nested: bool  # whether most samples are in levels that lie within one of the compared groups, as donors do


def suspect_groupings(stratum: Stratum, verdict: Verdict) -> Iterator[SuspectGrouping]:
    """Those that would make this contrast pseudoreplicated, should their samples turn out to be alike."""
    assert verdict.weights is not None
    weights = stratum.basis.design.sample_weights(verdict.weights)
    sides = np.sign(np.round(weights[:, 0] / np.abs(weights).max(), 8))
    if len(verdict.groups) > 1:
        sides[:] = -1
        for number, group in enumerate(verdict.groups):
            sides[group.samples] = number

    def design_effect(codes: Ints) -> float:
        return float(np.square(level_sums(codes, int(codes.max()) + 1, weights)).sum() / np.square(weights).sum())

    random = stratum.random_effects
    for name, values in _other_columns(stratum):
        codes = _labels(values)
        if codes is None or not 2 <= codes.max() < len(codes) - 1:  # under three levels, or none that repeats
            continue
        if any(effects.names != ["Intercept"] and is_nested(effects.codes, codes) for effects in random):
            continue
        basis, by_side = stratum.basis, codes_of(codes, sides)
        if _is_nested_term(stratum, verdict, name):
            others = frozenset(stratum.matrix.formula.variables) - {name}
            basis = model_of(stratum.matrix, stratum.rows, others)
        elif name in verdict.hypothesis.variables:
            continue
        nested = any(
            _is_mostly_nested(codes, stratum.matrix.values[one][stratum.rows]) for one in verdict.hypothesis.variables
        )
        # A level's samples on one side of the contrast may be alike as a level, or beyond what the level has in common.
        coarser = next((one.codes for one in random if is_nested(codes, one.codes)), None)
        for grouping, allowed_for in ((codes, coarser), (by_side, codes)):
            modelled = any(is_nested(effects.codes, grouping) for effects in random)
            if not modelled and (effect := design_effect(grouping)) > LEAST_DESIGN_EFFECT:
                yield SuspectGrouping(name, grouping, allowed_for, basis, effect, nested)


def _is_mostly_nested(codes: Ints, values: np.ndarray) -> bool:
    both = codes_of(codes, values)
    return bool(np.mean(np.bincount(both)[both] == np.bincount(codes)[codes]) >= 0.5)


def _is_nested_term(stratum: Stratum, verdict: Verdict, name: str) -> bool:
    """Whether the formula has the column only within another, as group:patient, and the contrast averages over it."""
    terms = [variables_of(term) for term in stratum.matrix.formula.terms if name in variables_of(term)]
    averaged = any(isinstance(pattern.get(name), tuple) for pattern in verdict.hypothesis.patterns)
    return averaged and (name,) not in terms
