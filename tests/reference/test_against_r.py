"""pbframe beside the values that reference.R stored. Each tolerance has its reason next to it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulate import TREATED

import pbframe as pb

HERE = Path(__file__).parent


def stored(name):
    return pl.read_csv(HERE / f"{name}.tsv", separator="\t", infer_schema_length=None)


def fit(data="fixed", formula="~ batch + age + condition", contrast=TREATED, min_count=0, **options):
    bulk = pb.read_pseudobulk(HERE / f"{data}_counts.tsv", HERE / f"{data}_samples.tsv")
    return pb.DesignSpec(formula, contrast=contrast, min_count=min_count, **options).fit(bulk)


def correlation(one, other):
    return np.corrcoef(one, other)[0, 1]


EXPECTED = stored("fixed_expected")


@pytest.mark.parametrize("method", ["tmm", "upper_quartile"])
def test_factors_equal_edger(method):
    # The same formula, stored to ten digits.
    assert_allclose(fit(normalize=method).samples["norm_factor"], stored("factors")[method], rtol=1e-8)


def test_median_ratio_is_proportional_to_deseq2():
    ratio = np.exp(fit(normalize="median_ratio").samples["offset"]) / stored("factors")["median_ratio"]
    assert_allclose(ratio, ratio[0], rtol=1e-8)


def test_filter_keeps_the_genes_that_edger_keeps():
    kept = fit(min_count=60).results["status"] != "low_count"
    assert 100 < kept.sum() < 450
    assert kept.to_list() == EXPECTED["kept"].to_list()


def test_likelihood_ratio_equals_edger_at_a_fixed_dispersion():
    found = fit(test="lrt", dispersion=0.1, offset="log_size")
    # edgeR stops when the deviance changes by a millionth, which leaves about its square root in the coefficients.
    assert_allclose(found.results["log2_fc"], EXPECTED["lrt_log2_fc"], atol=2e-3)
    assert_allclose(np.log(found.results["p_value"]), np.log(EXPECTED["lrt_p"]), atol=2e-3)
    assert_allclose(np.log(found.test(pb.term("batch"))["p_value"]), np.log(EXPECTED["joint_p"]), atol=2e-3)


@pytest.mark.parametrize("estimator", ["cox_reid", "mle"])
def test_dispersion_maximises_edgers_profile_likelihood(estimator):
    found = fit(test="lrt", dispersion=estimator, offset="log_size").genes["dispersion"]
    # R's maximum is on a grid of 1% steps that starts at 0.001.
    assert_allclose(np.maximum(found, 1e-3), EXPECTED[estimator], rtol=0.012)


def test_voom_agrees_with_limma():
    found = fit(test="voom", normalize="tmm")
    # The weights come from a binned smoother in place of lowess, and the prior from likelihood in place of moments.
    assert_allclose(found.results["log2_fc"], EXPECTED["voom_log2_fc"], atol=0.03)
    assert_allclose(found.results["statistic"], EXPECTED["voom_t"], rtol=0.06, atol=0.06)
    assert correlation(found.results["statistic"], EXPECTED["voom_t"]) > 0.9995
    assert_allclose(found.test(pb.term("batch"))["statistic"], EXPECTED["voom_joint_f"], rtol=0.12, atol=0.1)


def test_wald_with_shrunk_dispersions_follows_deseq2():
    found = fit(test="wald", normalize="median_ratio")
    # The priors differ in form, which moves a coefficient through the weights. DESeq2 also keeps every fitted mean
    # above 0.5, so only genes without zeros can be held to its values.
    whole = found.genes["zeros_observed"] == 0
    assert_allclose(found.results["log2_fc"].filter(whole), EXPECTED["wald_log2_fc"].filter(whole), atol=0.05)
    assert correlation(found.results["statistic"], EXPECTED["wald_z"]) > 0.995
    # DESeq2 shrinks towards the genes' mean dispersion, and a scaled-F prior towards their harmonic mean.
    assert 0.8 < np.median(found.genes["dispersion"] / EXPECTED["wald_dispersion"]) < 1


def test_random_intercept_equals_glmmtmb():
    expected = stored("mixed_expected")
    found = fit("mixed", "~ condition + dose + (1 | donor)", test="wald", dispersion="mle", offset="log_size")
    # Both maximise one Laplace approximation. glmmTMB works on log variances, so it only comes near a zero.
    assert_allclose(found.genes["log_likelihood"], expected["log_likelihood"], atol=1e-4)
    estimates = found.coefficients["estimate"].to_numpy().reshape(-1, 3)
    assert_allclose(estimates, expected["intercept", "condition", "dose"], atol=1e-3)
    for variance in ("dispersion", "unit_variance"):
        assert_allclose(found.genes[variance], expected[variance], rtol=2e-3, atol=1e-4)
    assert 0 < (found.genes["unit_variance"] == 0).sum() < 30


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("(1 | donor) + (1 | pool)", ["variance_donor", "variance_pool"]),
        ("(1 | donor/visit)", ["variance_donor:visit", "variance_donor"]),
        ("(1 + time | donor)", ["variance_donor", "variance_donor_time"]),
        ("(time || donor)", ["variance_donor", "variance_donor_time"]),
    ],
)
def test_several_random_terms_and_slopes_equal_glmmtmb(term, columns):
    expected = stored("random_expected").filter(term=term)
    found = fit("random", f"~ condition + time + {term}", test="wald", dispersion="mle", offset="log_size")
    # glmmTMB cannot reach a variance of zero or a correlation of one, so it may stop a little lower.
    assert (found.genes["log_likelihood"] - expected["log_likelihood"]).is_between(-1e-4, 2e-3).all()
    estimates = found.coefficients["estimate"].to_numpy().reshape(-1, 3)
    assert_allclose(estimates, expected["intercept", "condition", "time"], atol=1e-3)
    assert_allclose(found.genes[["dispersion", *columns]], expected["dispersion", "first", "second"], 0.02, 1e-4)
