"""Answer the further questions of a spec file."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import polars as pl

from pbframe.api.check import sample_table_of
from pbframe.api.exploring import covariates, variance
from pbframe.api.fit import Fit
from pbframe.api.spec import DesignSpec
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.errors import PbframeError
from pbframe.io.gene_names import gene_labels
from pbframe.io.tables.gene_set_files import read_gene_sets
from pbframe.questions.gene_sets import GeneSets
from pbframe.questions.power import Scenarios
from pbframe.questions.variance_shares import variance_model
from pbframe.report.arguments import known, stratum_name
from pbframe.specfile.document import SpecFile, call_with
from pbframe.specfile.schema import QUESTIONS, AbundanceSpec

Question = Callable[[Fit[Any]], pl.DataFrame]


def questions(spec: SpecFile, bulk: Pseudobulk) -> dict[str, Question]:
    """By the name of the table that each gives. Whatever can be refused before the fit is refused now."""
    if isinstance(spec.tables, AbundanceSpec):
        return {}
    asked = {name: table for name in QUESTIONS if (table := getattr(spec.tables, name, None)) is not None}
    found: dict[str, Question] = dict(_across(asked["across"], bulk)) if "across" in asked else {}
    if table := asked.get("abundance"):
        design, numbers = _abundance_design(spec.design, table), bulk.abundance(table.reference)
        design.check(numbers)
        found["abundance"] = lambda _: design.fit(numbers).results
    if sets := asked.get("gene_sets"):
        GeneSets.of(read_gene_sets(sets.sets, sets.encoding), gene_labels(bulk.genes), sets.null)
    if "power" in asked:
        call_with(Scenarios.of, asked["power"])
    if "variance" in asked:
        variance_model(asked["variance"].formula, sample_table_of(bulk))
    for name in ("expression", "gene_sets", "power"):
        if name in asked:
            found[name] = partial(_of_fit, name, asked[name])
    for name, call in {"variance": variance, "covariates": covariates}.items():
        if name in asked:
            found[name] = partial(_of_data, partial(call, bulk), asked[name])  # type: ignore[misc]
    return found


def _of_fit(name: str, table: Any, fit: Fit[Any]) -> pl.DataFrame:
    return call_with(getattr(fit, name), table).lazy().collect()


def _of_data(call: Callable[..., pl.DataFrame], table: Any, _: Fit[Any]) -> pl.DataFrame:
    return call_with(call, table)


def _across(table: Any, bulk: Pseudobulk) -> Iterator[tuple[str, Question]]:
    if not bulk.stratum_keys:
        raise PbframeError("[across] compares strata, and there are none. Give [pseudobulk] a `by`.")
    for name in ("average", "specific", "borrowed", "ambient"):
        if getattr(table, name):
            yield name, attrgetter(f"across.{name}")
    pairs = [[stratum_name(tuple(one) if isinstance(one, list) else one) for one in pair] for pair in table.between]
    for pair in pairs:
        known("stratum", pair, [stratum_name(key) for key in bulk.samples[list(bulk.stratum_keys)].unique().rows()])
    if pairs:
        yield (
            "between",
            lambda fit: pl.concat(
                fit.across.between(a, b).select(pl.lit(a).alias("a"), pl.lit(b).alias("b"), pl.all()) for a, b in pairs
            ),
        )


def _abundance_design(design: DesignSpec, table: Any) -> DesignSpec:
    """The formula, the contrast and the unit carry over. What concerns genes does not."""
    formula, contrast = table.formula or design.formula, table.contrast or design.contrast
    return DesignSpec(formula, contrast=contrast, unit=design.unit, min_units=design.min_units)
