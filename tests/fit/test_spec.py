"""The design spec's fields, and the data that it takes."""

import dataclasses
import pickle

import polars as pl
import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb

BULK = simulated_bulk(sample_table(8), genes=6)


def test_defaults():
    assert pb.DesignSpec("~ condition", contrast=TREATED).to_dict() == {
        "formula": "~ condition",
        "contrast": 'versus("condition", "treated", "control")',
        "min_units": 2,
        "normalize": "robust",
        "min_count": "auto",
        "hidden": 0,
        "test": "robust_ql",
        "alternative": "two-sided",
        "min_log2_fc": 0,
    }


def test_a_spec_is_frozen():
    named = {"effect": TREATED}
    spec = pb.DesignSpec("~ condition", contrast=named)
    named["other"] = TREATED
    assert list(spec.contrast) == ["effect"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.test = "wald"
    with pytest.raises(TypeError):
        spec.contrast["other"] = TREATED


def test_repr_shows_what_was_set():
    spec = pb.DesignSpec("~ age", contrast={"slope": pb.coef("age")}, test="lrt")
    assert repr(spec) == """DesignSpec('~ age', contrast={'slope': coef("age")}, test='lrt')"""


def test_a_contrast_too_long_for_a_file_still_pickles():
    spec = pb.DesignSpec("~ target", contrast=sum(pb.versus("target", level, 0) for level in range(1, 400)))
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"formula": None}, "formula must be text"),
        ({"formula": "y ~ condition"}, "nothing left of ~"),
        ({"offset": [0.0, 1.0]}, "offset must be text"),
        ({"unit": ""}, "unit must be text"),
        ({"normalize": "TMM"}, "Did you mean 'tmm'"),
        ({"test": "qlf"}, "Did you mean 'ql'"),
        ({"alternative": "two_sided"}, "Did you mean 'two-sided'"),
        ({"min_count": -1}, "at least 0"),
        ({"min_count": True}, "at least 0"),
        ({"min_count": 10**400}, "finite"),
        ({"min_log2_fc": float("nan")}, "finite"),
        ({"test": "wald", "dispersion": -0.1}, "at least 0"),
        ({"contrast": {}}, "at least one entry"),
        ({"contrast": []}, "empty"),
        ({"contrast": None}, "no contrast"),
        ({"contrast": "condition"}, "no contrast"),
        ({"contrast": ["condition", "a", "b"]}, "write versus"),
        ({"offset": "x", "normalize": "median_ratio"}, "no effect"),
        ({"dispersion": "mle"}, "no effect"),
        ({"contrast": pb.term("condition"), "alternative": "less"}, "no effect"),
        ({"contrast": [TREATED], "min_log2_fc": 1}, "no effect"),
        ({"formula": "~ condition + (1 | donor)", "test": "voom"}, "A random term takes"),
    ],
)
def test_bad_fields(fields, said):
    with pytest.raises(pb.PbframeError, match=said):
        pb.DesignSpec(**{"formula": "~ condition", "contrast": TREATED, **fields})


def test_a_long_frame_can_be_piped():
    spec = pb.DesignSpec("~ condition", contrast=TREATED)
    long = BULK.counts.collect().join(BULK.samples, on="sample", maintain_order="left")
    assert long.pipe(spec.fit, sample="sample").results.equals(spec.fit(BULK).results)


def test_data_that_does_not_fit():
    spec = pb.DesignSpec("~ condition", contrast=TREATED)
    with pytest.raises(pb.PbframeError, match="by has no effect"):
        spec.check(BULK, by="condition")
    with pytest.raises(pb.PbframeError, match="sum them first"):
        spec.check(pb.scan_cells(pl.DataFrame({"cell": ["a"], "gene": ["g"], "count": [1]})))
    with pytest.raises(pb.PbframeError, match="executor must be"):
        spec.fit(BULK, executor=4)
    with pytest.raises(pb.PbframeError, match="name of a column of the results"):
        spec.check(simulated_bulk(sample_table(8, status=["a"] * 8), genes=6, by="status"))
