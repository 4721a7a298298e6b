"""Take a model's variables from the sample table, refusing what would be misread."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pbframe.design.language.formula import Formula, quoted
from pbframe.design.names import TRAIT_WORDS, words
from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.io.missing import MISSING, is_missing
from pbframe.io.near_twins import refuse_near_twins
from pbframe.io.tables.numbers import looks_numeric

FEW_VALUES = range(3, 13)


@dataclass(frozen=True)
class SampleTable:
    """The metadata of all profiles, with what is known of the columns and levels that are not in it."""

    frame: pl.DataFrame
    sample_keys: tuple[str, ...]
    stratum_keys: tuple[str, ...] = ()
    varying: Mapping[str, list[str]] = field(default_factory=dict)
    lost: pl.DataFrame = field(default_factory=pl.DataFrame)  # profiles that had too few cells
    row_noun: str = "sample"

    def labels(self, rows: np.ndarray | None = None, with_stratum: bool = False) -> list[str]:
        keys = self.frame[list(self.sample_keys + (self.stratum_keys if with_stratum else ()))]
        return [" / ".join(map(str, row)) for row in (keys if rows is None else keys[rows]).iter_rows()]

    def refuse(self, faulty: np.ndarray, fault: str, remedy: str) -> None:
        """Raise if any profile is faulty, naming them."""
        if faulty.any():
            names = self.labels(np.flatnonzero(faulty), with_stratum=True)
            raise PbframeError(
                f"{fault} in {counted(len(names), self.row_noun)}{':' if self.row_noun == 'sample' else ' of'} "
                f"{listing(dict.fromkeys(names))}. {remedy}"
            )

    def column(self, name: str) -> pl.Series:
        if name in self.varying:
            raise PbframeError(
                f"{name} varies between the cells of one sample, as in {listing(self.varying[name])}. "
                "Add it to `sample`, or summarise it with `agg`."
            )
        if name not in self.frame.columns:
            raise unknown("column", name, [*self.frame.columns, *self.varying], "the sample table")
        return self.frame[name]

    def values(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Complete, finite columns: numbers and Booleans as they are, and anything else as text."""
        return {name: self._complete(self.column(name)) for name in names}

    def _complete(self, column: pl.Series) -> np.ndarray:
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            raise PbframeError(
                f"{column.name} is of type {column.dtype}. Convert it to numbers or text with with_columns."
            )
        values = as_array(column)
        missing = missing_values(values)
        self.refuse(
            missing, f"{column.name} is missing or not finite", f"Fill it in, or filter those {self.row_noun}s out."
        )
        if values.dtype == object:
            refuse_near_twins(column.name, set(values))
        return values

    def levels(self, name: str) -> list[Any]:
        """The values that occur, in their declared order or else sorted. Numerals sort as numbers: 1, 2, 10."""
        levels = self.frame[name].drop_nulls().unique().sort()
        if levels.dtype == pl.String and not (numbers := levels.cast(pl.Float64, strict=False)).has_nulls():
            levels = levels.to_frame().sort(numbers, maintain_order=True).to_series()
        return as_array(levels).tolist()

    def has_order(self, name: str) -> bool:
        """Whether `levels` gives a real order: a declared one, or that of rising numbers, as in day1, day2."""
        if self.frame[name].dtype != pl.String:
            return True
        levels, number = pl.Series(self.levels(name)), r"(^-)?\d+(\.\d+)?"
        numbers = levels.str.extract(f"({number})").cast(pl.Float64, strict=False)
        alike = not numbers.has_nulls() and levels.str.replace(number, "").n_unique() == 1
        return (alike and numbers.is_sorted()) or not levels.cast(pl.Float64, strict=False).has_nulls()

    def lost_levels(self, name: str) -> list[Any]:
        """The values that occur only in profiles with too few cells."""
        if name not in self.lost.columns:
            return []
        kept = set(self.levels(name))
        return [level for level in as_array(self.lost[name].drop_nulls().unique().sort()).tolist() if level not in kept]


def as_array(column: pl.Series) -> np.ndarray:
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return (column.cast(pl.Int64) if column.dtype == pl.Int128 else column).to_numpy()
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy()
    return np.array(column.cast(pl.String).to_list(), dtype=object)


def missing_values(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        missing = set(filter(is_missing, set(values)))
        return np.array([value in missing for value in values], dtype=bool)
    return ~np.isfinite(values)


def check_bare_columns(
    formula: Formula, values: Mapping[str, np.ndarray], units: np.ndarray, ids: Sequence[str]
) -> list[str]:
    """Refuse a bare column that could be a number or a factor. Returns notices on those that probably are numbers."""
    notices = []
    for factor in formula.factors:
        name = factor.expression.columns[0]
        if factor.categorical or not factor.expression.is_column or name in ids:
            continue
        column, either = values[name], f"Write C({quoted(name)}) for a factor"
        if column.dtype == object:
            _refuse_words_among_numbers(name, sorted(set(column)), either)
        if column.dtype.kind not in "iuf" or (column != np.round(column)).any():
            continue
        distinct, places = np.unique(column, return_inverse=True)
        if "age" in words(name) and distinct[-1] > FEW_VALUES[-1]:
            continue
        few = column.dtype.kind != "f" and len(distinct) in FEW_VALUES
        units_by_value = np.bincount(np.unique(np.column_stack([places, units]), axis=0)[:, 0])
        # Ids recur about equally often each, while amounts heap up around a typical one.
        usual = np.median(units_by_value)
        like_ids = len(distinct) > FEW_VALUES[-1] and usual >= 2 and units_by_value.max() <= usual + 1
        like_ids = like_ids and TRAIT_WORDS.isdisjoint(words(name))
        if like_ids or (few and units_by_value.min() > 1):
            raise PbframeError(
                f"{name} holds the whole numbers {listing(distinct, 12)}, which could be labels or amounts. "
                f"{either}, or I({quoted(name)}) for a slope."
            )
        if few and 2 * len(distinct) <= len(column) and (np.diff(distinct) == 1).all():
            notices.append(f"{name} ({listing(distinct, 12)}) is fitted as a slope. {either}.")
    return notices


def _refuse_words_among_numbers(name: str, levels: list[str], either: str) -> None:
    others = [level for level in levels if not looks_numeric(level) or level in MISSING]
    if others and len(levels) - len(others) > max(2, 2 * len(others)):
        raise PbframeError(
            f"{name} holds numbers, but also {listing(map(repr, others))}. "
            f"{either}, or correct those values so that it is a number."
        )
