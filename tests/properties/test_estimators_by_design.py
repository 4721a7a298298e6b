"""The invariants of test_estimators.py, on paired, interaction, random-intercept and screen designs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

SEEDS = st.integers(0, 2**32 - 1)
FEW = settings(max_examples=max(settings().max_examples // 6, 1))
NUMBERS = ["log2_fc", "std_error", "log2_fc_shrunk", "df_den", "p_value"]

WOMEN, MEN = (pb.versus("condition", "treated", "control", sex=sex) for sex in "FM")
DESIGNS = {
    "paired": ("~ donor + dose + condition", {"within": TREATED}),
    "interaction": ("~ dose + sex * condition", {"simple": WOMEN, "difference": WOMEN - MEN}),
    "random": ("~ sex + dose + condition + (1 | donor)", {"within": TREATED, "between": pb.versus("sex", "M", "F")}),
    "screen": (
        "~ dose + target",
        {"control": pb.versus("target", "t01", "t00"), "two targets": pb.versus("target", "t02", "t21")},
    ),
}
FIXED = [design for design in DESIGNS if design != "random"]
CASES = [
    (design, test)
    for design in DESIGNS
    for test in ["robust_ql", "ql", "wald", "lrt", "voom"]
    if design in FIXED or test not in ("lrt", "voom")
]
every_case = pytest.mark.parametrize(("design", "test"), CASES)


@dataclass(frozen=True)
class Study:
    formula: str
    contrasts: dict
    counts: np.ndarray
    samples: pl.DataFrame

    def fit(self, executor=None, **options):
        spec = pb.DesignSpec(self.formula, contrast=self.contrasts, min_count=0, **options)
        return spec.fit(as_bulk(self.counts, self.samples), executor=executor)


def simulate(design, seed, genes=60, donors=None):
    rng = np.random.default_rng([seed, 1])
    donors = donors or rng.integers(6, 10)
    if design == "screen":  # controls, and 22 targets of two to four samples
        group = np.repeat(np.arange(23), [12, *rng.integers(2, 5, 22)])
        columns = {"target": [f"t{i:02}" for i in group]}
    else:
        sizes = {"paired": 2, "interaction": 2, "random": [2, 2, 3, 3, *rng.integers(1, 5, donors - 4)]}[design]
        group = np.repeat(np.arange(donors), sizes)
        columns = {"sex": np.where(group % 2, "M", "F")}
        if design != "interaction":
            columns["donor"] = [f"d{i:02}" for i in group]
    n = len(group)
    samples = sample_table(n, **columns, dose=rng.normal(size=n), exposure=rng.normal(0, 0.3, n))
    if design == "screen":  # a covariate that differed much between targets would force a whole refit
        samples = samples.with_columns(pl.col("dose") - 0.7 * pl.col("dose").mean().over("target"))
    effects = rng.normal(0, 0.4, (group.max() + 1, genes))[group] + np.outer(samples["dose"], rng.normal(0, 0.2, genes))
    if design != "screen":
        effects += np.outer(np.arange(n) % 2, rng.normal(0, 1, genes) * (rng.random(genes) < 0.3))
    return Study(*DESIGNS[design], nb_counts(n, genes, seed, effects, level=rng.uniform(3, 7)), samples)


def assert_same(one, other):
    assert one["p_value"].is_not_null().mean() > 0.9  # nulls would be equal too
    assert one["status"].to_list() == other["status"].to_list()
    assert_allclose(one[NUMBERS].to_numpy(), other[NUMBERS].to_numpy(), rtol=1e-4, atol=1e-6)


@every_case
@FEW
@given(seed=SEEDS)
def test_the_order_of_samples_and_genes_changes_nothing(design, test, seed):
    study = simulate(design, seed)
    rows, columns = (np.random.default_rng(seed).permutation(size) for size in study.counts.shape)
    renamed = study.samples[rows].with_columns(study.samples["sample"])
    shuffled = replace(study, counts=study.counts[rows][:, columns], samples=renamed).fit(test=test).results
    assert_same(shuffled, study.fit(test=test).results[np.append(columns, columns + len(columns))[: shuffled.height]])


@every_case
@FEW
@given(seed=SEEDS, threshold=st.sampled_from([0, 0.5]))
def test_reversing_a_contrast_negates_its_estimate_and_keeps_its_p_value(design, test, seed, threshold):
    study = simulate(design, seed)
    fit = study.fit(test=test, min_log2_fc=threshold)
    back = fit.test({name: -contrast for name, contrast in study.contrasts.items()})
    assert_same(back.with_columns(-pl.col("log2_fc", "log2_fc_shrunk")), fit.results)
    assert_allclose(-back["conf_high"].to_numpy(), fit.results["conf_low"].to_numpy(), rtol=1e-4, atol=1e-5)


@every_case
@FEW
@given(seed=SEEDS)
def test_reference_levels_and_the_scale_of_a_covariate_change_no_contrast(design, test, seed):
    study = simulate(design, seed)
    factors = [name for name in ("condition", "sex", "donor", "target") if name in study.samples]
    backwards = [pl.col(name).cast(pl.Enum(study.samples[name].unique().sort(descending=True))) for name in factors]
    recoded = replace(study, samples=study.samples.with_columns(*backwards, dose=50 + 10 * pl.col("dose")))
    one, other = study.fit(test=test), recoded.fit(test=test)
    assert one.check.matrix.columns != other.check.matrix.columns
    assert_same(one.results, other.results)


@every_case
@FEW
@given(seed=SEEDS)
def test_a_contrast_has_one_result_whatever_else_is_asked(design, test, seed):
    study = simulate(design, seed)
    name, contrast = list(study.contrasts.items())[-1]
    among = replace(study, contrasts={"dose": pb.coef("dose"), **study.contrasts}).fit(test=test).results
    assert_same(replace(study, contrasts={name: contrast}).fit(test=test).results, among.filter(contrast=name))


@pytest.mark.parametrize("design", DESIGNS)
@FEW
@given(seed=SEEDS, alpha=st.floats(0, 2), shift=st.floats(0.1, 10) | st.floats(-10, -0.1))
def test_shifting_the_offsets_moves_only_the_intercept(design, seed, alpha, shift):
    study, dispersion = simulate(design, seed), alpha if design in FIXED else "cox_reid"
    before, after = (
        study.fit(test="wald", dispersion=dispersion, offset=offset) for offset in ("exposure", f"exposure + {shift}")
    )
    moved = before.coefficients["estimate"] - after.coefficients["estimate"]
    assert_allclose(moved, shift * (before.coefficients["coefficient"] == "Intercept").to_numpy(), atol=1e-5)
    assert_same(before.results, after.results)


def scores(fit):
    """Of each sample's log mean, for the genes without a zero: a group of zeros has no finite fit."""
    assert "not_converged" not in fit.results["status"]
    genes = fit.genes.drop_nulls("dispersion")
    alpha = genes["dispersion"].to_numpy()[:, None]
    counts, means = (
        column.to_numpy().reshape(len(alpha), -1) for column in fit.residuals.collect()["observed", "fitted"]
    )
    whole = counts.all(axis=1)
    assert (alpha >= 0).all()
    assert whole.mean() > 0.3
    return ((counts - means) / (1 + alpha * means))[whole], np.log(means[whole]), genes.filter(whole)


@pytest.mark.parametrize("estimator", ["shrunk", "cox_reid", "mle", "moments", "poisson"])
@pytest.mark.parametrize("design", FIXED)
@FEW
@given(seed=SEEDS)
def test_the_score_is_zero(design, estimator, seed):
    fit = simulate(design, seed).fit(test="lrt", dispersion=estimator)
    assert_allclose(scores(fit)[0] @ fit.check.matrix.to_numpy(), 0, atol=1e-5)


@pytest.mark.parametrize("estimator", ["shrunk", "cox_reid"])
@FEW
@given(seed=SEEDS)
def test_the_penalised_score_of_a_random_intercept_is_zero(estimator, seed):
    """A donor's effect is then its variance times the score of its samples. `mle` maximises another objective."""
    study = simulate("random", seed)
    fit = study.fit(test="wald", dispersion=estimator, offset="exposure")
    (score, log_means, genes), matrix = scores(fit), fit.check.matrix.to_numpy()
    assert_allclose(score @ matrix, 0, atol=1e-5)
    coefficients = fit.coefficients.filter(pl.col("gene").is_in(genes["gene"].to_list()))["estimate"].to_numpy()
    effects = log_means - study.samples["exposure"].to_numpy() - coefficients.reshape(genes.height, -1) @ matrix.T
    donor, variance = study.samples["donor"].to_numpy(), genes["unit_variance"].to_numpy()[:, None]
    assert variance.min() >= 0 and variance.max() > 0.01
    assert_allclose(effects, variance * (score @ (donor[:, None] == donor)), atol=1e-5)


@pytest.mark.parametrize("test", ["lrt", "wald"])
@pytest.mark.parametrize("design", FIXED)
@FEW
@given(seed=SEEDS)
def test_the_negative_binomial_tends_to_poisson(design, test, seed):
    assert_same(*(simulate(design, seed).fit(test=test, dispersion=alpha).results for alpha in (1e-14, "poisson")))


@every_case
@FEW
@given(seed=SEEDS)
def test_shrunk_values_lie_between_raw_and_prior_and_adjustment_keeps_order(design, test, seed):
    fit = simulate(design, seed).fit(test=test)
    for name in ["dispersion"] if design in FIXED else ["dispersion", "unit_variance"]:
        raw, trend, final = fit.genes.drop_nulls(name)[f"{name}_raw", f"{name}_trend", name]
        assert len(final) > 50 and ((final - raw) * (final - trend) <= 0).all()
    for results in fit.results.drop_nulls("p_value").sort("p_value").partition_by("contrast"):
        assert (results["log2_fc_shrunk"] * (results["log2_fc"] - results["log2_fc_shrunk"]) >= 0).all()
        assert (results["p_adj"] >= results["p_value"]).all()
        assert results["p_adj"].is_sorted()


class CountingPool(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *args, **kwargs):
        self.tasks += 1
        return super().submit(*args, **kwargs)


@every_case
def test_the_thread_count_changes_nothing(design, test):
    study = simulate(design, 0, genes=1500, donors=40)
    expected = study.fit(test=test).results
    for threads in (1, 5):
        with CountingPool(threads) as pool:
            assert study.fit(pool, test=test).results.equals(expected)
        assert pool.tasks > 1


@pytest.mark.parametrize("seed", range(3))
def test_these_screens_take_the_local_test(seed):
    """It is near a whole refit and not equal to it. A numeric column in place of the levels forces that refit."""
    study, options = simulate("screen", seed), {"test": "lrt", "dispersion": 0.1, "offset": "exposure"}
    indicators = {f"x{i}": (pl.col("target") == f"t{i:02}").cast(float) for i in range(1, 23)}
    contrasts = {"control": pb.coef("x1"), "two targets": pb.coef("x2") - pb.coef("x21")}
    dense = Study(
        f"~ dose + {' + '.join(indicators)}", contrasts, study.counts, study.samples.with_columns(**indicators)
    )
    local, whole = (each.fit(**options).results for each in (study, dense))
    usable = (local["status"] == "ok") & (whole["status"] == "ok")
    assert_allclose(local["log2_fc"].filter(usable), whole["log2_fc"].filter(usable), atol=1e-5)
    assert_allclose(local["statistic"].filter(usable), whole["statistic"].filter(usable), rtol=0.03, atol=1e-3)
    assert (local["statistic"] - whole["statistic"]).filter(usable).abs().max() > 1e-6
