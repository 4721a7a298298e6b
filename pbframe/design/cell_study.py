"""Bind a spec to a table with a row for each cell."""

from dataclasses import fields, replace

from pbframe.design.language.formula import RandomTerm, quoted
from pbframe.design.model_matrix.basis import codes_of, is_nested
from pbframe.design.settings import Settings
from pbframe.design.study import Study
from pbframe.design.units import choose_unit, repeating_donor_columns
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError, listing

FOR_SUMS = ("test", "dispersion", "normalize", "hidden")


def cell_study(settings: Settings, cells: SampleTable, samples: SampleTable) -> Study:
    """`samples` has a row for each profile of these cells."""
    defaults = {field.name: field.default for field in fields(settings)}
    if given := [name for name in FOR_SUMS if getattr(settings, name) != defaults[name]]:
        raise PbframeError(
            f"The cell-level model has one test, and takes no {listing(given)}. Remove that, or fit the sums."
        )
    formula = settings.model
    for name in formula.mentioned:
        cells.column(name)  # a misspelt name is the first thing to mend
    unit = settings.unit or choose_unit(samples, formula, repeating_donor_columns(samples))
    if unit not in formula.variables and not any(
        term.groups == (unit,) and () in term.terms for term in formula.random_terms
    ):
        raise PbframeError(
            f"The formula takes the cells of one {unit} as independent, and cells do not replicate. "
            f"Add (1 | {quoted(unit)}) to it."
        )
    units, notices = codes_of(cells.values([unit])[unit]), []
    intercept = RandomTerm((unit,), ((),))
    for term in formula.random_terms:
        if not is_nested(codes_of(*cells.values(term.groups).values()), units):
            raise PbframeError(
                f"The cell-level model takes random terms only within {unit}, and {term} joins several. "
                f"Write {listing(term.groups)} as a fixed factor, or give it as `unit`."
            )
        if (term.groups, term.terms) != (intercept.groups, intercept.terms):
            notices.append(
                f"{term} is neither fitted nor needed: every contrast is judged by how it varies from one {unit} "
                "to the next."
            )
    if not set(formula.variables) & set(samples.varying):
        notices.append(
            "Every variable of the formula is constant within samples, so the sums answer the same question faster. "
            "Use cells.pseudobulk."
        )
    model = replace(formula, random_terms=(intercept,) * bool(formula.random_terms))
    study = Study.of(settings, cells, model, unit)
    return replace(study, column_notices=[*study.column_notices, *notices])
