"""Which samples are independent: the biological unit, and whether the model allows for its repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pbframe.design.language.formula import Formula, quoted
from pbframe.design.names import is_donor_id, is_donor_like, names_donors
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError, listing
from pbframe.io.missing import is_missing
from pbframe.numerics.arrays import Ints


@dataclass(frozen=True)
class Units:
    """A column that says which profiles come from the same biological replicate."""

    name: str
    codes: Ints  # for every profile
    labels: list[str]

    @classmethod
    def of(cls, table: SampleTable, name: str) -> "Units":
        labels, codes = np.unique(table.values([name])[name], return_inverse=True)
        return cls(name, codes, [str(label) for label in labels])


def _is_modelled(table: SampleTable, formula: Formula, name: str) -> bool:
    """Whether the formula has the column as a factor, or as the grouping of a random term."""
    if any(name in term.groups for term in formula.random_terms):
        return True
    factors = [
        factor for factor in formula.factors if factor.expression.is_column and name in factor.expression.columns
    ]
    labels = is_donor_id(name) or not table.frame[name].dtype.is_numeric()
    return any(labels or factor.categorical for factor in factors)


def repeating_donor_columns(table: SampleTable) -> list[str]:
    frame, strata = table.frame, list(table.stratum_keys)
    names = [name for name in frame.columns if name not in strata and _may_hold_donors(frame[name])]
    return [name for name in names if frame[[*strata, name]].drop_nulls(name).is_duplicated().any()]


def _may_hold_donors(column: pl.Series) -> bool:
    if not is_donor_like(column.name) or column.dtype == pl.Boolean or column.dtype.is_nested():
        return False
    return is_donor_id(column.name) or not column.dtype.is_float()


def choose_unit(table: SampleTable, formula: Formula, repeating: Sequence[str]) -> str:
    if modelled := [name for name in repeating if names_donors(name) and _is_modelled(table, formula, name)]:
        return modelled[0]
    keys = table.sample_keys
    donors = keys if len(keys) == 1 else [key for key in keys if is_donor_like(key)]
    if not donors:
        donors = [key for key in keys if any(term.groups == (key,) for term in formula.random_terms)]
    if len(donors) != 1:
        raise PbframeError(
            f"Samples are keyed by {listing(keys)}, and it is not clear which names the independent biological "
            "replicates. Give that column as `unit`."
        )
    return donors[0]


def suspected_units(table: SampleTable, name: str) -> Units:
    """A donor-like column that is not the unit. Each sample where it is missing counts as a donor of its own."""
    column = table.frame[name].cast(pl.String).to_list()
    texts = [f"(missing {row})" if is_missing(value) else value for row, value in enumerate(column)]
    labels, codes = np.unique(texts, return_inverse=True)
    return Units(name, codes, labels.tolist())


def unmodelled_repeats(units: Units, rows: Ints, where: str, guessed: bool) -> PbframeError:
    sizes = np.bincount(units.codes[rows])
    examples = listing((f"{units.labels[code]} has {sizes[code]}" for code in np.flatnonzero(sizes > 1)), 4)
    name = quoted(units.name)
    remedy = (
        f"To compare samples of one {units.name}, add {name} as a factor; to compare one {units.name} with another, "
        f"add (1 | {name}), or sum by it with sample={units.name!r}."
    )
    if guessed:
        remedy += " If the samples are independent, give the column that names them as `unit`."
    return PbframeError(
        f"Several samples share one {units.name}{where} ({examples}), and the formula does not allow for it, "
        f"so they would count as independent. {remedy}"
    )
