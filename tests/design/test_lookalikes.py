import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb


@pytest.mark.parametrize("typed", ["control.", "ｃｏｎｔｒｏｌ"])
def test_a_mistyped_level_does_not_become_a_group(typed):
    samples = sample_table(7, condition=["control", "treated"] * 3 + [typed])
    with pytest.raises(pb.PbframeError, match="Spell them alike"):
        pb.DesignSpec("~ condition", contrast=TREATED).check(simulated_bulk(samples))
