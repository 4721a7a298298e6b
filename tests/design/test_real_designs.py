"""The designs of public studies."""

import pytest
from design.helpers import check, notices, refusal, statuses

import pbframe as pb


@pytest.fixture
def study(shared):
    def read(name, **options):
        folder = shared / "samples" / name
        return pb.read_pseudobulk(folder / "counts.tsv.gz", folder / "samples.tsv", **options)

    return read


def test_patients_that_repeat(study):
    bulk, contrast = study("kuppe_heart_pseudobulk", by="cell_type"), pb.versus("condition", "ischemic", "myogenic")
    assert "share one patient" in refusal("~ condition", bulk, contrast)
    assert check("~ patient + condition", bulk, contrast).contrasts["fewest_units"].to_list() == [3] * 3
    assert check("~ condition + (1 | patient)", bulk, contrast).contrasts["fewest_units"].to_list() == [7] * 3


def test_missing_donors_a_boolean_treatment_and_numbered_batches(study):
    bulk, contrast = study("breast_pbmc_pseudobulk", by="cell_type"), pb.versus("treatment", True, False)
    assert "donor is missing" in refusal("~ donor + treatment", bulk, contrast)
    assert "C(batch)" in refusal("~ batch + treatment", bulk, contrast)
    # One batch holds a single library, so by library the numbers may be amounts.
    assert "C(batch)" in notices(check("~ batch + treatment", bulk, contrast, unit="library"), "data")[0]
    assert statuses(check("~ C(batch) + treatment", bulk, contrast)) == ["ok"] * 12 + ["not_estimable"]


def test_a_category_coded_as_numbers(study):
    bulk, contrast = study("gtex_muscle"), pb.versus("sex", "male", "female")
    assert "C(hardy)" in refusal("~ sex + hardy", bulk, contrast)
    assert check("~ sex + C(hardy) + age_mid", bulk, contrast).strata["residual_df"][0] == 43


def test_a_time_course(study):
    bulk, contrast = study("fission"), pb.term("strain:minute")
    assert "C(minute)" in refusal("~ strain * minute", bulk, contrast)
    assert check("~ strain * C(minute)", bulk, contrast).groups["n_units"].to_list() == [3] * 12
