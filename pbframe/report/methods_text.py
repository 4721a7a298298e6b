"""A methods paragraph, from the spec and from what each stratum's method says of itself."""

from collections.abc import Mapping
from typing import Any

from pbframe.design.settings import FDR, LEAST_TOTAL
from pbframe.errors import counted, listing
from pbframe.io.frames import free_name
from pbframe.report.arguments import stratum_name
from pbframe.report.public_tables import FitTables
from pbframe.version import __version__

NORMALISERS = {
    "robust": "library sizes scaled so that the commonest change was zero for each effect of the design",
    "tmm": "library sizes scaled by the trimmed mean of M-values (TMM)",
    "median_ratio": "library sizes scaled by the median of ratios",
    "upper_quartile": "library sizes scaled by the upper quartile",
    "library_size": "library sizes, with no further scaling",
}


def methods_text(fit: FitTables) -> str:
    spec = fit.spec.to_dict()
    weighted = ", with genes weighted by their counts," if spec["min_count"] == "auto" else ""
    sentences = (
        _data(fit),
        _filter(spec["min_count"]),
        _offset(spec),
        _hidden(spec["hidden"]),
        _described(fit, free_name("model", fit.stratum_keys)) or "No model could be fitted.",
        _contrasts(fit),
        _described(fit, free_name("test", fit.stratum_keys)),
        _hypothesis(spec.get("alternative", "two-sided"), spec.get("min_log2_fc", 0)),
        f"P-values were adjusted by the Benjamini-Hochberg method{weighted} within each "
        f"{'stratum and ' if fit.stratum_keys else ''}contrast, and genes with an adjusted p-value below {FDR:g} "
        "were called discoveries.",
    )
    return " ".join(sentence for sentence in sentences if sentence)


def _data(fit: FitTables) -> str:
    sizes = fit.check.strata
    strata = f", separately for each {' and '.join(fit.stratum_keys)} ({sizes.height:,} in all)"
    return (
        f"Differential expression was tested with pbframe {__version__} on "
        f"{counted(int(sizes['n_samples'].sum()), 'count profile')}{strata if fit.stratum_keys else ''}, "
        f"with {fit.check.unit} as the unit of replication."
    )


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


def _offset(spec: Mapping[str, Any]) -> str:
    if "offset" in spec:
        return f"The offset was {spec['offset']}, on the natural log scale and used as given."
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


def _contrasts(fit: FitTables) -> str:
    given, count = fit.spec.to_dict()["contrast"], fit.summary["contrast"].n_unique()
    texts = [f"{name} = {text}" for name, text in given.items()] if isinstance(given, dict) else [given]
    return f"The {'contrast was' if count == 1 else f'{count:,} contrasts were'} {listing(texts)}."


def _hypothesis(alternative: str, threshold: float) -> str:
    if alternative == "two-sided":
        return f"The test was for an absolute log2 fold change above {threshold:g}." if threshold else ""
    bound = f"above {threshold:g}" if alternative == "greater" else f"below {0 - threshold:g}"
    return f"The test was one-sided, for a log2 fold change {bound}."
