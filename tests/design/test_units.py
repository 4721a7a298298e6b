"""The unit of replication, pairing, and random intercepts."""

import numpy as np
import polars as pl
import pytest
from design.helpers import bulk_of, check, notices, refusal, statuses
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb

DONOR = np.arange(16) // 2
PAIRS = {"donor": [f"d{i}" for i in DONOR], "disease": ["ill"] * 8 + ["well"] * 8, "age": 30.0 + DONOR**2}
BULK = bulk_of(16, **PAIRS)
DISEASE = pb.versus("disease", "ill", "well")


def test_age_constant_in_each_donor():
    report = check("~ donor + age + condition", BULK, {"condition": TREATED, "age": pb.coef("age")})
    assert statuses(report) == ["ok", "not_estimable"]
    assert "age is constant within each donor" in report.contrasts["reason"][1]
    assert "(1 | donor)" in refusal("~ donor + age + condition", BULK, pb.coef("age"))


def test_patients_nested_in_disease_count_complete_pairs():
    ill, well = (pb.versus("condition", "treated", "control", disease=level) for level in ("ill", "well"))
    contrasts = [
        ill,
        ill - well,
        pb.term("disease:condition"),
        pb.versus("disease", "ill", "well", condition="control"),
    ]
    bulk = BULK.filter(pl.col("sample") != "s0000")
    report = check("~ donor + disease * condition", bulk, dict(zip("abcd", contrasts, strict=True)))
    assert statuses(report) == ["ok", "ok", "ok", "not_estimable"]
    assert report.contrasts["compares"].to_list()[:3] == ["within donor"] * 3
    assert report.groups.filter(contrast="a").select("n_samples", "n_units").rows() == [(4, 3), (3, 3)]
    assert "s0001" in notices(report, "incomplete_pairs")[0]


def test_one_complete_pair_is_no_replication():
    bulk = BULK.filter(~pl.col("sample").is_in(["s0000", "s0003", "s0004"]))
    contrast = pb.versus("condition", "treated", "control", disease="ill")
    assert "only one donor informs" in refusal("~ donor + disease * condition", bulk, contrast)


def test_a_between_donor_contrast_from_donor_terms_is_refused():
    contrast = pb.versus("donor", ["d0", "d1", "d2", "d3"], ["d4", "d5", "d6", "d7"])
    assert "Write (1 | donor) in place of donor" in refusal("~ donor + condition", BULK, contrast)


@pytest.mark.parametrize("name", ["donor", "donor_id", "PatientID", "Subject", "mouse.no", "participant_pseudonym"])
def test_a_donor_that_repeats_needs_a_term(name):
    bulk = bulk_of(16, **{name: PAIRS["donor"]})
    message = refusal("~ condition", bulk)
    assert all(part in message for part in (f"share one {name}", "as a factor", "(1 | ", "sum by it"))
    assert check("~ condition", bulk, unit="sample").unit == "sample"


def test_a_given_unit_that_repeats_needs_a_term():
    bulk = bulk_of(16, litter=PAIRS["donor"])
    assert "share one litter" in refusal("~ condition", bulk, unit="litter")
    assert check("~ litter + condition", bulk, unit="litter").contrasts["compares"][0] == "within litter"


def test_the_unit_among_several_sample_keys():
    counts = pl.DataFrame({**PAIRS, "condition": ["control", "treated"] * 8, "gene": "g", "count": 5})
    spec = pb.DesignSpec("~ donor + condition", contrast=TREATED)
    assert spec.check(counts, sample=["donor", "condition"]).unit == "donor"
    with pytest.raises(pb.PbframeError, match="Give that column as `unit`"):
        pb.DesignSpec("~ line + condition", contrast=TREATED).check(
            counts.rename({"donor": "line"}), sample=["line", "condition"]
        )


@pytest.mark.parametrize("unit", [None, "donor", "sample"])
@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("term", ["donor", "Q('donor')"])
def test_numbered_donors_are_a_factor(unit, dtype, term):
    bulk = bulk_of(40, donor=(np.arange(40) // 2).astype(dtype))
    assert check(f"~ {term} + condition", bulk, unit=unit).matrix.width == 21


@pytest.mark.parametrize("name", ["donor_age", "patient_age_years", "mouse_weight"])
def test_a_trait_of_the_donor_stays_a_number(name):
    report = check(f"~ condition + {name}", bulk_of(30, **{name: 20 + np.arange(30) // 2}))
    assert (report.unit, report.matrix.width) == ("sample", 3)


def test_a_number_that_mentions_mice_stays_a_number():
    report = check("~ condition + pct_mouse", bulk_of(8, pct_mouse=[0.0, 0.0, 1.5, 2.0, 7.0, 0.5, 3.0, 4.0]))
    assert (report.unit, report.matrix.width) == ("sample", 3)


def test_donor_numbers_are_no_slope_even_where_none_repeats():
    assert "donor and condition cannot be separated" in refusal("~ donor + condition", bulk_of(20, donor=range(20)))


def test_a_longer_donor_name_is_the_unit_once_it_is_a_factor():
    bulk = bulk_of(40, study_subject_id=np.arange(40) // 2)
    assert "Write C(study_subject_id) for a factor" in refusal("~ study_subject_id + condition", bulk)
    assert check("~ C(study_subject_id) + condition", bulk).unit == "study_subject_id"


def test_a_donor_like_group_is_not_taken_for_the_unit():
    report = check("~ patient_response", bulk_of(8, patient_response=["yes", "no"] * 4), pb.term("patient_response"))
    assert (report.unit, statuses(report)) == ("sample", ["ok"])


@pytest.mark.parametrize("formula", ["~ disease + condition + (1 | donor)", "(1|donor) + disease + condition"])
def test_a_random_intercept_answers_between_and_within_donors(formula):
    report = check(formula, BULK, {"disease": DISEASE, "condition": TREATED})
    assert report.contrasts.select("compares", "fewest_units").rows() == [("between donor", 4), ("within donor", 8)]


def test_a_random_intercept_needs_several_donors_in_a_group():
    bulk = BULK.filter(pl.col("donor").is_in(["d0", "d7"]))
    assert "only one donor informs disease = ill" in refusal("~ disease + (1 | donor)", bulk, DISEASE)


@pytest.mark.parametrize(
    "random",
    ["* (1 | donor)", "- (1 | donor)", "+ (1 | donor):age", "+ (0 | donor)", "+ (1 | donor + age)", "+ (| donor)",
     "+ (1 | log(age))", "+ (1 | donor | age)", "+ (age + (1 | donor))", "+ (1 | donor) * (1 | age)"],
)  # fmt: skip
def test_a_random_term_stands_in_brackets_of_its_own(random):
    assert "each random term in brackets" in refusal(f"~ condition {random}", BULK)


def test_a_random_term_does_not_make_its_column_the_unit():
    report = check("~ condition + (1 | batch)", bulk_of(16, batch=[f"b{i // 4}" for i in range(16)]))
    assert (report.unit, report.strata["n_units"][0]) == ("sample", 16)
    assert check("~ condition + (1 | donor)", BULK).unit == "donor"
    assert check("~ condition + (1 | donor)", BULK, unit="sample").unit == "sample"


def test_a_random_intercept_is_no_fixed_term():
    assert "both a fixed term and a random intercept" in refusal("~ donor + condition + (1 | donor)", BULK)


def test_a_batch_for_each_condition_leaves_nothing_to_judge_it_by():
    bulk = bulk_of(16, batch=["x", "y"] * 8)
    assert "no degree of freedom between one batch and another" in refusal("~ condition + (1 | batch)", bulk)


@pytest.mark.parametrize(
    ("term", "why"),
    [("(1 | donor:condition)", "has several samples"), ("(1 | donor:age)", "groups the samples as (1 | donor) does")],
)
def test_a_random_term_that_the_data_cannot_tell_is_announced(term, why):
    assert why in notices(check(f"~ condition + (1 | donor) + {term}", BULK), "no_repeats")[0]


@pytest.mark.parametrize("visits", [2, 4])
def test_groups_at_one_visit_are_compared_between_donors(visits):
    donor, visit = np.divmod(np.arange(8 * visits), visits)
    columns = {"donor": [f"d{one}" for one in donor], "visit": [f"v{one}" for one in visit]}
    bulk = simulated_bulk(sample_table(len(donor), **columns, arm=np.where(donor % 2, "drug", "placebo")), genes=5)
    arms = [pb.versus("arm", "drug", "placebo", visit=one) for one in ("v0", "v1")]
    spec = pb.DesignSpec("~ arm * visit + (1 | donor)", contrast={"arms": arms[1], "changes": arms[1] - arms[0]})
    assert spec.check(bulk).contrasts["compares"].to_list() == ["between donor", "within donor"]
