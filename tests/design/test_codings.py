"""Orders of levels, codings with arguments, and the less usual things that a formula may hold."""

from datetime import date

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from design.helpers import bulk_of, check, crossed_table, fixed_fit, refusal
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk

import pbframe as pb

TABLE = crossed_table()
LINEAR = pb.coef("C(dose, contr.poly)[.L]")


@pytest.mark.parametrize(
    "formula",
    [
        "~ C(site, contr.poly(scores=[0, 1, 4, 10]))",
        "~ C(batch, [[1, 0], [-1, 1], [0, -1]])",
        "~ C(site, {'trend': [1, 2, 3, 4], 'bend': [1, -1, -1, 1]})",
        "~ C(site, contr.helmert(reverse=False, scale=True)) + C(batch, contr.diff(backward=False))",
        "~ bs(age, df=4, lower_bound=30, upper_bound=60, extrapolation='clip')",
        "~ np.maximum(age, 40) + np.minimum(age / 7, rin)",
    ],
)
def test_the_matrix_is_formulaics(formula):
    expected = formulaic.model_matrix(formula[1:], pd.DataFrame(TABLE.to_dict(as_series=False)))
    matrix = check(formula, simulated_bulk(TABLE, 6), pb.coef(expected.columns[-1])).matrix
    assert matrix.columns == list(expected.columns)
    np.testing.assert_allclose(matrix.to_numpy(), expected.to_numpy(dtype=float), atol=1e-12)


def test_and_and_or():
    bulk = simulated_bulk(TABLE, 6)
    matrix = check("~ condition + I((age > 40) & (sex == 'F') | ~(rin < 9))", bulk).matrix
    assert (matrix[:, -1] == ((TABLE["age"] > 40) & (TABLE["sex"] == "F") | (TABLE["rin"] >= 9)).cast(float)).all()
    for faulty in ("I(age > 40 & rin < 9)", "I(age & rin)"):
        assert "in brackets" in refusal(f"~ condition + {faulty}", bulk)


@pytest.mark.parametrize("coding", ["[[1, 0], [0, 1]]", "[[1, 2], [2, 4], [3, 6]]", "contr.poly(scores=[1, 2])"])
def test_a_coding_that_does_not_fit(coding):
    assert "b0, b1, b2" in refusal(f"~ condition + C(batch, {coding})", simulated_bulk(TABLE, 6))


@pytest.mark.parametrize("saved", [None, "parquet", "feather"])
@pytest.mark.parametrize(("levels", "ordered"), [([1, 2, 10], False), (["low", "mid", "high"], True)])
def test_levels_keep_their_order(tmp_path, levels, ordered, saved):
    samples = sample_table(12).to_pandas().assign(dose=pd.Categorical(np.repeat(levels, 4), levels, ordered))
    if saved:
        getattr(samples, f"to_{saved}")(tmp_path / f"samples.{saved}")
    counts = pd.DataFrame(nb_counts(12, 6).T, list("ABCDEF"), samples["sample"])
    bulk = pb.read_pseudobulk(counts, tmp_path / f"samples.{saved}" if saved else samples)
    linear = check("~ C(dose, contr.poly)", bulk, LINEAR).matrix[:, 1]
    np.testing.assert_allclose(linear, np.repeat([-(0.5**0.5), 0, 0.5**0.5], 4), atol=1e-12)


@pytest.mark.parametrize("levels", [["low", "mid", "high"], ["day1", "day2", "day10"]])
def test_a_coefficient_that_needs_an_order_is_refused_without_one(levels):
    bulk = bulk_of(12, dose=np.repeat(levels, 4))
    assert "levels=[...]" in refusal("~ C(dose, contr.poly)", bulk, LINEAR)
    assert "only the alphabet" in check("~ condition + C(dose, contr.poly)", bulk).notices["message"][0]
    given = f"C(dose, contr.poly, levels={levels})"
    assert check(f"~ {given}", bulk, pb.coef(f"{given}[.L]")).matrix[:, 1].round(9).is_sorted()


def test_genotypes_differ_by_case():
    found = check("~ genotype", bulk_of(12, genotype=["AA", "Aa", "aa"] * 4), pb.versus("genotype", "aa", "Aa"))
    assert found.groups["n_samples"].to_list() == [4, 4]


@pytest.mark.parametrize("written", [lambda day: day, str])
def test_a_date_counts_in_days(written):
    days = np.arange(1, 13) ** 2 // 5 + 1
    matrix = check("~ condition + scale(seen)", bulk_of(12, seen=[written(date(2020, 1, day)) for day in days])).matrix
    np.testing.assert_allclose(matrix[:, -1], (days - days.mean()) / days.std(ddof=1))


def test_a_slope_goes_by_its_column():
    bulk = bulk_of(12, day=[1, 2, 3] * 4)
    one, other = (fixed_fit("~ I(day)", bulk, pb.coef(name)).results["log2_fc"] for name in ("day", "I(day)"))
    assert one.equals(other)


def test_a_stratum_called_kind(tmp_path):
    fit = pb.DesignSpec("~ condition", contrast=TREATED).fit(bulk_of(12, by="kind", kind=["B"] * 6 + ["T"] * 6))
    assert fit.summary["kind"].to_list() == ["B", "T"]
    assert set(fit.notices["kind"]) == {"B", "T"}
    assert fit.report(tmp_path / "report.html").exists()


def test_the_coefficients_of_a_large_screen():
    targets = np.repeat([f"t{number:05}" for number in range(11_000)], 2)
    counts = np.random.default_rng(0).poisson(100, (22_000, 2))
    bulk = as_bulk(counts, sample_table(22_000, target=targets, zero=np.zeros(22_000)))
    fit = fixed_fit("~ target", bulk, pb.versus("target", "t00001", "t00000"), offset="zero")
    means = np.log(counts[:, 0].reshape(-1, 2).mean(axis=1))
    np.testing.assert_allclose(
        fit.coefficients.filter(gene="g00000")["estimate"], [means[0], *means[1:] - means[0]], atol=1e-6
    )


def test_the_check_reports_the_limits_of_a_run(monkeypatch, tmp_path):
    bulk = simulated_bulk(TABLE, 6)
    monkeypatch.setattr("pbframe.design.model_matrix.coefficients.MOST_DENSELY_CODED", 3)
    fit = fixed_fit("~ condition + C(site, contr.sum)", bulk)
    assert fit.check.notices.filter(pl.col("message").str.contains("No table of coefficients")).height
    assert {file.stem for file in fit.write(tmp_path).iterdir()} & {"results", "coefficients"} == {"results"}
    for limit, message in {"api.check.MOST_ROWS": "6 rows", "io.counts.MOST_SUMS": "48 profiles"}.items():
        monkeypatch.setattr(f"pbframe.{limit}", 5)
        assert message in refusal("~ condition", bulk)
