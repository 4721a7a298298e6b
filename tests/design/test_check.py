"""Rank, replication, overlap and covariates."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from design.helpers import bulk_of, check, crossed_table, notices, refusal, statuses
from simulate import TREATED, simulated_bulk

import pbframe as pb


def test_a_confounded_design_names_both_variables():
    message = refusal("~ condition + age", bulk_of(6, age=[20, 40] * 3))
    assert "condition and age cannot be separated: age = 20 + 20 x condition[treated] in all 6 samples" in message
    assert "remove age" in message


def test_the_true_dependency_is_named_wherever_it_stands():
    table = crossed_table().with_columns(lab=pl.col("condition").replace({"control": "x", "treated": "y"}))
    message = refusal("~ lab + condition + site + sex + age + rin", simulated_bulk(table, genes=6))
    assert message.startswith("lab and condition cannot be separated")


def test_a_confounded_nuisance_is_noted_and_stays_in_the_matrix():
    report = check("~ condition + age + months", bulk_of(8, age=np.arange(8.0) ** 2, months=12 * np.arange(8.0) ** 2))
    assert "months = 12 x age" in notices(report, "deficient_design")[0]
    assert report.strata.select("n_columns", "rank", "residual_df").row(0) == (4, 3, 5)


def test_ages_that_do_not_overlap_are_fitted_with_a_notice():
    report = check("~ condition + age", bulk_of(6, age=[20, 40, 22, 45, 25, 50]))
    assert statuses(report) == ["ok"]
    assert "The values of age do not overlap" in notices(report, "weak_overlap")[0]
    assert "nearly collinear with age" in notices(report, "near_collinearity")[0]
    assert report.overlap.select("low", "high").rows() == [(40, 50), (20, 25)]


@pytest.mark.parametrize("formula", ["~ condition + site + age", "~ 0 + site + condition + age"])
def test_variance_inflation(formula):
    table = crossed_table().with_columns(age=pl.col("age") + 30 * (pl.col("condition") == "treated"))[5:]
    report = check(formula, simulated_bulk(table, genes=6))
    matrix, place = report.matrix.to_numpy(), report.matrix.columns.index("condition[T.treated]")
    expected = np.linalg.inv(matrix.T @ matrix)[place, place] * matrix[:, place].var() * len(matrix)
    assert report.contrasts["variance_inflation"][0] == pytest.approx(expected)


def test_no_replication():
    assert "no replication" in refusal("~ condition", bulk_of(2))
    assert "only one sample informs condition = treated" in refusal("~ condition", bulk_of(3))
    saturated = bulk_of(4, age=[1.0, 4, 9, 20], rin=[3.0, 1, 4, 1.5])
    assert "no replication: the model has 4 columns for 4 samples" in refusal("~ condition + age + rin", saturated)
    assert "rests on s0005" in refusal("~ x", bulk_of(6, x=[0.0] * 5 + [2.0]), pb.coef("x"))


def test_two_replicates_are_fitted_with_a_notice():
    assert "No test is calibrated" in notices(check("~ condition", bulk_of(4)), "two_units")[0]
    assert check("~ condition", bulk_of(6)).notices.is_empty()


def test_a_group_missing_from_one_stratum():
    bulk = bulk_of(12, by="cell_type", cell_type=["B"] * 6 + ["T"] * 6, condition=["control"] * 9 + ["treated"] * 3)
    report = check("~ condition", bulk)
    assert statuses(report) == ["not_estimable", "ok"]
    assert 'no sample with condition = treated in cell_type = "B"' in report.contrasts["reason"][0]


def test_strata_cannot_be_compared():
    assert "move condition from `by` to `sample`" in refusal("~ condition", bulk_of(12, by="condition"))


@pytest.mark.parametrize("lost", ["b0", "b2"])
def test_a_stratum_without_one_batch_or_sex(lost):
    table = crossed_table().filter((pl.col("site") != "site0") | (pl.col("batch") != lost))
    table = table.filter((pl.col("site") != "site1") | (pl.col("sex") == "M"))
    bulk = simulated_bulk(table, genes=6, by="site")
    report = check("~ batch + sex + condition", bulk)
    assert statuses(report) == ["ok"] * 4
    absent = notices(report, "absent_level")
    assert f'batch = {lost} in site = "site0"' in absent[0]
    assert 'sex = F in site = "site1"' in absent[1]
    assert not notices(report, "deficient_design")
    averaged = check("~ sex * condition", bulk, pb.versus("condition", "treated", "control", sex=["F", "M"]))
    assert statuses(averaged) == ["ok", "not_estimable", "ok", "ok"]


def test_a_few_whole_numbers_are_ambiguous_but_ages_are_not():
    bulk = bulk_of(12, batch=[1, 2, 3] * 4, age=[30, 40, 50] * 4)
    assert "C(batch) for a factor, or I(batch) for a slope" in refusal("~ condition + batch", bulk)
    widths = [check(f"~ condition + {term}", bulk).matrix.width for term in ("C(batch)", "I(batch)", "age")]
    assert widths == [4, 3, 3]


def test_levels_that_differ_in_case_and_words_among_numbers():
    assert "'F' and 'f'" in refusal("~ condition + sex", bulk_of(6, sex=["F", "f", "M"] * 2))
    assert "also '90+'" in refusal("~ condition + age", bulk_of(6, age=["31", "45", "52", "60", "77", "90+"]))


def test_a_variable_that_varies_within_a_profile():
    cells = pl.DataFrame({"cell": list("abcdefgh"), "donor": list("wwxxyyzz"), "phase": list("GSGGGGSS")})
    bulk = pb.scan_cells(cells.select("cell", ACTB=1), cells).pseudobulk("donor", min_cells=1)
    assert "phase varies between the cells of one sample, as in w" in refusal("~ phase", bulk, pb.term("phase"))


def test_the_report_prints():
    report = check("~ condition + age", bulk_of(6, age=[20, 40, 22, 45, 25, 50]))
    for text in (str(report), report._repr_html_()):
        assert all(part in text for part in ("1 of 1 contrast", "3 / 3", "do not overlap"))


def test_a_screen_is_checked_without_a_dense_factor():
    targets = 1500
    rows = np.arange(3 * targets)
    bulk = bulk_of(len(rows), target=[f"t{i // 3}" for i in rows], batch=[f"b{i % 4}" for i in rows])
    check("~ condition", bulk, TREATED)
    tracemalloc.start()
    report = check("~ batch + target", bulk, pb.versus("target", reference="t0"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statuses(report) == ["ok"] * (targets - 1)
    assert peak < 8 * targets**2 / 2
