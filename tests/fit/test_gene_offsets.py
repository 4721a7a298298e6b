"""Offsets for each gene and sample, from the table to every answer."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb
from pbframe.methods.registry import TESTS

N, GENES = 12, 400
RNG = np.random.default_rng(0)
SAMPLES = sample_table(N, pair=[f"p{i // 2}" for i in range(N)], zero=np.zeros(N))
OFFSETS = 7 + RNG.normal(0, 0.3, (N, GENES)) + np.outer(np.arange(N) % 2, RNG.normal(0, 1, GENES))
COUNTS = nb_counts(N, GENES, log_effects=OFFSETS - 7)
SPEC = pb.DesignSpec("~ condition", contrast=TREATED)


def table(values=OFFSETS):
    frame = pl.DataFrame(values.T, schema=SAMPLES["sample"].to_list(), orient="row")
    return frame.insert_column(0, pl.Series("gene", [f"g{i:05}" for i in range(GENES)]))


BULK = as_bulk(COUNTS, SAMPLES, gene_offsets=table())


def test_estimates_equal_statsmodels():
    fit = pb.DesignSpec("~ condition", contrast=TREATED, offset="zero", test="wald", dispersion=0.1).fit(BULK)
    matrix, family = sm.add_constant(np.arange(N) % 2), sm.families.NegativeBinomial(alpha=0.1)
    expected = [sm.GLM(COUNTS[:, g], matrix, family, offset=OFFSETS[:, g]).fit().params[1] for g in range(20)]
    assert_allclose(fit.results["log2_fc"][:20] * np.log(2), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        *({"test": test} for test in TESTS),
        {"formula": "~ condition + (1 | pair)"},
        {"formula": "~ pair + condition"},
        {"normalize": "tmm"},
        {"hidden": 1},
    ],
    ids=str,
)
def test_every_method_allows_for_them(options):
    spec = pb.DesignSpec(**{"formula": "~ condition", "contrast": TREATED, **options})
    fit = spec.fit(BULK)
    assert fit.summary["n_discoveries"].item() <= 3
    assert spec.fit(as_bulk(COUNTS, SAMPLES)).summary["n_discoveries"].item() > 50
    assert not fit.samples["outlier"].any()


def test_predictions_and_residuals_follow_them():
    fit = SPEC.fit(BULK)
    expected = fit.predict({"condition": ["control"]})["expected_count"].to_numpy()
    at_typical_offsets = (COUNTS * np.exp(OFFSETS.mean(axis=0) - OFFSETS)).mean(axis=0)
    assert np.median(expected / at_typical_offsets) == pytest.approx(1, abs=0.1)
    assert fit.genes["dispersion"].median() < 0.1
    assert_allclose(fit.counts("g00003")["gene_offset"], OFFSETS[:, 3])
    assert fit.plot.gene("g00003").to_dict()


def test_they_are_matched_by_name_and_survive_filters_and_storage(tmp_path):
    shuffled = table().reverse().select("gene", *reversed(SAMPLES["sample"]))
    shuffled.write_csv(tmp_path / "offsets.csv", separator=";", decimal_comma=True)
    bulk = as_bulk(COUNTS, SAMPLES, gene_offsets=tmp_path / "offsets.csv")
    bulk.filter(pl.col("pair") != "p0").filter_genes(pl.col("gene") != "g00000").write(tmp_path / "bulk.parquet")
    reopened = pb.read_pseudobulk(tmp_path / "bulk.parquet")
    assert_allclose(reopened.sums().gene_offsets, OFFSETS[2:, 1:])
    assert_frame_equal(reopened.samples, SAMPLES[2:], check_dtypes=False)


def test_summed_libraries_pool_them():
    sizes = COUNTS.sum(axis=1)[:2]
    found = as_bulk(COUNTS, SAMPLES, sample="pair", gene_offsets=table()).sums().gene_offsets
    assert_allclose(np.exp(found[0]), sizes @ np.exp(OFFSETS[:2]) / sizes.sum())


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        (table().drop("s0003"), "no column in .* for 1 sample: s0003"),
        (table()[1:], "no row in .* for 1 gene: g00000"),
        (table(np.exp(OFFSETS)), "take the log"),
        (table().with_columns(s0002=None), "'g00000' of sample 's0002' has None"),
    ],
)
def test_a_faulty_table_is_refused(offsets, message):
    with pytest.raises(pb.PbframeError, match=message):
        as_bulk(COUNTS, SAMPLES, gene_offsets=offsets)
