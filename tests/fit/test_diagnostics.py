"""Planted faults are found and named, and clean data gives no notice."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk

import pbframe as pb

SPEC = pb.DesignSpec("~ condition", contrast=TREATED)


def cohort(n=12, genes=1000, seed=0, more=0.0):
    rng = np.random.default_rng([seed, 1])
    truth = rng.normal(0, 1, genes) * (rng.random(genes) < 0.1)
    samples = sample_table(n, batch=["a", "a", "b", "b"] * (n // 4), age=rng.normal(50, 10, n))
    return nb_counts(n, genes, seed, np.outer(np.arange(n) % 2, truth) + more), samples


def notices(counts, samples, spec=SPEC):
    return dict(spec.fit(as_bulk(counts, samples)).notices["kind", "message"].iter_rows())


@pytest.mark.parametrize("n", [8, 12, 60])
@pytest.mark.parametrize("seed", range(3))
def test_clean_data_gives_no_notice(n, seed):
    assert notices(*cohort(n, seed=seed)) == {}


@pytest.mark.parametrize("n", [8, 40])
def test_a_scrambled_sample_is_named(n):
    counts, samples = cohort(n)
    counts[3] = np.random.default_rng(0).permutation(counts[3])
    fit = SPEC.fit(as_bulk(counts, samples))
    assert fit.samples.filter("outlier")["sample"].to_list() == ["s0003"]
    assert "s0003" in fit.notices.filter(kind="outlier_sample")["message"].item()
    assert fit.samples["weight"].arg_min() == 3
    unweighted = replace(SPEC, test="ql").fit(as_bulk(counts, samples))
    assert unweighted.genes["most_influential_sample"].mode().item() == "s0003"


def test_an_omitted_batch_is_named_until_it_is_in_the_formula():
    shift = np.outer(np.arange(12) // 2 % 2, np.random.default_rng(5).normal(0, 0.4, 1000))
    data = cohort(more=shift)
    assert notices(*data)["residual_structure"].startswith("batch is not in the formula")
    assert notices(*data, pb.DesignSpec("~ batch + condition", contrast=TREATED)) == {}


def test_one_extreme_donor_is_named_and_its_influence_shown():
    counts, samples = cohort()
    counts[5, :40] *= 25
    assert "s0005" in notices(counts, samples)["dominant_unit"]
    influence = SPEC.fit(as_bulk(counts, samples)).influence()
    assert influence.height == 12
    assert influence.sort("log2_fc_correlation")["left_out"][0] == "s0005"


def test_excess_zeros_are_named():
    counts, samples = cohort(20)
    counts[np.random.default_rng(0).random(counts.shape) < 0.05] = 0
    fit = SPEC.fit(as_bulk(counts, samples))
    assert "excess_zeros" in fit.notices["kind"]
    assert fit.genes["zeros_observed"].sum() > 1.5 * fit.genes["zeros_expected"].sum()


def test_technical_replicates_are_named():
    counts = nb_counts(12, 1000, dispersion=1e-9)
    assert "biological replicates" in notices(counts, sample_table(12))["dispersion_boundary"]


def test_results_that_change_with_the_normaliser_are_named():
    counts, samples = cohort()
    counts[1::2, :100] *= 8
    spec = pb.DesignSpec("~ condition", contrast=TREATED, normalize="library_size")
    assert "would move by about +" in notices(counts, samples, spec)["normalisation"]


def test_a_users_column_with_a_built_in_name_is_kept_and_announced():
    fit = SPEC.fit(simulated_bulk(sample_table(6, library_size=range(6))))
    assert fit.samples["library_size_original"].to_list() == list(range(6))
    assert fit.samples["library_size"].min() > 1000
    assert fit.notices["message"].str.contains("library_size_original").any()


def test_residuals_equal_statsmodels():
    counts, samples = cohort(genes=20)
    spec = pb.DesignSpec("~ age + condition", contrast=TREATED, test="wald", dispersion=0.1)
    fit = spec.fit(as_bulk(counts, samples))
    family, offset = sm.families.NegativeBinomial(alpha=0.1), fit.samples["offset"].to_numpy()
    theirs = sm.GLM(counts[:, 4], fit.check.matrix.to_numpy(), family, offset=offset).fit(tol=1e-13)
    ours, influence = fit.residuals.filter(pl.col("gene") == "g00004").collect(), theirs.get_influence(observed=False)
    expected = (counts[:, 4], theirs.mu, theirs.resid_pearson, theirs.resid_deviance, influence.hat_matrix_diag)
    assert_allclose(ours["observed", "fitted", "pearson", "deviance", "leverage"].to_numpy().T, expected, atol=1e-5)
    assert_allclose(ours["cooks_distance"], influence.cooks_distance[0], atol=1e-5)
    low, high = (stats.nbinom.cdf(counts[:, 4] - less, 10, 10 / (10 + theirs.mu)) for less in (1, 0))
    assert ((low < stats.norm.cdf(ours["quantile"])) & (stats.norm.cdf(ours["quantile"]) < high)).all()


def test_residuals_are_seeded_normal_and_lazy_queries_agree_with_eager_ones():
    fit = SPEC.fit(as_bulk(nb_counts(60, 2500, level=1.5), sample_table(60)))
    whole = fit.residuals.collect()
    assert whole.height == 60 * fit.results["p_value"].count()
    assert stats.kstest(whole["quantile"], "norm").statistic < 0.015
    last = whole["gene"][-1]
    for query in (
        lambda f: f.head(70),
        lambda f: f.filter(gene=last),
        lambda f: f.filter(pl.col("pearson") > 3).select("gene"),
    ):
        assert_frame_equal(query(fit.residuals).collect(), query(whole))


def test_a_zero_where_zero_is_expected_has_an_ordinary_quantile_residual():
    counts = nb_counts(8, 100)
    counts[::2, :50] = 0
    assert SPEC.fit(as_bulk(counts, sample_table(8))).residuals.collect()["quantile"].abs().max() < 4


def test_principal_components_separate_the_conditions():
    fit = SPEC.fit(as_bulk(*cohort()))
    assert abs(np.corrcoef(fit.samples["pc1"], np.arange(12) % 2)[0, 1]) > 0.95
    assert fit.components["variance_share"].is_sorted(descending=True)


def test_leaving_a_unit_out_equals_a_fit_without_it():
    counts, samples = cohort(8, 200)
    spec = pb.DesignSpec("~ condition", contrast=TREATED, offset="zero", min_count=0, test="lrt", dispersion="mle")
    bulk = as_bulk(counts, samples.with_columns(zero=0.0))
    without = spec.fit(bulk).influence(by_gene=True).filter(left_out="s0002")
    assert_allclose(without["p_value_without"], spec.fit(bulk.filter(pl.col("sample") != "s0002")).results["p_value"])


def test_comparing_fits_shows_what_adjustment_gains():
    data = as_bulk(*cohort(more=np.outer(np.arange(12) // 2 % 2, np.random.default_rng(5).normal(0, 1, 1000))))
    plain, adjusted = SPEC.fit(data), pb.DesignSpec("~ batch + condition", contrast=TREATED).fit(data)
    changes = dict(plain.compare(adjusted)["change"].value_counts().iter_rows())
    assert changes["gained"] > 10 > changes.get("lost", 0)
    assert changes["gained"] + changes["both"] == adjusted.summary["n_discoveries"].item()
    with pytest.raises(pb.PbframeError, match="share no contrast"):
        plain.compare(pb.DesignSpec("~ batch", contrast=pb.term("batch")).fit(data))


def test_calibration_permutes_units_and_is_seeded():
    fit = SPEC.fit(as_bulk(*cohort(20, 400)))
    found = fit.calibrate(8, seed=1)
    assert found["real_labels"].to_list() == [True] + [False] * 8
    assert found["n_discoveries"][0] == fit.summary["n_discoveries"].item() > 15
    assert found["n_discoveries"][1:].median() == 0
    assert found["distinct_permutations"][0] == 92_377
    assert found["note"].is_null().all()
    assert (found["p_value_histogram"].list.sum() == found["n_tested"]).all()
    assert_frame_equal(found, fit.calibrate(8, seed=1))
    assert not found.equals(fit.calibrate(8, seed=2))


@pytest.mark.parametrize(
    ("formula", "columns", "scheme", "distinct"),
    [
        ("~ condition", {}, "condition between sample", 34),
        ("~ donor + condition", {"donor": list("aabbccdd")}, "condition within donor", 7),
        ("~ condition + (1 | donor)", {"donor": list("ababcdcd")}, "condition between donor", 2),
    ],
)
def test_calibration_respects_the_design_and_says_when_it_is_too_small(formula, columns, scheme, distinct):
    found = pb.DesignSpec(formula, contrast=TREATED).fit(simulated_bulk(sample_table(8, **columns), 60)).calibrate(50)
    assert (found["permuted"][0], found["distinct_permutations"][0], found.height - 1) == (scheme, distinct, distinct)
    assert (found["note"][0] is not None) == (distinct < 20)
    assert found["resemblance"][1:].max() < 0.9


def test_calibration_counts_renamed_groups_once():
    fit = pb.DesignSpec("~ dose", contrast=pb.term("dose")).fit(
        simulated_bulk(sample_table(6, dose=list("aabbcc")), 60)
    )
    found = fit.calibrate(50)
    assert (found["distinct_permutations"][0], found.height - 1) == (14, 14)
    assert found["resemblance"][1:].max() < 0.9


def test_labels_stay_text_in_a_notebook():
    samples = sample_table(8, tissue="<script>alert(1)</script>")
    fit = SPEC.fit(simulated_bulk(samples, by="tissue"))
    for shown in (fit, fit.check):
        assert "<script>" not in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "~ condition" in repr(shown)


def test_the_bad_yeast_replicates_rank_at_the_top(shared):
    folder = shared / "samples" / "yeast_48x48"
    spec = pb.DesignSpec("~ condition", contrast=pb.versus("condition", "Snf2", "WT"))
    samples = spec.fit(folder / "counts.tsv.gz", folder / "samples.tsv").samples.sort("outlier_score", descending=True)
    assert samples["bad_replicate"][:10].sum() >= 8


def test_dispersions_at_the_fitted_means_are_nearly_those_of_a_refit():
    bulk = as_bulk(*cohort(24))
    held, refitted = (
        replace(SPEC, test=test, normalize="tmm").fit(bulk).genes["dispersion_raw"].to_numpy() for test in ("ql", "lrt")
    )
    assert np.quantile(np.abs(np.log((held + 0.01) / (refitted + 0.01))), 0.99) < 0.03


def test_a_noisy_level_among_many_is_named():
    target = np.array([f"t{number // 4:02}" for number in range(160)])
    noise = np.random.default_rng(0).normal(0, 0.8, (160, 600)) * (target == "t07")[:, None]
    bulk = simulated_bulk(sample_table(160, target=target), 600, log_effects=noise)
    fit = pb.DesignSpec("~ target", contrast=pb.versus("target", reference="t00")).fit(bulk)
    scale, message = fit.samples["residual_scale"], fit.notices.filter(kind="noisy_group")["message"].item()
    ratio = scale.filter(target == "t07").sort()[1] / scale.filter(target != "t07").sort()[78]
    assert f"throughout target = t07 ({ratio:.1f} times). " in message


def test_a_screens_offsets_ignore_a_target_that_raises_many_genes():
    """Beyond 200 levels, the targets' effects are not written out as columns."""
    target = np.array([f"t{number // 3:03}" for number in range(750)])
    effects = np.outer(target == "t007", np.arange(400) < 120) * 1.5
    bulk = simulated_bulk(sample_table(750, target=target), 400, log_effects=effects)
    results = pb.DesignSpec("~ target", contrast=pb.versus("target", "t007", "t000")).fit(bulk).results
    assert abs(results["log2_fc"][120:].median()) < 0.1 < 2 < results["log2_fc"][:120].median()
