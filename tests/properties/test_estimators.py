"""Invariants of the estimators, on drawn designs and counts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

SEEDS = st.integers(0, 2**32 - 1)
TESTS = st.sampled_from(["robust_ql", "ql", "lrt", "wald", "voom"])
FORMULAS = st.sampled_from(["~ condition", "~ dose + condition", "~ batch + dose + condition"])
NUMBERS = ["log2_fc", "std_error", "log2_fc_shrunk", "p_value"]


@st.composite
def studies(draw, genes=80, lowest=1.5):
    n, seed = draw(st.integers(7, 16)), draw(SEEDS)
    rng = np.random.default_rng(seed)
    samples = sample_table(
        n, dose=rng.normal(size=n), batch=[f"b{i // 2 % 2}" for i in range(n)], exposure=rng.normal(0, 0.3, n)
    )
    effects = np.outer(np.arange(n) % 2, rng.normal(0, 1, genes) * (rng.random(genes) < 0.3))
    return nb_counts(n, genes, seed, effects, level=draw(st.floats(lowest, 8))), samples


def fitted(counts, samples, formula, contrast=TREATED, **options):
    return pb.DesignSpec(formula, contrast=contrast, min_count=0, **options).fit(as_bulk(counts, samples))


def assert_same(one, other):
    assert_allclose(one[NUMBERS].to_numpy(), other[NUMBERS].to_numpy(), rtol=1e-4, atol=1e-6)


@given(studies(), FORMULAS, TESTS, st.sampled_from(["tmm", "median_ratio", "upper_quartile"]), SEEDS)
def test_the_order_of_samples_and_genes_changes_nothing(study, formula, test, normalize, seed):
    counts, samples = study
    rows, columns = (np.random.default_rng(seed).permutation(size) for size in counts.shape)
    renamed = samples[rows].with_columns(samples["sample"])
    shuffled = fitted(counts[rows][:, columns], renamed, formula, test=test, normalize=normalize).results
    assert_same(shuffled, fitted(counts, samples, formula, test=test, normalize=normalize).results[columns])


@given(studies(genes=12), SEEDS)
def test_splitting_cells_changes_nothing(study, seed):
    bulk = as_bulk(*study)
    whole = bulk.counts.collect().join(bulk.samples, on="sample").with_columns(cell="sample")
    part = np.random.default_rng(seed).binomial(whole["count"], 0.3)
    halves = pl.concat(
        [whole.with_columns(count=part), whole.with_columns(pl.col("count") - part, pl.col("cell") + "'")]
    )
    spec = pb.DesignSpec("~ condition", contrast=TREATED, min_count=0, offset="exposure")
    assert_frame_equal(
        *(spec.fit(pb.scan_cells(cells).pseudobulk("sample", min_cells=1)).results for cells in (whole, halves))
    )


@given(studies(), FORMULAS, TESTS, st.sampled_from([0, 0.5]))
def test_reversing_a_contrast_negates_its_estimate_and_keeps_its_p_value(study, formula, test, threshold):
    fit = fitted(*study, formula, test=test, min_log2_fc=threshold)
    back = fit.test(pb.versus("condition", "control", "treated"))
    assert_same(back.with_columns(-pl.col("log2_fc", "log2_fc_shrunk")), fit.results)
    assert_allclose(-back["conf_high"].to_numpy(), fit.results["conf_low"].to_numpy(), rtol=1e-4, atol=1e-5)


@given(studies(), FORMULAS, st.floats(0, 2), st.floats(-10, 10))
def test_shifting_the_offsets_moves_only_the_intercept(study, formula, alpha, shift):
    offsets = ("exposure", f"exposure + {shift}")
    before, after = (
        fitted(*study, formula, test="wald", dispersion=alpha, offset=offset).coefficients for offset in offsets
    )
    moved = before["estimate"] - after["estimate"]
    assert_allclose(moved, shift * (before["coefficient"] == "Intercept").to_numpy(), atol=1e-5)


@given(studies(), FORMULAS, st.sampled_from(["shrunk", "cox_reid", "mle", "moments", "poisson", 100.0]))
def test_the_score_is_zero_and_the_dispersion_not_negative(study, formula, estimator):
    fit = fitted(*study, formula, test="lrt", dispersion=estimator)
    assert "not_converged" not in fit.results["status"]
    alpha = fit.genes["dispersion"].drop_nulls().to_numpy()[:, None]
    counts, means = (
        column.to_numpy().reshape(len(alpha), -1) for column in fit.residuals.collect()["observed", "fitted"]
    )
    assert (alpha >= 0).all()
    assert_allclose(((counts - means) / (1 + alpha * means)) @ fit.check.matrix.to_numpy(), 0, atol=1e-5)


@given(studies(genes=1, lowest=6), FORMULAS, st.sampled_from(["mle", "cox_reid"]))
def test_no_nearby_dispersion_has_a_higher_objective(study, formula, estimator):
    def objective(alpha):
        fit = fitted(*study, formula, test="wald", dispersion=alpha, offset="exposure")
        counts, means = fit.residuals.collect()["observed", "fitted"].to_numpy().T
        matrix, size = fit.check.matrix.to_numpy(), 1 / max(alpha, 1e-300)
        value = (
            (stats.nbinom(size, size / (size + means)) if alpha > 1e-9 else stats.poisson(means)).logpmf(counts).sum()
        )
        return (
            value
            - (estimator == "cox_reid") * np.linalg.slogdet(matrix.T * (means / (1 + alpha * means)) @ matrix)[1] / 2
        )

    best = fitted(*study, formula, test="wald", dispersion=estimator, offset="exposure").genes["dispersion"].item()
    assert objective(best) >= max(objective(0.99 * best), objective(1.01 * best + 1e-6)) - 1e-7


@given(studies(), FORMULAS, st.sampled_from(["lrt", "wald"]))
def test_the_negative_binomial_tends_to_poisson(study, formula, test):
    assert_same(*(fitted(*study, formula, test=test, dispersion=alpha).results for alpha in (1e-14, "poisson")))


@given(studies(), FORMULAS, TESTS)
def test_shrunk_values_lie_between_raw_and_prior_and_adjustment_keeps_order(study, formula, test):
    """Only the bounds. test_shrinkage.py checks that what lies between them is a better estimate."""
    fit = fitted(*study, formula, test=test)
    genes, results = fit.genes.drop_nulls("dispersion"), fit.results.drop_nulls("p_value").sort("p_value")
    assert (
        (genes["dispersion"] - genes["dispersion_raw"]) * (genes["dispersion"] - genes["dispersion_trend"]) <= 0
    ).all()
    assert (results["log2_fc_shrunk"] * (results["log2_fc"] - results["log2_fc_shrunk"]) >= 0).all()
    assert (results["p_adj"] >= results["p_value"]).all()
    assert results["p_adj"].is_sorted()


@given(SEEDS, TESTS, st.sampled_from([1, 5]))
def test_the_thread_count_changes_nothing(seed, test, threads):
    bulk = as_bulk(nb_counts(100, 1000, seed), sample_table(100))
    spec = pb.DesignSpec("~ condition", contrast=TREATED, test=test)
    with ThreadPoolExecutor(threads) as pool:
        assert spec.fit(bulk, executor=pool).results.equals(spec.fit(bulk).results)
