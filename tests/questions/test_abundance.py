import numpy as np
import polars as pl
import pytest
from scipy import stats
from typed_study import SPEC, typed_samples

import pbframe as pb

RNG = np.random.default_rng(0)
TABLE = typed_samples(16).drop("sample")
MEANS = np.tile([200, 100, 60, 4], 16) * np.where((TABLE["cell_type"] == "A") & (TABLE["condition"] == "treated"), 3, 1)
TABLE = TABLE.with_columns(n_cells=RNG.poisson(MEANS * RNG.gamma(60, 1 / 60, 64)) * (np.arange(64) != 3))
NUMBERS = TABLE["n_cells"].to_numpy().reshape(16, 4)
CELLS = TABLE.drop("n_cells")[np.repeat(np.arange(64), NUMBERS.ravel())].with_row_index("cell")
BULK = pb.scan_cells(CELLS.with_columns(gene=pl.lit("G"), count=1)).pseudobulk("donor", by="cell_type")


def test_every_route_counts_small_and_empty_profiles(tmp_path):
    BULK.write(tmp_path / "sums.parquet")
    BULK.abundance().write(tmp_path / "numbers.parquet")
    routes = [
        BULK.abundance(),
        pb.read_pseudobulk(tmp_path / "sums.parquet").abundance(),
        pb.read_pseudobulk(tmp_path / "numbers.parquet"),
        BULK.filter(~pl.col("n_cells").is_between(40, 55)).abundance(),
        *(
            pb.read_abundance(table, sample="donor", by="cell_type")
            for table in (CELLS, TABLE, TABLE.filter(pl.col("n_cells") > 0))
        ),
    ]
    assert BULK.small_profiles.height > 10
    for numbers in routes:
        assert np.array_equal(numbers.sums().counts, NUMBERS)
        assert (numbers.feature, numbers.notices) == ("cell_type", ())


def test_whole_samples_and_types_can_be_filtered_out():
    numbers = BULK.filter(pl.col("donor") != "d00", pl.col("cell_type") != "B").abundance()
    assert np.array_equal(numbers.sums().counts, NUMBERS[1:, [0, 2, 3]])
    assert "leave out B" in numbers.notices[0]


def test_a_sample_whose_profiles_are_all_small_counts():
    few = pl.concat([CELLS, CELLS[:3].with_columns(cell=pl.col("cell") + 10**6, donor=pl.lit("tiny"))])
    numbers = pb.scan_cells(few.with_columns(gene=pl.lit("G"), count=1)).pseudobulk("donor", by="cell_type").abundance()
    assert numbers.samples.row(-1) == ("tiny", 3, "control")


def test_the_estimate_is_the_change_in_share():
    fit = SPEC.fit(BULK.abundance())
    shares = NUMBERS / NUMBERS.sum(axis=1, keepdims=True)
    assert fit.results.columns[:2] == ["contrast", "cell_type"]
    np.testing.assert_allclose(
        fit.results["log2_fc"], np.log2(shares[1::2].mean(axis=0) / shares[::2].mean(axis=0)), atol=0.06
    )
    assert fit.results["log2_fc"].sign().to_list() == [1, -1, -1, -1]
    assert fit.notices.is_empty()


def test_against_a_reference_it_is_a_test_of_log_ratios():
    results = SPEC.fit(BULK.abundance(reference="B")).results
    ratios = np.log(NUMBERS[:, [0, 2]] / NUMBERS[:, [1]])
    np.testing.assert_allclose(
        results["statistic"][[0, 2]], stats.ttest_ind(ratios[1::2], ratios[::2]).statistic, rtol=0.15
    )
    assert results["log2_fc"][0] == pytest.approx(np.log2(3), abs=0.25)
    assert results["status"][1] == "not_estimable"


def test_a_fit_of_cell_numbers_does_what_any_fit_does(tmp_path):
    fit = SPEC.fit(BULK.abundance())
    for table in (
        fit.genes,
        fit.coefficients,
        fit.counts("A"),
        fit.residuals.filter(cell_type="A").collect(),
        fit.predict({"condition": ["treated"]}),
    ):
        assert "cell_type" in table.columns
    assert pb.load(fit.write(tmp_path)).results.equals(fit.results)
    assert "cell_type" in repr(fit)
    assert fit.report(tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.rename({"n_cells": "n"}), "rename n to n_cells"),
        (TABLE.with_columns(pl.col("n_cells") / 7), "not proportions"),
        (TABLE.filter(cell_type="A"), "at least two"),
    ],
)
def test_a_faulty_table(table, message):
    with pytest.raises(pb.PbframeError, match=message):
        pb.read_abundance(table, sample="donor", by="cell_type")


def real(shared, name):
    counts, samples = (
        pl.read_csv(shared / "abundance" / name / file, separator="\t") for file in ("counts.tsv.gz", "samples.tsv")
    )
    long = counts.rename({counts.columns[0]: "type"}).unpivot(
        index="type", variable_name="sample", value_name="n_cells"
    )
    return pb.read_abundance(long.join(samples, on="sample"), sample="sample", by="type")


def test_salmonella_raises_the_enterocytes_most(shared):
    results = (
        pb.DesignSpec("~ condition", contrast=pb.versus("condition", "Salm", "Control"))
        .fit(real(shared, "haber"))
        .results
    )
    assert results.sort("log2_fc")["type"][-1] == "Enterocyte"


@pytest.mark.parametrize("formula", ["~ donor + condition", "~ condition + (1 | donor)"])
def test_paired_donors(shared, formula):
    fit = pb.DesignSpec(formula, contrast=pb.versus("condition", "stim", "ctrl")).fit(real(shared, "kang_ifn"))
    assert fit.check.contrasts["compares"].item() == "within donor"
    assert set(fit.results["status"]) == {"ok"}


def test_labels_that_are_no_types_are_refused():
    with pytest.raises(pb.PbframeError, match="differ only in case"):
        pb.read_abundance(TABLE.with_columns(pl.col("cell_type").replace("B", "a")), sample="donor", by="cell_type")
    with pytest.raises(pb.PbframeError, match="condition is the same for all cells of a sample"):
        pb.read_abundance(TABLE, sample="donor", by=["cell_type", "condition"])
