"""Guess a first analysis from the names and levels of the metadata's columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pbframe.design.language.contrasts import versus
from pbframe.design.language.formula import quoted
from pbframe.design.names import ID_WORDS, is_donor_like, names_donors, words

MOST_CONDITIONS = 3
FEW_LEVELS = 12

# Each list is in order of preference.
_SAMPLES = ["sample", "specimen", "library", "ident", "replicate", "source"]
_CELL_TYPES = ["celltype", "cell type", "cell class", "subclass", "annotation", "cluster", "clusters", "leiden"]
_CONDITIONS = [
    *("condition", "treatment", "stim", "stimulation", "diagnosis", "disease", "genotype", "perturbation"),
    *("infection", "infected", "virus", "vaccine", "drug", "treated", "exposure", "diet", "severity", "response"),
    *("target", "group", "strain", "status", "timepoint"),
]
_COVARIATES = [
    *("sex", "gender", "ethnicity", "ancestry", "race", "age", "stage", "batch", "lane", "pool", "run", "site"),
    *("assay", "chemistry", "suspension", "organism", "strandedness", "primary"),
]
_ONTOLOGY_ID = r"^[A-Za-z]+:\d{5,}$"
_CONTROL = re.compile(
    r"(?i)(^|[^a-z])(control|ctrl|ctl|untreated|unstim\w*|vehicle|dmso|mock|healthy|normal|wt|wild.?type|baseline"
    r"|non.?targeting|ntc|false|uninfected|naive|sham|placebo|pbs|negative|no|none)($|[^a-z])"
)


@dataclass(frozen=True)
class Guess:
    """A starting formula and contrast, from the metadata alone."""

    sample: list[str]
    by: list[str]
    formula: str
    contrast: str
    unit: str | None = None


def guesses(table: pl.DataFrame, sample: list[str], by: list[str], of_cells: bool) -> Iterator[Guess]:
    """The likeliest first. `sample` and `by` are the keys that the data already has, if any."""
    table = table.drop(column.name for column in table if column.name not in (*sample, *by) and _is_code(column))
    varied = [column.name for column in table if not column.dtype.is_nested() and column.n_unique() > 1]
    labels = [name for name in varied if not table[name].dtype.is_float()]
    donor = next(filter(is_donor_like, labels), None)
    cell_types = _named_like([column.name for column in table if not column.dtype.is_float()], _CELL_TYPES)
    by = by or [name for name in cell_types if name not in sample[:1]][:1]
    replicate = donor or next(iter(_named_like(labels, _SAMPLES) if of_cells else sample), None)
    if replicate is None:
        return
    ids = {name for name in labels if _names_samples(table[name], of_cells)}
    candidates = [name for name in labels if name not in (replicate, *by, *ids)]
    for condition in _conditions(table, candidates, replicate, of_cells):
        keys = [name for name in sample if name not in by] or [replicate]
        crossed = table[[replicate, condition]].unique()[replicate].unique_counts() > 1
        if of_cells and crossed.any():
            keys.append(condition)
        term, contrast = _term(table[condition]), _contrast(table[condition])
        repeats = table[list(dict.fromkeys([*keys, *by, replicate]))].unique()[[replicate, *by]].is_duplicated().any()
        # A fixed term would use only the replicates that have several conditions, so most must.
        if repeats and 2 * crossed.sum() > len(crossed):
            term = f"{_term(table[replicate])} + {term}"
        elif repeats:
            term = f"{term} + (1 | {quoted(replicate)})"
        yield Guess(keys, by, f"~ {term}", contrast, None if keys == [replicate] else replicate)


def _is_code(column: pl.Series) -> bool:
    """CELLxGENE repeats each label as an ontology id, which does not show the control group."""
    if "ontology" in words(column.name):
        return True
    return column.dtype == pl.String and bool(column.count()) and column.head(100).str.contains(_ONTOLOGY_ID).all()


def _names_samples(column: pl.Series, of_cells: bool) -> bool:
    is_id = set(words(column.name)) <= {*_SAMPLES, *ID_WORDS, "orig"} and bool(words(column.name))
    return (
        column.n_unique() == len(column) or names_donors(column.name) or (is_id and (column.n_unique() > 2 or of_cells))
    )


def _named_like(names: list[str], phrases: list[str]) -> list[str]:
    found = (name for phrase in phrases for name in names if f" {phrase} " in f" {' '.join(words(name))} ")
    return list(dict.fromkeys(found))


def _constant_within(table: pl.DataFrame, name: str, keys: list[str]) -> bool:
    return table[[*keys, name]].n_unique() == table[keys].n_unique()


def _conditions(table: pl.DataFrame, names: list[str], replicate: str, of_cells: bool) -> list[str]:
    """A column with no telling name must describe whole samples: one that varies by cell is rarely the condition."""
    few = [name for name in names if not table[name].dtype.is_numeric() and table[name].n_unique() <= FEW_LEVELS]
    others = [name for name in few if not of_cells or _constant_within(table, name, [replicate])]
    others.sort(key=lambda name: not any(_CONTROL.search(str(level)) for level in table[name].unique()))
    usable = [
        name for name in dict.fromkeys([*_named_like(names, _CONDITIONS), *others]) if len(_levels(table[name])) > 1
    ]
    usable.sort(key=set(_named_like(usable, _COVARIATES)).__contains__)
    return [name for name in usable if not table[name].dtype.is_temporal()][:MOST_CONDITIONS]


def _levels(column: pl.Series) -> list[object]:
    return column.drop_nulls().unique().sort().to_list()


def _term(column: pl.Series) -> str:
    return f"C({quoted(column.name)})" if column.dtype.is_numeric() else quoted(column.name)


def _contrast(column: pl.Series) -> str:
    levels = _levels(column)
    reference = next((level for level in levels if _CONTROL.search(str(level))), levels[0])
    others = [level for level in levels if level != reference]
    return str(versus(column.name, others[0] if len(others) == 1 else None, reference))
