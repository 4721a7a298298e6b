"""Values that can be worked out by hand."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from simulate import TREATED, as_bulk, sample_table

import pbframe as pb

LN2 = np.log(2)


def one_gene(counts, formula="~ 1", contrast=None, exposure=1.0, dispersion="moments", fractional=False, **columns):
    samples = sample_table(len(counts), size=np.ones(len(counts)) * exposure, **columns)
    spec = pb.DesignSpec(
        formula, contrast=contrast or pb.coef([1]), offset="log(size)", test="wald", dispersion=dispersion, min_count=0
    )
    return spec.fit(as_bulk(counts, samples, fractional=fractional))


@pytest.mark.parametrize(("counts", "alpha"), [([80, 100, 120, 140], 0.0460), ([40, 50, 60, 50], 0.00667)])
def test_moments(counts, alpha):
    assert one_gene(counts).genes["dispersion"].item() == approx(alpha, rel=1e-3)


@pytest.mark.parametrize("estimator", ["moments", "mle", "cox_reid", "shrunk", "poisson"])
def test_counts_in_proportion_to_exposure_have_no_dispersion(estimator):
    genes = one_gene([50, 100, 150, 200], exposure=np.array([0.5, 1, 1.5, 2]), dispersion=estimator).genes
    assert genes["dispersion"].item() == 0
    assert genes["at_boundary"].item()


@pytest.mark.parametrize("cells_per_sample", [10, 100])
def test_the_error_of_a_mean_does_not_depend_on_the_cells(cells_per_sample):
    names = np.repeat(["a", "b", "c", "d"], cells_per_sample)
    cells = pl.DataFrame({"cell": np.arange(len(names)), "sample": names, "zero": 0.0, "gene": "g"})
    bulk = pb.scan_cells(cells.with_columns(count=100 // cells_per_sample)).pseudobulk("sample")
    fit = pb.DesignSpec("~ 1", contrast=pb.coef([1]), offset="zero", test="wald", dispersion=0.04).fit(bulk)
    error = 100 * fit.coefficients["std_error"].item()
    assert error == approx(11.18, abs=0.005)
    assert 4 * error**2 == approx(500)


def test_variance_of_a_log_ratio():
    row = one_gene([90, 30, 110, 50, 100, 40], "~ condition", TREATED, dispersion=0.05).results.row(0, named=True)
    assert (row["std_error"] * LN2) ** 2 == approx((1 / 100 + 0.05) / 3 + (1 / 40 + 0.05) / 3)
    assert row["fold_change"] == approx(0.4)


def test_wald_statistic():
    means = 100 * np.exp([0, 0.4055])
    alpha = (4 * 0.18**2 - (1 / means).sum()) / 2
    row = one_gene(np.tile(means, 4), "~ condition", TREATED, dispersion=alpha, fractional=True).results.row(
        0, named=True
    )
    assert row["std_error"] * LN2 == approx(0.18)
    assert (row["statistic"], row["p_value"], row["fold_change"]) == approx((2.2528, 0.0243, 1.50), abs=1e-4)
    assert (row["conf_low"] * LN2, row["conf_high"] * LN2) == approx(0.4055 + 0.18 * 1.959964 * np.array([-1, 1]))


def test_expected_counts():
    age, sex = np.array([30.0, 35, 44, 50, 58, 61, 70, 72]), np.array([0, 0, 1, 1, 0, 1, 1, 0])
    size = np.linspace(0.7, 1.4, 8)
    counts = size * np.exp(2 + 0.3 * (np.arange(8) % 2) + 0.018 * (age - 50) + 0.25 * sex)
    fit = one_gene(counts, "~ condition + I(age - 50) + sex", TREATED, size, 0.04, True, age=age, sex=sex)
    found = fit.predict(pl.DataFrame({"condition": ["control", "treated"], "age": 60, "sex": 1, "size": 1.2}))
    assert found["expected_count"].to_list() == approx([13.63, 18.40], abs=0.005)
    assert fit.results["fold_change"].item() == approx(1.350, abs=5e-4)
    assert (found["conf_low"] < found["expected_count"]).all()
    assert (found["conf_low"] * found["conf_high"]).sqrt().to_list() == approx(found["expected_count"].to_list())
