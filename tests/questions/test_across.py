from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk
from typed_study import SPEC, called, planted, typed_bulk, typed_samples

import pbframe as pb

EFFECTS = planted([1, 1, 1, 1], [1, 0, 0, 0])


@pytest.fixture(scope="module")
def fit():
    return SPEC.fit(typed_bulk(EFFECTS))


def by_type(table, column):
    return table[column].to_numpy().reshape(4, -1)


def test_the_estimates_are_sums_of_the_strata(fit):
    own = by_type(fit.results, "log2_fc")
    np.testing.assert_allclose(fit.across.average["log2_fc"], np.nanmean(own, axis=0))
    np.testing.assert_allclose(
        by_type(fit.across.specific, "log2_fc"),
        own - (np.nansum(own, axis=0) - own) / (np.isfinite(own).sum(axis=0) - 1),
        atol=1e-12,
    )
    one, other = fit.across.between("A", "C"), fit.across.between("C", {"cell_type": "A"})
    np.testing.assert_allclose([one["log2_fc"], -other["log2_fc"]], [own[0] - own[2]] * 2)
    np.testing.assert_allclose(one["p_value"], other["p_value"])


def test_shared_and_specific_responses_are_told_apart(fit):
    average, in_a = fit.across.average, called(fit.across.specific.filter(cell_type="A"))
    for differs in (in_a, called(average, "heterogeneity_p_adj"), called(fit.across.between("A", "B"))):
        assert differs[40:80].mean() > 0.8
        assert differs[:40].sum() + differs[80:].sum() <= 6
    assert called(average)[:40].mean() > 0.9


def test_a_difference_has_the_error_of_a_t_test_on_each_donors_difference(fit):
    logs = fit.expression().collect()["log2_cpm"].to_numpy().reshape(4, 12, -1)
    t_test = stats.ttest_ind((logs[0] - logs[1])[1::2], (logs[0] - logs[1])[::2])
    ours = fit.across.between("A", "B")["statistic"].to_numpy()
    assert np.corrcoef(ours, t_test.statistic)[0, 1] > 0.95
    assert np.median(ours / t_test.statistic) == pytest.approx(0.95, abs=0.1)


LIBERAL = pytest.mark.xfail(strict=True, reason="Unclipped scores of very skewed counts reject 7.5% to 7.7%.")


@pytest.mark.parametrize(
    ("donor_deviation", "test"),
    [*product([0, 0.6], ["robust_ql", "voom"]), (0, "lrt"), pytest.param(0.6, "lrt", marks=LIBERAL)],
)
def test_null_p_values_allow_for_shared_donors(donor_deviation, test):
    across = (
        pb.DesignSpec("~ condition", contrast=TREATED, test=test)
        .fit(typed_bulk(0, 1, donor_deviation, genes=1500))
        .across
    )
    for table in (across.average, across.specific, across.between("A", "B")):
        assert 0.025 < (table["p_value"] < 0.05).mean() < 0.075


@pytest.mark.parametrize("formula", ["~ donor + condition", "~ condition + (1 | donor)"])
def test_a_response_that_a_donors_types_share(formula):
    samples = typed_samples(16).with_columns(pair=pl.col("donor"), donor=(pl.col("donor").rank("dense") - 1) // 2)
    specimens = samples["pair"].rank("dense").to_numpy() - 1
    logs = np.random.default_rng(0).normal(0, 0.3, (16, 1000))[specimens]
    bulk = as_bulk(nb_counts(64, 1000, 0, logs), samples.drop("pair"), sample=["donor", "condition"], by="cell_type")
    across = pb.DesignSpec(formula, contrast=TREATED).fit(bulk).across
    for table in (across.average, across.specific):
        assert 0.02 < (table["p_value"] < 0.05).mean() < 0.075


def test_an_equal_effect_is_not_specific_at_a_tenth_of_the_depth():
    depths = np.log([[1], [0.1], [1], [0.03]])
    across = SPEC.fit(typed_bulk(planted([1.5] * 4, each=120), 2, baseline=depths)).across
    assert called(across.specific).sum() == 0


def test_types_that_some_donors_or_genes_lack():
    samples = typed_samples().filter(
        ~pl.col("sample").is_in(["d00B", "d03B"]), (pl.col("cell_type") != "D") | (pl.col("condition") == "control")
    )
    baseline = np.zeros((4, 600))
    baseline[1:, 0] = baseline[:, 1] = -30
    across = SPEC.fit(typed_bulk(EFFECTS, baseline=baseline, samples=samples)).across
    assert across.average["n_strata", "status"][:3].rows() == [(1, "ok"), (0, "low_count"), (3, "ok")]
    assert across.average["heterogeneity_p_value"][0] is None
    assert across.specific.filter(gene="g00000")["status"].to_list() == [
        "not_estimable",
        "low_count",
        "low_count",
        "not_estimable",
    ]
    assert across.borrowed.filter(cell_type="D")["lfsr"].count() == 0


@pytest.mark.parametrize("pattern", [[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 0], [1, -1, 0, 1]])
def test_borrowing_invents_no_effect(pattern):
    effects = 0.6 * planted(pattern, genes=1500, each=250)
    fits = [SPEC.fit(typed_bulk(effects, seed, 0.1, genes=1500)) for seed in (3, 4, 5)]
    before, borrowed = pl.concat(fit.results for fit in fits), pl.concat(fit.across.borrowed for fit in fits)
    found, truth = called(borrowed, "s_value"), np.tile(effects.ravel(), 3) / np.log(2)
    assert np.mean(borrowed["log2_fc"].to_numpy()[found] * truth[found] <= 0) < 0.07
    assert (found & (truth != 0)).sum() > (called(before) & (truth != 0)).sum()
    assert np.square(borrowed["log2_fc"] - truth).mean() < 0.6 * np.square(before["log2_fc"] - truth).mean()
    assert (borrowed["s_value"] <= borrowed["lfsr"] + 1e-12).all()
    assert pl.concat(fit.results for fit in fits).equals(before)


def test_ambient_genes_are_flagged_and_true_changes_are_not():
    baseline = np.zeros((4, 600))
    baseline[0, :20], baseline[1:, :20] = 2, -20
    bulk = typed_bulk(
        planted([1.5, 0, 0, 0], [1.5] * 4, [0, 1.5, 0, 0], each=20), baseline=baseline, donor_deviation=0.1
    )
    counts = bulk.sums().counts.reshape(12, 4, -1).copy()
    counts[:, 1] += np.random.default_rng(0).binomial(counts[:, 0], 0.03)
    flags = SPEC.fit(as_bulk(counts, typed_samples(), sample="donor", by="cell_type")).across.ambient
    leaked = flags.filter(cell_type="B")[:20]
    assert leaked["ambient"].sum() >= 18
    assert set(leaked["source"].drop_nulls()) == {"A"}
    assert flags["ambient"].sum() == leaked["ambient"].sum()


def test_questions_that_have_no_answer(fit):
    for ask, message in [
        (lambda: SPEC.fit(simulated_bulk(sample_table(6), 20)).across, "one stratum"),
        (lambda: fit.across.between("A", "A"), "twice"),
        (lambda: fit.across.between("A", "E"), "no stratum 'E'"),
        (lambda: fit.retest(pb.term("condition")).across, "no one effect"),
    ]:
        with pytest.raises(pb.PbframeError, match=message):
            ask()


def test_a_gene_that_is_switched_off_everywhere_is_shared_and_not_specific():
    effects, baseline = np.zeros((2, 4, 600))
    effects[:, 0], baseline[:, 0] = -30, 2
    fit = SPEC.fit(typed_bulk(effects, baseline=baseline))
    own = fit.results.filter(gene="g00000")
    assert set(own["status"]) == {"zero_group"} and called(own).all()
    assert called(fit.across.average)[0] and not called(fit.across.specific.filter(gene="g00000")).any()
    borrowed = fit.across.borrowed.filter(gene="g00000")
    assert called(borrowed, "s_value").all() and (borrowed["log2_fc"] <= own["conf_high"]).all()


def test_power_follows_the_threshold_and_the_side(fit):
    plain, large, one_sided = (
        one.power(6, 1)["power"][0] for one in (fit, fit.retest(min_log2_fc=1), fit.retest(alternative="less"))
    )
    assert large < 0.01 < plain < one_sided
