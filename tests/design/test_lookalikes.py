import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb


@pytest.mark.parametrize("typed", ["control.", "ｃｏｎｔｒｏｌ"])
def test_a_mistyped_level_does_not_become_a_group(typed):
    samples = sample_table(7, condition=["control", "treated"] * 3 + [typed])
    with pytest.raises(pb.PbframeError, match="Spell them alike"):
        pb.DesignSpec("~ condition", contrast=TREATED).check(simulated_bulk(samples))


@pytest.mark.parametrize("samples_each", [2, 4])
def test_several_samples_of_one_donor_and_condition_get_a_notice(samples_each):
    samples = sample_table(16, donor=[f"d{i // samples_each}" for i in range(16)])
    check = pb.DesignSpec("~ donor + condition", contrast=TREATED).check(simulated_bulk(samples))
    assert ("twin_samples" in check.notices["kind"]) == (samples_each == 4)
