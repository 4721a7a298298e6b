"""The default's filter, normaliser, weights and hidden factors, on data whose truth is known."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

GENES = 2000


def fitted(counts, formula="~ condition", samples=None, **options):
    samples = sample_table(len(counts)) if samples is None else samples
    return pb.DesignSpec(formula, contrast=TREATED, **options).fit(as_bulk(counts, samples))


def called(fit):
    return (fit.results["p_adj"] < 0.05).fill_null(False).to_numpy()


def treated(n):
    return np.arange(n) % 2


def first(share):
    return np.arange(GENES) < share * GENES


def messages(fit, kind):
    return fit.notices.filter(kind=kind)["message"].to_list()


@pytest.mark.parametrize("min_count", ["auto", 0])
def test_a_shallow_group_is_not_biased(min_count):
    counts = nb_counts(16, GENES, level=2.0)
    counts[1::2] = np.random.default_rng(0).binomial(counts[1::2], 0.1)
    fit = fitted(counts, min_count=min_count)
    assert abs(fit.results.top_k(500, by="mean_log2_cpm")["log2_fc"].median()) < 0.06
    assert called(fit).sum() <= 1


def test_a_quarter_of_the_genes_may_rise():
    counts = nb_counts(16, GENES, log_effects=np.outer(treated(16), first(0.25)))
    robust, trimmed = fitted(counts), fitted(counts, normalize="tmm")
    assert abs(robust.results.filter(~first(0.25))["log2_fc"].median()) < 0.03
    assert called(robust)[~first(0.25)].sum() < 0.06 * called(robust).sum()
    assert messages(robust, "normalisation") == []
    assert abs(trimmed.results.filter(~first(0.25))["log2_fc"].median()) > 0.1
    assert 'normalize="robust"' in messages(trimmed, "normalisation")[0]


def test_two_halves_cannot_be_told_apart():
    counts = nb_counts(16, GENES, log_effects=np.outer(treated(16), first(0.48)))
    assert "which half moved" in messages(fitted(counts), "normalisation")[0]


def test_the_normaliser_does_not_depend_on_the_coding():
    samples = sample_table(18, batch=list("abc") * 6)
    counts = nb_counts(18, GENES, log_effects=np.outer(treated(18), first(0.2)))
    one, other = (fitted(counts, formula, samples) for formula in ("~ batch + condition", "~ 0 + condition + batch"))
    assert_allclose(one.samples["offset"], other.samples["offset"], atol=1e-5)


@pytest.mark.parametrize("normalize", ["robust", "tmm", "median_ratio", "upper_quartile"])
@pytest.mark.parametrize("left", [20, 500])
def test_one_nearly_empty_sample_makes_no_false_genes(normalize, left):
    effects = np.outer(treated(12), 2.0 * first(0.02))
    counts = nb_counts(12, GENES, log_effects=effects)
    counts[0] = np.random.default_rng(0).binomial(counts[0], left / counts[0].sum())
    found = called(fitted(counts, normalize=normalize))
    assert found[~first(0.02)].sum() <= 6
    assert found[first(0.02)].mean() > 0.9


def test_gene_weights_favour_information_and_never_undercut_a_p_value():
    counts = nb_counts(12, GENES, log_effects=np.outer(treated(12), first(0.1)), level=0.5)
    weighted, even = (fitted(counts, min_count=min_count) for min_count in ("auto", 0))
    assert called(weighted).sum() > called(even).sum()
    assert (weighted.results["p_adj"] >= weighted.results["p_value"]).all()
    assert_allclose(weighted.results["p_adj_global"], weighted.results["p_adj"])


def test_a_small_noisy_group_is_weighted_and_named():
    noisy = np.arange(30) < 6
    samples = sample_table(30, condition=np.where(noisy, "treated", "control"))
    noise = np.random.default_rng(0).normal(-0.18, 0.6, (30, GENES)) * noisy[:, None]
    counts = nb_counts(30, GENES, log_effects=noise)
    fit = fitted(counts, samples=samples)
    assert (fit.results["p_value"] < 0.05).mean() < 0.075
    assert (fitted(counts, samples=samples, test="ql").results["p_value"] < 0.05).mean() > 0.15
    assert fit.samples.filter(noisy)["weight"].max() < fit.samples.filter(~noisy)["weight"].min() / 3
    assert "condition = treated" in messages(fit, "noisy_group")[0]
    assert not fit.samples["outlier"].any()


def test_samples_of_few_cells_weigh_less():
    cells = np.geomspace(10, 1000, 20).round().astype(int)
    noise = np.random.default_rng(0).normal(size=(20, GENES)) * np.sqrt(3 / cells)[:, None]
    weights = fitted(nb_counts(20, GENES, log_effects=noise), samples=sample_table(20, n_cells=cells)).samples["weight"]
    assert np.corrcoef(np.log(weights), np.log(cells))[0, 1] > 0.9


def test_no_p_value_is_exactly_one():
    counts = nb_counts(10, GENES, log_effects=0.4 * np.random.default_rng(0).standard_t(3, (10, GENES)).clip(-8, 8))
    assert fitted(counts).results["p_value"].max() < 1


@pytest.mark.parametrize("test", ["robust_ql", "ql", "lrt", "wald"])
def test_a_threshold_test_holds_for_groups_of_zeros(test):
    means = np.where(treated(8)[:, None], 0.3, 1.2) * np.ones(4000)  # a log2 fold change of exactly -2
    counts = np.random.default_rng(0).poisson(means)
    samples = sample_table(8, zero=np.zeros(8))
    found = fitted(counts, samples=samples, test=test, offset="zero", min_count=0, min_log2_fc=2).results
    assert (found["status"] == "zero_group").sum() > 500
    assert (found["p_value"] < 0.05).mean() < 0.055


def with_a_batch(n=24):
    rng = np.random.default_rng(0)
    batch = rng.normal(size=n) + 0.8 * treated(n)  # partly confounded
    effects = np.outer(batch, rng.normal(0, 0.35, GENES)) + np.outer(treated(n), 0.5 * first(0.1))
    return nb_counts(n, GENES, log_effects=effects), batch


@pytest.mark.parametrize("hidden", ["auto", 1])
def test_a_hidden_factor_is_found_and_keeps_the_true_effects(hidden):
    counts, batch = with_a_batch()
    plain, adjusted = fitted(counts), fitted(counts, hidden=hidden)
    assert "One unexplained factor" in messages(plain, "hidden_factor")[0]
    assert messages(adjusted, "hidden_factor") == []
    assert abs(np.corrcoef(adjusted.samples["hidden_1"], batch)[0, 1]) > 0.98
    assert "hidden_2" not in adjusted.samples.columns
    known = fitted(counts, "~ batch + condition", sample_table(len(batch), batch=batch))
    assert called(adjusted)[first(0.1)].sum() > 0.8 * called(known)[first(0.1)].sum()
    assert called(plain)[~first(0.1)].sum() > 0.5 * called(plain).sum()
    assert called(adjusted)[~first(0.1)].sum() < 0.08 * called(adjusted).sum()


def test_no_factor_is_invented_and_too_many_are_announced():
    counts = nb_counts(8, GENES)
    assert fitted(counts, hidden="auto").results.equals(fitted(counts).results)
    assert "only 3 of the 5" in messages(fitted(counts, hidden=5), "hidden_factor")[0]


def test_intervals_cover():
    truth = np.random.default_rng(1).normal(0, 0.6, GENES) * first(0.3)
    found = fitted(nb_counts(10, GENES, log_effects=np.outer(treated(10), truth), level=3)).results
    covered = found.select(pl.lit(pl.Series(truth / np.log(2))).is_between("conf_low", "conf_high")).to_series()
    assert covered.mean() > 0.93


def test_one_noisy_sample_is_no_hidden_factor():
    noise = np.random.default_rng(0).normal(0, 0.8, (16, GENES)) * (np.arange(16) == 3)[:, None]
    assert "hidden_1" not in fitted(nb_counts(16, GENES, log_effects=noise), hidden="auto").samples.columns
