"""The results table, and what every test must get right."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk

import pbframe as pb
from pbframe.numerics import nested

TESTS = ["robust_ql", "ql", "lrt", "wald", "voom"]
COUNT_TESTS = TESTS[:-1]


def results(counts, samples, formula="~ condition", contrast=TREATED, **options):
    return pb.DesignSpec(formula, contrast=contrast, **options).fit(as_bulk(counts, samples)).results


def with_effects(n, genes=600, seed=0, size=1.2):
    truth = np.where(np.arange(genes) < genes // 10, size * (-1.0) ** np.arange(genes), 0)
    return nb_counts(n, genes, seed, np.outer(np.arange(n) % 2, truth)), truth / np.log(2)


@pytest.mark.parametrize("test", TESTS)
def test_every_gene_has_a_row_with_the_same_columns(test):
    counts = nb_counts(8)
    counts[:, :3] = 0
    counts[:5, 1], counts[0, 2] = 1, 500
    found = results(counts, sample_table(8), test=test)
    assert found.columns == [
        *("contrast", "gene", "mean_log2_cpm", "log2_fc", "fold_change", "std_error", "conf_low", "conf_high"),
        *("log2_fc_shrunk", "statistic", "df_num", "df_den", "p_value", "p_adj", "p_adj_global", "status"),
    ]
    assert found["gene"].to_list() == [f"g{i:05}" for i in range(300)]
    assert found["contrast"].unique().to_list() == ["condition: treated vs control"]
    assert found["status"][:3].to_list() == ["low_count", "low_count", "rarely_detected"]
    assert (found["p_value"].is_null() == found["status"].is_in(["low_count", "rarely_detected"])).all()
    assert not found.select(pl.any_horizontal(pl.col(pl.Float64).is_nan()).any()).item()


def test_coefficients_and_errors_equal_statsmodels():
    rng = np.random.default_rng(1)
    samples = sample_table(24, age=rng.normal(50, 10, 24), batch=list("abc") * 8, exposure=rng.normal(size=24) / 3)
    counts = nb_counts(24, 25)
    spec = pb.DesignSpec(
        "~ batch + age * condition",
        contrast=pb.term("batch"),
        offset="exposure",
        test="lrt",
        dispersion=0.2,
        min_count=0,
    )
    fit = spec.fit(as_bulk(counts, samples))
    matrix, family = fit.check.matrix, sm.families.NegativeBinomial(alpha=0.2)
    for gene, (_, ours) in enumerate(fit.coefficients.group_by("gene", maintain_order=True)):
        full, null = (
            sm.GLM(counts[:, gene], design.to_numpy(), family, offset=samples["exposure"].to_numpy()).fit(tol=1e-13)
            for design in (matrix, matrix.drop("batch[T.b]", "batch[T.c]"))
        )
        assert_allclose(ours["estimate"], full.params, atol=1e-6)
        assert_allclose(ours["std_error"], full.bse, rtol=1e-6)
        assert fit.results["statistic"][gene] == pytest.approx(null.deviance - full.deviance, abs=1e-6)
        assert fit.genes["log_likelihood"][gene] == pytest.approx(full.llf, abs=1e-6)


@pytest.mark.parametrize("test", TESTS)
def test_effects_are_found_and_intervals_cover_and_agree_with_p_values(test):
    counts, truth = with_effects(16)
    found = results(counts, sample_table(16), test=test).with_columns(truth=truth).drop_nulls("p_value")
    called = found.filter(pl.col("p_adj") < 0.05)
    assert called.height > 50
    assert (called["truth"] == 0).mean() < 0.15  # one small study; the rate itself is tested below
    assert found.select(pl.col("truth").is_between("conf_low", "conf_high").mean()).item() > 0.92
    assert ((found["conf_low"] * found["conf_high"] > 0) == (found["p_value"] < 0.05)).all()
    assert (found["statistic"] * found["log2_fc"] >= 0).all()
    errors = found.select((pl.col("log2_fc", "log2_fc_shrunk") - pl.col("truth")).pow(2).mean()).row(0)
    assert errors[1] < 0.6 * errors[0]


def false_share(found):
    """The false discovery proportion at 5%, which is zero where nothing is called."""
    return (found.filter(pl.col("p_adj") < 0.05)["truth"] == 0).mean() or 0.0


# lrt and wald take an estimated dispersion as known, so they reach their level only with many samples.
@pytest.mark.parametrize(
    ("test", "n"), [*((test, n) for test in ("robust_ql", "ql", "voom") for n in (8, 16)), ("lrt", 60), ("wald", 60)]
)
def test_the_false_discovery_rate_is_near_its_level(test, n):
    studies = (with_effects(n, 2000, seed) for seed in range(15))
    shares = [
        false_share(results(counts, sample_table(n), test=test).with_columns(truth=truth)) for counts, truth in studies
    ]
    # A tenth of the genes change, so an exact test has 4.5%. The mean's standard error is 0.4%.
    assert 0.03 < np.mean(shares) < 0.065


@pytest.mark.parametrize("test", ["lrt", "wald"])
def test_the_asymptotic_tests_are_only_mildly_liberal_at_eight_against_eight(test):
    studies = (with_effects(16, 2000, seed) for seed in range(15))
    shares = [
        false_share(results(counts, sample_table(16), test=test).with_columns(truth=truth)) for counts, truth in studies
    ]
    assert np.mean(shares) < 0.09  # 7.5% in the long run


def test_adjusted_p_values_equal_scipy_within_and_across_strata():
    samples = sample_table(16, tissue=["x"] * 8 + ["y"] * 8)
    found = (
        pb.DesignSpec("~ condition", contrast=TREATED, min_count=10)
        .fit(as_bulk(with_effects(16)[0], samples, by="tissue"))
        .results
    )
    found = found.drop_nulls("p_value")
    assert_allclose(found["p_adj_global"], stats.false_discovery_control(found["p_value"]))
    for _, part in found.group_by("tissue"):
        assert_allclose(part["p_adj"], stats.false_discovery_control(part["p_value"]))


@pytest.mark.parametrize("test", COUNT_TESTS)
def test_a_gene_that_is_off_in_one_group_is_found_at_three_against_three(test):
    counts = nb_counts(6)
    counts[:, 0] = [0, 55, 0, 70, 0, 48]
    row = results(counts, sample_table(6), test=test).row(0, named=True)
    assert row["status"] == "zero_group"
    assert 5 < row["log2_fc"] < 12
    assert 0 < row["conf_low"] < row["log2_fc"] < row["conf_high"] < 30
    assert row["p_adj"] < 1e-3


@pytest.mark.parametrize("test", COUNT_TESTS)
def test_a_few_tiny_empty_samples_are_no_evidence(test):
    tiny = np.arange(43) < 3
    counts = nb_counts(43, log_effects=np.where(tiny, -4.0, 0)[:, None], level=5)
    counts[:, 0] = np.where(tiny, 0, np.random.default_rng(0).poisson(20, 43))
    row = results(counts, sample_table(43, condition=np.where(tiny, "treated", "control")), test=test).row(
        0, named=True
    )
    assert row["status"] == "zero_group"
    assert row["p_value"] > 0.05


def test_one_extreme_sample_convinces_ql_but_not_the_default():
    counts = nb_counts(60)
    counts[:, 0] = np.random.default_rng(0).poisson(30, 60)
    counts[1, 0] = 6000
    plain, robust = (results(counts, sample_table(60), test=test).row(0, named=True) for test in ("ql", "robust_ql"))
    assert plain["p_adj"] < 0.001
    assert robust["status"] == "influential"
    assert robust["p_value"] > 0.01
    assert robust["log2_fc"] == pytest.approx(plain["log2_fc"], rel=0.01)  # only the samples' weights differ
    assert abs(robust["log2_fc_shrunk"]) < robust["log2_fc"] / 2


def test_the_default_holds_its_error_rate_on_heavy_tails_where_ql_does_not():
    rng = np.random.default_rng(1)
    counts = nb_counts(100, 10_000, log_effects=0.35 * rng.standard_t(3, (100, 10_000)).clip(-12, 12))
    plain, robust = (
        (results(counts, sample_table(100), test=test)["p_value"] < 0.001).mean() for test in ("ql", "robust_ql")
    )
    assert robust < 0.002
    assert plain > 0.005


@pytest.mark.parametrize("test", TESTS)
def test_one_sided_tests_halve_the_p_value_on_their_side(test):
    counts, samples = with_effects(10)[0], sample_table(10)
    both, up, down = (
        results(counts, samples, test=test, alternative=side).drop_nulls("p_value")
        for side in ("two-sided", "greater", "less")
    )
    assert_allclose(np.where(both["log2_fc"] > 0, up["p_value"], down["p_value"]), both["p_value"] / 2)
    assert_allclose(up["p_value"] + down["p_value"], 1)


@pytest.mark.parametrize("test", TESTS)
def test_a_threshold_test_holds_its_level_at_the_threshold(test):
    truth = np.repeat([1, -1, 3, 0], [400, 400, 50, 1150]) * np.log(2)
    counts = nb_counts(20, 2000, 3, np.outer(np.arange(20) % 2, truth))
    p_values = results(counts, sample_table(20), test=test, min_log2_fc=1, min_count=0)["p_value"].to_numpy()
    assert 0.025 < np.mean(p_values[:800] < 0.05) < 0.085
    assert np.mean(p_values[800:850] < 0.001) > 0.9
    assert p_values[850:].min() > 0.05


def test_tiny_p_values_come_from_the_upper_tail():
    smallest = results(with_effects(100, size=2)[0], sample_table(100))["p_value"].min()
    assert 0 < smallest < 1e-30


@pytest.mark.parametrize("estimator", ["mle", "cox_reid", "moments"])
@pytest.mark.parametrize(("mean", "alpha"), [(1e9, 0), (1e9, 1e-6), (1e8, 0.5), (2, 0.5), (500, 20)])
def test_dispersions_are_stable_across_scales(estimator, mean, alpha):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1 / alpha, mean * alpha, (400, 9)) if alpha else np.full((400, 9), mean))
    spec = pb.DesignSpec("~ condition", contrast=TREATED, test="lrt", dispersion=estimator, offset="zero", min_count=0)
    fit = spec.fit(as_bulk(counts, sample_table(400, zero=0.0)))
    assert (fit.results["status"] == "ok").all()
    assert fit.genes["dispersion"].median() == pytest.approx(alpha, rel=0.25, abs=1e-10)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("counts", [[5, 50, 9, 70, 4, 41], [7] * 6, [0, 0, 0, 1, 0, 0], [10**9, 1, 0, 3, 10**9, 0]])
def test_one_gene_alone(test, counts):
    fit = pb.DesignSpec("~ condition", contrast=TREATED, test=test, offset="zero", min_count=0).fit(
        as_bulk(counts, sample_table(6, zero=0.0))
    )
    assert 0 <= fit.results["p_value"].item() <= 1
    assert np.isfinite(fit.results["log2_fc"].item())
    assert "nothing is borrowed" in str(fit).replace("\n     ", "")


@pytest.mark.parametrize("normalize", ["tmm", "median_ratio", "upper_quartile", "library_size"])
def test_normalisers_work_when_every_gene_has_a_zero(normalize):
    rng = np.random.default_rng(0)
    depth = np.repeat([1.0, 3.0], 10)
    counts = rng.poisson(np.outer(depth, np.exp(rng.normal(5, 1, 3000)))) * (rng.random((20, 3000)) < 0.2)
    assert (counts == 0).any(axis=0).all()
    fit = pb.DesignSpec("~ condition", contrast=TREATED, normalize=normalize, min_count=0).fit(
        as_bulk(counts, sample_table(20))
    )
    offsets = fit.samples["offset"].to_numpy()
    assert offsets[10:].mean() - offsets[:10].mean() == pytest.approx(np.log(3), abs=0.2)


def test_a_sample_without_counts_is_refused_by_name():
    counts = nb_counts(6)
    counts[4] = 0
    with pytest.raises(pb.PbframeError, match="no counts in 1 sample: s0004"):
        results(counts, sample_table(6))


def screen(targets=30, genes=200):
    rng = np.random.default_rng(0)
    target = ["control"] * 30 + [f"t{i // 3:02}" for i in range(3 * targets)]
    effects = np.outer(np.array(target) == "t00", np.arange(genes) < 10) * np.log(1 / 8)
    samples = sample_table(len(target), target=target, batch=rng.choice(list("abc"), len(target)))
    return simulated_bulk(samples, genes, log_effects=effects)


def test_a_screen_finds_a_knockdown_in_three_samples():
    found = pb.DesignSpec("~ batch + target", contrast=pb.versus("target", reference="control")).fit(screen()).results
    assert found["contrast"].n_unique() == 30
    assert (found["p_adj"][:10] < 0.05).sum() >= 9
    assert (found["p_adj"][10:] < 0.05).sum() <= 5


@pytest.mark.parametrize("test", ["robust_ql", "ql"])
def test_a_screen_holds_the_false_discovery_rate_of_its_contrasts(test):
    targets, genes = 100, 1000
    level = np.append(np.zeros(30, int), np.repeat(np.arange(1, targets + 1), 3))
    spec = pb.DesignSpec("~ batch + target", contrast=pb.versus("target", reference="t000"), test=test)
    shares = []
    for seed in range(3):
        rng = np.random.default_rng([seed, 1])
        truth = rng.choice([-1.5, 0, 1.5], (targets, genes), p=[0.02, 0.96, 0.02])
        samples = sample_table(330, target=[f"t{i:03}" for i in level], batch=rng.choice(list("abc"), 330))
        bulk = simulated_bulk(samples, genes, seed, np.vstack([np.zeros(genes), truth])[level])
        found = spec.fit(bulk).results.with_columns(truth=truth.ravel())
        assert (found.filter(pl.col("truth") != 0)["p_adj"] < 0.05).mean() > 0.85
        shares += [false_share(part) for part in found.partition_by("contrast")]
    assert 0.03 < np.mean(shares) < 0.065


@pytest.mark.parametrize("test", ["robust_ql", "ql"])
def test_local_tests_of_a_screen_are_close_to_a_whole_refit(test, monkeypatch):
    spec = pb.DesignSpec("~ batch + target", contrast=pb.versus("target", reference="control"), test=test)
    local = spec.fit(screen()).results["statistic"]
    monkeypatch.setattr(nested, "MANY_LEVELS", 10**9)
    gap = (local - spec.fit(screen()).results["statistic"]).abs()
    assert 0 < gap.quantile(0.99) < 0.1


@pytest.mark.parametrize("test", TESTS)
def test_eliminating_a_factor_equals_the_dense_solve(test):
    donor = np.arange(24) // 2
    columns = {f"is{level}": (donor == level) * 1.0 for level in range(1, 12)}
    samples = sample_table(24, donor=donor, dose=np.random.default_rng(0).normal(size=24), **columns)
    counts = nb_counts(24, log_effects=np.random.default_rng(1).normal(size=(12, 300))[donor], level=3)
    eliminated, dense = (
        results(counts, samples, f"~ {terms} + dose + condition", test=test, normalize="tmm")
        for terms in ("donor", " + ".join(columns))
    )
    # Shrunk dispersions use a curvature from finite differences, which rounding moves in the fifth digit.
    tolerance = 1e-4 if test in ("lrt", "wald") else 1e-6
    assert_frame_equal(eliminated, dense, rel_tol=tolerance, abs_tol=tolerance)


@pytest.mark.parametrize("test", TESTS)
def test_another_contrast_without_refitting_equals_a_new_fit(test):
    bulk = simulated_bulk(sample_table(12, batch=list("abc") * 4))
    fit = pb.DesignSpec("~ batch + condition", contrast=TREATED, test=test).fit(bulk)
    for contrast in (pb.versus("batch", "c", "b"), pb.term("batch")):
        assert_frame_equal(
            fit.test(contrast), pb.DesignSpec("~ batch + condition", contrast=contrast, test=test).fit(bulk).results
        )


@pytest.mark.parametrize("test", TESTS)
def test_a_joint_test_of_one_column_is_the_two_sided_test(test):
    counts, samples = with_effects(10)[0], sample_table(10)
    joint, single = (results(counts, samples, contrast=contrast, test=test) for contrast in ([TREATED], TREATED))
    assert joint["log2_fc"].is_null().all()
    strong = single["p_value"] < 0.5  # the single robust test also wants the estimates' signs to agree
    assert_allclose(joint["p_value"].filter(strong), single["p_value"].filter(strong), rtol=1e-6)


def test_a_long_frame_pipes_into_the_fit():
    bulk = simulated_bulk(sample_table(6), genes=60)
    spec = pb.DesignSpec("~ condition", contrast=TREATED)
    long = bulk.counts.collect().join(bulk.samples, on="sample")
    assert_frame_equal(long.pipe(spec.fit, sample="sample").results, spec.fit(bulk).results)


@pytest.mark.parametrize("test", TESTS)
def test_tied_counts_of_a_lone_gene_are_no_evidence(test):
    found = results([10, 11] * 3, sample_table(6, zero=0.0), test=test, offset="zero", min_count=0)
    assert found["p_value"].item() > 0.5


def test_intervals_cover_a_strong_decrease():
    truth = np.where(np.arange(3000) < 400, -6.0, 0)
    counts = nb_counts(6, 3000, log_effects=np.outer(np.arange(6) % 2, truth) * np.log(2))
    found = results(counts, sample_table(6), normalize="median_ratio", min_count=0)[:400]
    assert ((found["conf_low"] < -6) & (found["conf_high"] > -6)).mean() > 0.93


def test_a_very_shallow_group_makes_no_discoveries():
    counts = nb_counts(20, 5000, log_effects=-np.log(100) * (np.arange(20) % 2)[:, None], level=3.5)
    found = results(counts, sample_table(20))
    # Pairwise TMM gives -0.73 here.
    assert abs(found.top_k(200, by="mean_log2_cpm")["log2_fc"].median()) < 0.2
    assert (found["p_adj"] < 0.05).sum() == 0
