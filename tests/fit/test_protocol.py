"""What every method shares: offsets by gene, prior weights, an extended design, and its own description."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import optimize, stats
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk

import pbframe as pb
from pbframe.api.check import study_of
from pbframe.fitting.preparation import with_sample_weights
from pbframe.fitting.results import GENE_WEIGHT
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.registry import TESTS
from pbframe.numerics.exposure import Exposure
from pbframe.report.methods_text import methods_text

N, GENES = 12, 20
RNG = np.random.default_rng(0)
SAMPLES = sample_table(N, dose=RNG.normal(size=N), zero=np.zeros(N))
COUNTS = nb_counts(N, GENES)
MATRIX = np.column_stack([np.ones(N), np.arange(N) % 2])


def extended_results(extension, **options):
    bulk = as_bulk(COUNTS, SAMPLES)
    study = study_of(pb.DesignSpec("~ condition", contrast=TREATED, min_count=0, offset="zero", **options), bulk)
    fit = StratumFit.of(
        study.settings,
        study.strata[0],
        study.hypotheses,
        bulk.sums(),
        COUNTS.sum(axis=1) * 1.0,
        np.zeros(N),
        None,
        [extension],
    )
    return fit.results(study.hypotheses, None).drop(GENE_WEIGHT)


@pytest.mark.parametrize("test", TESTS)
def test_a_covariate_added_after_the_counts_equals_one_in_the_formula(test):
    dose = SAMPLES[["dose"]].to_numpy()
    weigh = with_sample_weights if test == "robust_ql" else lambda data: data
    found = extended_results(lambda data: weigh(replace(data, stratum=data.stratum.extended(dose))), test=test)
    spec = pb.DesignSpec("~ dose + condition", contrast=TREATED, min_count=0, offset="zero", test=test)
    assert_frame_equal(found, spec.fit(as_bulk(COUNTS, SAMPLES)).results.drop("p_adj_global"))


def test_offsets_by_gene_equal_statsmodels():
    offsets = RNG.normal(0, 0.5, (N, GENES))
    exposure = Exposure(offsets, np.ones(N))
    found = extended_results(lambda data: replace(data, exposure=exposure), test="lrt", dispersion=0.1)
    for gene, row in enumerate(found.iter_rows(named=True)):
        family = sm.families.NegativeBinomial(alpha=0.1)
        full, null = (
            sm.GLM(COUNTS[:, gene], columns, family, offset=offsets[:, gene]).fit(tol=1e-12)
            for columns in (MATRIX, MATRIX[:, :1])
        )
        assert_allclose(row["log2_fc"] * np.log(2), full.params[1], atol=1e-6)
        assert_allclose(row["statistic"] ** 2, null.deviance - full.deviance, atol=1e-6)


def test_prior_weights_divide_each_sample_s_dispersion():
    weights = RNG.uniform(0.2, 5, N)
    exposure = Exposure(np.zeros((N, 1)), weights)
    found = extended_results(lambda data: replace(data, exposure=exposure), test="wald", dispersion="mle")

    def minus_log_likelihood(parameters, counts):
        size = weights * np.exp(-parameters[2])
        return -stats.nbinom.logpmf(counts, size, size / (size + np.exp(MATRIX @ parameters[:2]))).sum()

    for counts, log2_fc in zip(COUNTS.T[:5], found["log2_fc"], strict=False):
        best = optimize.minimize(minus_log_likelihood, [np.log(counts.mean()), 0, -2], (counts,))
        assert_allclose(log2_fc * np.log(2), best.x[1], atol=1e-3)


def test_editing_a_returned_frame_changes_nothing():
    fit = pb.DesignSpec("~ dose + condition", contrast=TREATED).fit(as_bulk(COUNTS, SAMPLES))
    tables = {
        fit: "results summary methods coefficients genes samples components notices",
        fit.check: "strata contrasts groups members variables overlap notices samples units matrix dropped",
    }
    for owner, names in tables.items():
        for name in names.split():
            before, edited = getattr(owner, name).rows(), getattr(owner, name)
            if edited.height:
                edited[0, edited.columns[-1]] = None
            edited.drop_in_place(edited.columns[0])
            assert getattr(owner, name).rows() == before and getattr(owner, name).width == edited.width + 1, name


def test_each_stratum_describes_the_model_that_it_got():
    donors = [f"d{i // 2}" for i in range(12)] + [f"d{i}" for i in range(12)]
    bulk = simulated_bulk(sample_table(24, donor=donors, tissue=["blood"] * 12 + ["skin"] * 12), by="tissue")
    fit = pb.DesignSpec("~ condition + (1 | donor)", contrast=TREATED, test="ql").fit(bulk)
    blood, skin = fit.methods.iter_rows(named=True)
    assert "mixed model" in blood["model"] and "quasi-likelihood" not in blood["test"]
    assert skin["model"].endswith("linear model with a term for condition.") and "quasi-likelihood" in skin["test"]
    assert "In blood, each gene was fitted by a negative binomial mixed" in methods_text(fit)
    assert "mixed" not in methods_text(fit.spec.fit(bulk.filter(tissue="skin")))


@pytest.mark.parametrize("word", ["N/A", "n/a", "#N/A", "<NA>", " NA "])
def test_a_missing_word_is_missing_in_a_frame_as_in_a_file(word, tmp_path):
    samples = sample_table(N, batch=[word, word, *"aabbaabbab"])
    samples.write_csv(tmp_path / "samples.csv")
    counts = pl.DataFrame(COUNTS.T, samples["sample"].to_list()).with_row_index("gene")
    for table in (samples, tmp_path / "samples.csv"):
        with pytest.raises(pb.PbframeError, match="batch is missing or not finite in 2 samples"):
            pb.DesignSpec("~ batch + condition", contrast=TREATED).check(counts, table)


@pytest.mark.parametrize("key", ["group", "unit", "row", "level", "model", "leverage"])
def test_a_stratum_key_may_have_the_name_of_a_table_s_own_column(key, tmp_path):
    samples = sample_table(16, **{key: ["a"] * 8 + ["b"] * 8})
    fit = pb.DesignSpec("~ condition", contrast=TREATED).fit(simulated_bulk(samples, by=key))
    assert "generalised linear model" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    drawn = fit.plot.gene("g00001", stratum="b").to_dict()["datasets"].popitem()[1]
    assert sorted(row["sample"] for row in drawn) == samples["sample"][8:].to_list()
