import numpy as np
import polars as pl
import pytest
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

CONTRASTS = {
    "between": TREATED,
    "within": pb.versus("visit", "late", "early"),
    "both": [TREATED, pb.versus("visit", "late", "early")],
}
FORMULA = "~ condition + visit + (1 | donor)"


def repeated(donors, genes=1500, spread=0.4, seed=0):
    donor = np.repeat(np.arange(donors), np.arange(donors) // 2 % 4 + 1)
    visit = np.where(np.arange(len(donor)) % 2, "late", "early")
    samples = sample_table(len(donor), donor=donor, condition=np.where(donor % 2, "treated", "control"), visit=visit)
    effects = np.random.default_rng([seed, 1]).normal(0, spread, (donors, genes))[donor]
    return nb_counts(len(donor), genes, seed, effects), samples


@pytest.mark.parametrize("test", ["robust_ql", "ql", "wald"])
@pytest.mark.parametrize("donors", [6, 20])
def test_null_contrasts_reject_at_their_level(donors, test):
    fit = pb.DesignSpec(FORMULA, contrast=CONTRASTS, test=test).fit(as_bulk(*repeated(donors)))
    rates = fit.results.group_by("contrast").agg((pl.col("p_value") < 0.05).mean())["p_value"]
    assert rates.is_between(0.025, 0.075).all()
    assert (fit.results["status"] == "not_converged").mean() < 0.005


def test_ignoring_the_donor_overstates_the_evidence():
    found = pb.DesignSpec("~ condition + visit", contrast=TREATED, unit="sample").fit(as_bulk(*repeated(20))).results
    assert (found["p_value"] < 0.05).mean() > 0.12


def test_a_contrast_between_donors_is_judged_on_the_donors():
    counts, samples = repeated(16, spread=1.5, genes=200)
    found = (
        pb.DesignSpec(FORMULA, contrast=CONTRASTS, test="wald", dispersion="cox_reid")
        .fit(as_bulk(counts, samples))
        .results
    )
    df = dict(found.group_by("contrast").agg(pl.col("df_den").median()).iter_rows())
    assert df["between"] == pytest.approx(16 - 2, abs=0.5)
    assert 8 < df["within"] <= 12 - 1  # twelve donors have both visits, some of them twice


@pytest.mark.parametrize("spread", [0, 0.5])
def test_both_variances_are_recovered_and_shrunk(spread):
    genes = (
        pb.DesignSpec(FORMULA, contrast=TREATED).fit(as_bulk(*repeated(24, 600, spread))).genes.drop_nulls("dispersion")
    )
    assert genes["unit_variance"].median() == pytest.approx(spread**2, abs=0.025)
    assert genes["dispersion"].median() == pytest.approx(0.06, abs=0.015)
    assert genes["unit_variance"].std() < genes["unit_variance_raw"].std()
    assert ((genes["unit_variance_raw"] == 0).mean() > 0.3) == (spread == 0)


def test_the_default_resists_an_extreme_donor():
    counts, samples = repeated(24, 400, spread=0.1)
    counts[(samples["donor"] == 7).to_numpy(), :40] *= 30
    plain, robust = (
        pb.DesignSpec(FORMULA, contrast=TREATED, test=test).fit(as_bulk(counts, samples)).results[:40]
        for test in ("ql", "robust_ql")
    )
    assert (robust["p_value"] < 0.05).sum() <= 2
    assert robust["statistic"].mean() < 0.8 * plain["statistic"].mean()


def test_real_effects_a_zero_group_and_predictions():
    counts, samples = repeated(12, 400, spread=0.2)
    treated = (samples["condition"] == "treated").to_numpy()
    counts[treated, :20] *= 8
    counts[:, 20] = np.where(treated, 60, 0)
    fit = pb.DesignSpec(FORMULA, contrast=TREATED).fit(as_bulk(counts, samples))
    assert (fit.results["p_adj"][:21] < 0.01).all()
    assert fit.results["status"][20] == "zero_group"
    expected = fit.predict(pl.DataFrame({"condition": ["control", "treated"], "visit": "late"}), "g00000")[
        "expected_count"
    ]
    assert expected[1] / expected[0] == pytest.approx(fit.results["fold_change"][0])
