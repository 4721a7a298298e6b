"""Offsets that the user gives."""

import numpy as np
import polars as pl
import pytest
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

COUNTS = nb_counts(12, genes=150)
SIZE = COUNTS.sum(axis=1)


def fit(offset, counts=COUNTS, **columns):
    spec = pb.DesignSpec("~ condition", contrast=TREATED, offset=offset, test="wald", dispersion=0.1)
    return spec.fit(as_bulk(counts, sample_table(12, **columns)))


def doubts(found, about):
    return [message for message in found.notices["message"] if about in message]


@pytest.mark.parametrize("offset", ["log size", "`log size`", "log(size)", "log(library_size)", "np.log(2 * size / 2)"])
def test_an_offset_is_used_as_given(offset):
    found = fit(offset, size=SIZE, **{"log size": np.log(SIZE)})
    np.testing.assert_allclose(found.samples["offset"], np.log(SIZE))
    assert not doubts(found, "The offset")


@pytest.mark.parametrize("offset", ["size", "library_size"])
def test_an_offset_that_is_no_log_is_refused(offset):
    with pytest.raises(pb.PbframeError, match=rf'offset="log\({offset}\)"'):
        fit(offset, size=SIZE)


@pytest.mark.parametrize(
    "values", [SIZE / SIZE.mean(), np.log10(SIZE), np.full(12, 14.0)], ids=["factors", "log10", "flat"]
)
def test_an_offset_that_does_not_track_depth_gets_a_notice(values):
    assert doubts(fit("x", x=values), "where 1 is expected")


@pytest.mark.parametrize(("offset", "last"), [("x", None), ("x", np.nan), ("x", np.inf), ("log(x)", 0.0)])
def test_a_missing_offset_names_the_sample(offset, last):
    with pytest.raises(pb.PbframeError, match="in 1 sample: s0011"):
        fit(offset, x=[1.0] * 11 + [last])


@pytest.mark.parametrize(
    ("offset", "said"),
    [("condition", "one number"), ("poly(size, 2)", "one number"), ("log(sise)", "'size'"), ("0", "uses no column")],
)
def test_bad_offsets(offset, said):
    with pytest.raises(pb.PbframeError, match=said):
        fit(offset, size=SIZE)


def test_a_handful_of_genes_gets_a_notice_unless_the_offset_is_from_elsewhere():
    few, about = COUNTS[:, :5], "genes alone"
    assert doubts(fit(None, few), about)
    assert doubts(fit("log(library_size)", few), about)
    assert not doubts(fit("log(full_library_size)", few, full_library_size=SIZE), about)


def test_a_column_named_library_size_is_never_shadowed():
    with pytest.raises(pb.PbframeError, match="both a column of the sample table"):
        fit("log(library_size)", library_size=SIZE + 1)
    found = fit(None, library_size=SIZE + 1)
    assert found.samples["library_size"].to_list() == SIZE.tolist()
    assert found.samples["library_size_original"].to_list() == (SIZE + 1).tolist()
    assert doubts(found, "library_size_original")


def test_predictions_centre_an_offset_as_the_samples_were():
    found = fit("center(log(size))", size=SIZE)
    predicted = found.predict(pl.DataFrame({"condition": "control", "size": SIZE[:2]}), genes="g00000")
    np.testing.assert_allclose(predicted["offset"], found.samples["offset"][:2])
