"""A methods paragraph, built from the resolved spec."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pbframe.errors import counted, listing
from pbframe.model.columns import FDR
from pbframe.version import __version__

if TYPE_CHECKING:
    from pbframe.model.fit import Fit

NORMALISERS = {
    "tmm": "library sizes scaled by the trimmed mean of M-values (TMM)",
    "median_ratio": "library sizes scaled by the median of ratios",
    "upper_quartile": "library sizes scaled by the upper quartile",
    "library_size": "library sizes, with no further scaling",
}
DISPERSIONS = {
    "shrunk": "Dispersions were estimated by Cox-Reid adjusted likelihood and moderated across genes.",
    "cox_reid": "Each gene's dispersion was estimated by Cox-Reid adjusted likelihood.",
    "mle": "Each gene's dispersion was estimated by maximum likelihood.",
    "moments": "Each gene's dispersion was estimated by the method of moments.",
    "poisson": "The dispersion was fixed at zero, which gives a Poisson model.",
}
MIXED_VARIANCES = {
    "shrunk": "restricted likelihood, variances moderated across genes",
    "cox_reid": "restricted likelihood, each gene's own variances",
    "mle": "maximum likelihood, each gene's own variances",
}
TESTS = {
    "robust_ql": "regressing the null model's clipped deviance residuals on the contrast, "
    "with a variance moderated across genes",
    "ql": "the quasi-likelihood F test of Chen et al. (2025)",
    "lrt": "the likelihood-ratio test",
    "wald": "the Wald test",
    "voom": "t or F statistics with a variance moderated across genes",
}


def methods_text(fit: "Fit") -> str:
    spec = fit.spec.to_dict()
    sentences = (
        _data(fit),
        _filter(spec["min_count"]),
        _offset(spec),
        _model(spec, fit.spec.model.group),
        _contrasts(fit),
        f"P-values came from {TESTS[spec['test']]}.",
        _hypothesis(spec.get("alternative", "two-sided"), spec.get("min_log2_fc", 0)),
        f"P-values were adjusted by the Benjamini-Hochberg method within each "
        f"{'stratum and ' * bool(fit.stratum_keys)}contrast, and genes with an adjusted p-value below {FDR:g} "
        "were called discoveries.",
    )
    return " ".join(sentence for sentence in sentences if sentence)


def _data(fit: "Fit") -> str:
    sizes = fit.check.strata
    strata = f", separately for each {' and '.join(fit.stratum_keys)} ({sizes.height:,} in all)"
    return (
        f"Differential expression was tested with pbframe {__version__} on "
        f"{counted(int(sizes['n_samples'].sum()), 'count profile')}{strata * bool(fit.stratum_keys)}, "
        f"with {fit.check.unit} as the unit of replication."
    )


def _filter(min_count: float) -> str:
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


def _model(spec: Mapping[str, Any], group: str | None) -> str:
    formula, dispersion = spec["formula"], spec.get("dispersion")
    if group is not None:
        return (
            f"Each gene was fitted with the negative binomial mixed model {formula}, which has a random intercept "
            f"for {group}, by the Laplace approximation, with {MIXED_VARIANCES[dispersion or 'shrunk']} and "
            "Satterthwaite degrees of freedom."
        )
    if spec["test"] == "voom":
        return f"Each gene's log counts per million were fitted with the linear model {formula} and voom weights."
    fitted = f"Each gene was fitted with the negative binomial generalised linear model {formula}."
    if dispersion is None:
        return fitted
    return f"{fitted} {DISPERSIONS.get(dispersion, f'The dispersion was fixed at {dispersion}.')}"


def _contrasts(fit: "Fit") -> str:
    given, count = fit.spec.to_dict()["contrast"], fit.summary["contrast"].n_unique()
    texts = [f"{name} = {text}" for name, text in given.items()] if isinstance(given, dict) else [given]
    return f"The {'contrast was' if count == 1 else f'{count:,} contrasts were'} {listing(texts)}."


def _hypothesis(alternative: str, threshold: float) -> str:
    if alternative == "two-sided":
        return f"The test was for an absolute log2 fold change above {threshold:g}." if threshold else ""
    bound = f"above {threshold:g}" if alternative == "greater" else f"below {0 - threshold:g}"
    return f"The test was one-sided, for a log2 fold change {bound}."
