"""Which samples are independent: the biological unit, and whether the model allows for its repeats."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pbframe.design.basis import Basis
from pbframe.design.formula import Formula, quoted
from pbframe.design.variables import SampleTable, words
from pbframe.errors import PbframeError, listing
from pbframe.numerics.arrays import Ints

DONOR_WORDS = {"donor", "patient", "subject", "individual", "participant", "animal", "mouse"}
# donor_age describes a donor; it does not name one.
TRAIT_WORDS = {"age", "sex", "gender", "status", "group", "type", "strain", "genotype", "condition", "diagnosis", "bmi"}


@dataclass(frozen=True)
class Units:
    name: str
    codes: Ints  # for every profile
    labels: list[str]

    @classmethod
    def of(cls, table: SampleTable, name: str) -> "Units":
        labels, codes = np.unique(table.values([name])[name], return_inverse=True)
        return cls(name, codes, [str(label) for label in labels])


def is_donor_like(name: str) -> bool:
    found = words(name)
    return bool(DONOR_WORDS.intersection(found)) and found[-1] not in TRAIT_WORDS


def choose_unit(table: SampleTable, formula: Formula, given: str | None) -> str:
    if given is not None:
        return given
    modelled = [name for name in _repeating_donor_columns(table) if name in formula.variables]
    if formula.group or modelled:
        return formula.group or modelled[0]
    keys = table.sample_keys
    donors = keys if len(keys) == 1 else [key for key in keys if is_donor_like(key)]
    if len(donors) != 1:
        raise PbframeError(
            f"Samples are keyed by {listing(keys)}, and it is not clear which names the independent biological "
            "replicates. Give that column as `unit`."
        )
    return donors[0]


def _repeating_donor_columns(table: SampleTable) -> list[str]:
    frame, strata = table.frame, list(table.stratum_keys)
    names = [name for name in frame.columns if is_donor_like(name) and name not in strata]
    names = [name for name in names if not frame[name].dtype.is_float() and frame[name].dtype != pl.Boolean]
    return [name for name in names if frame[[*strata, name]].drop_nulls(name).is_duplicated().any()]


def suspected_units(table: SampleTable, unit: str) -> list[Units]:
    """Other donor-like columns that repeat. Each sample where one is missing counts as a donor of its own."""
    suspects = []
    for name in _repeating_donor_columns(table):
        if name != unit:
            column = table.frame[name].cast(pl.String).to_list()
            texts = [f"(missing {row})" if value is None else value for row, value in enumerate(column)]
            labels, codes = np.unique(texts, return_inverse=True)
            suspects.append(Units(name, codes, labels.tolist()))
    return suspects


def has_fixed_term(basis: Basis, codes: Ints) -> bool:
    """Whether the model gives each unit its own mean. If it fits one irregular set of means, it fits them all."""
    means = np.random.default_rng(0).normal(size=(codes.max() + 1, 1))
    return bool(np.abs(basis.residuals(means[codes])).max() < 1e-7)


def unmodelled_repeats(units: Units, rows: Ints, where: str, guessed: bool) -> PbframeError:
    sizes = np.bincount(units.codes[rows])
    examples = listing((f"{units.labels[code]} has {sizes[code]}" for code in np.flatnonzero(sizes > 1)), 4)
    name = quoted(units.name)
    return PbframeError(
        f"A {units.name} has several samples{where} ({examples}), and the formula has no term for it, so they would "
        f"count as independent. Add {name} as a term to compare within each, add (1 | {name}) to compare between "
        f"them, or sum by it with sample={units.name!r}."
        + " If the samples are independent, give the column that names them as `unit`."
        * guessed
    )
