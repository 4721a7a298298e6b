"""A methods paragraph, from the spec and from what each stratum's method says of itself."""

import re
from collections.abc import Mapping
from typing import Any

from pbframe.design.language.expressions import Expression
from pbframe.design.settings import FDR, LEAST_TOTAL
from pbframe.errors import counted, in_a_sentence
from pbframe.io.frames import free_name
from pbframe.report.arguments import stratum_name
from pbframe.report.headings import noun
from pbframe.report.headlines import comparison, what_was_compared, who_was_studied
from pbframe.report.public_tables import FitTables
from pbframe.report.views import FitView
from pbframe.version import __version__

NAMED_SAMPLES = 12
_ACROSS = "Effects were compared between the separate fits, with a variance from each replicate's part in their errors."
FURTHER_METHODS = {
    **dict.fromkeys(("average", "specific", "between"), _ACROSS),
    "borrowed": "Strength was borrowed between the separate fits by an empirical Bayes mixture.",
    "gene_sets": "Gene sets were tested by their weighted mean change, against its variation between replicates.",
    "abundance": "Numbers of cells were fitted by negative binomial models, as genes were.",
}
NORMALISERS = {
    "robust": "library sizes scaled so that the commonest change was zero for each effect of the design",
    "tmm": "library sizes scaled by the trimmed mean of M-values (TMM)",
    "median_ratio": "library sizes scaled by the median of ratios",
    "upper_quartile": "library sizes scaled by the upper quartile",
    "library_size": "library sizes, with no further scaling",
}


def methods_text(fit: FitTables) -> str:
    spec, whole = fit.spec.to_dict(), FitView(fit)
    weighted = ", with genes weighted by their counts," if spec["min_count"] == "auto" else ""
    family = f"{whole.stratum_noun} and comparison" if fit.stratum_keys else "comparison"
    about_features = (
        _filter(spec["min_count"]),
        _offset(fit, spec),
        _hidden(spec["hidden"]),
        _described(fit, free_name("model", fit.stratum_keys)) or "No model could be fitted.",
        _described(fit, free_name("test", fit.stratum_keys)),
        _hypothesis(spec.get("alternative", "two-sided"), spec.get("min_log2_fc", 0)),
        f"P-values were adjusted by the Benjamini-Hochberg method{weighted} within each {family}, and genes with an "
        f"adjusted p-value below {FDR:g} were called discoveries.",
    )
    text = " ".join(filter(None, about_features))
    if fit.feature != "gene":  # cell types stand where genes do
        text = re.sub(r"\b(?:(G)|g)ene(?=s?\b)", lambda word: "Type" if word[1] else "type", text)
    further = (FURTHER_METHODS.get(name, "") for name in fit.answers)
    return " ".join(filter(None, dict.fromkeys([_data(whole), _dropped(fit), _untested(whole), text, *further])))


def _data(whole: FitView) -> str:
    samples = whole.fit.check.samples
    cells = f" The counts are those of {int(samples['n_cells'].sum()):,} cells." if "n_cells" in samples.columns else ""
    return (
        f"The analysis used pbframe {__version__}, with the {whole.unit_noun} as the unit of replication. "
        f"{what_was_compared(whole)} {who_was_studied(whole)}{cells * (whole.fit.feature == 'gene')}"
    )


def _dropped(fit: FitTables) -> str:
    """A row of `dropped` names a profile by its keys, or counts the cells or genes that one reason removed."""
    dropped, keys = fit.check.dropped, [*fit.pseudobulk.sample_keys, *fit.stratum_keys]
    if dropped.is_empty():
        return "No sample was left out."
    clauses = []
    for (reason,), rows in dropped.partition_by("reason", as_dict=True).items():
        named = [key for key in keys if key in rows.columns and rows[key].count()]
        if named:
            names = in_a_sentence((stratum_name(row) for row in rows[named].rows()), NAMED_SAMPLES)
            clauses.append(f"{counted(rows.height, 'sample')} ({reason}: {names})")
        elif "n_cells" in rows.columns and rows["n_cells"].count():
            clauses.append(f"{counted(int(rows['n_cells'].sum()), 'cell')} ({reason})")
        else:
            clauses.append(f"{counted(rows.height, 'gene')} ({reason})")
    return f"We left out {in_a_sentence(clauses)}."


def _hidden(hidden: str | int) -> str:
    if not hidden:
        return ""
    number = (
        "Those hidden factors that stood out from noise"
        if hidden == "auto"
        else f"Up to {counted(int(hidden), 'hidden factor')}"
    )
    return f"{number}, estimated from the counts, joined the design as covariates."


def _filter(min_count: str | float) -> str:
    if min_count == "auto":
        return f"Genes were kept if they had {LEAST_TOTAL} counts in all, from more than one sample."
    if not min_count:
        return "Every gene with a count was kept."
    return (
        f"Genes were kept if they reached {min_count:g} counts, at the median library size, in about as many samples "
        "as the design's smallest group has."
    )


def _offset(fit: FitTables, spec: Mapping[str, Any]) -> str:
    if "offset" in spec:
        columns = in_a_sentence(map(noun, Expression.parse(spec["offset"]).columns))
        return f"The offsets were supplied from {columns or 'a constant'}, with no further normalisation."
    if fit.feature != "gene":
        return f"The offsets were the logs of each sample's number of {fit.pseudobulk.reference or 'cells'}."
    if fit.is_per_cell:
        return "The offsets were the logs of the cells' library sizes."
    return f"The offsets were the logs of {NORMALISERS[spec['normalize']]}."


def _described(fit: FitTables, column: str) -> str:
    """What the strata's methods say of themselves. Where they differ, each statement names its strata."""
    fitted = fit.methods.drop_nulls(column)
    statements = fitted.partition_by(column, as_dict=True)
    if len(statements) < 2:
        return "".join(statement for (statement,) in statements)
    return " ".join(
        f"In {', '.join(map(stratum_name, rows[list(fit.stratum_keys)].rows()))}, {text[0].lower()}{text[1:]}"
        for (text,), rows in statements.items()
    )


def _untested(whole: FitView) -> str:
    places: dict[str, list[str]] = {}
    for view in whole.contrasts:
        if not view.tested:
            places.setdefault(comparison(view), []).append(view.stratum.name)
    if not places:
        return ""
    everywhere = len(whole.strata)
    named = [what if len(some) == everywhere else f"{what} (in {in_a_sentence(some)})" for what, some in places.items()]
    return (
        f"Of {counted(len(whole.contrasts), 'comparison')}, {sum(map(len, places.values())):,} could not be tested "
        f"with the samples at hand: {in_a_sentence(named, NAMED_SAMPLES)}."
    )


def _hypothesis(alternative: str, threshold: float) -> str:
    if alternative == "two-sided":
        return f"The test was for an absolute log2 fold change above {threshold:g}." if threshold else ""
    bound = f"above {threshold:g}" if alternative == "greater" else f"below {0 - threshold:g}"
    return f"The test was one-sided, for a log2 fold change {bound}."
