import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pbframe as pb
from pbframe import PbframeError

COUNTS = pl.DataFrame({"gene": ["A", "B"], "s3": [5, 6], "s1": [1, 0], "s2": [3, 4]})
SAMPLES = pl.DataFrame({"sample": ["s2", "s3", "s1"], "donor": ["x", "y", "x"], "n_cells": [10, 30, 10]})
ROWS = COUNTS.transpose(include_header=True, header_name="sample", column_names="gene")
LONG = COUNTS.unpivot(index="gene", variable_name="sample", value_name="count")
EXPECTED = [[1, 0], [3, 4], [5, 6]]

SHAPES = {
    "genes in rows": (COUNTS, SAMPLES),
    "gene column last": (COUNTS.select("s1", "s3", "s2", "gene"), SAMPLES),
    "samples in rows": (ROWS, SAMPLES),
    "sample column last": (ROWS.select("A", "B", "sample"), SAMPLES),
    "samples in rows, with metadata": (ROWS.join(SAMPLES, on="sample"), None),
    "long": (LONG, SAMPLES),
    "long without zeros": (LONG.filter(pl.col("count") > 0).lazy(), SAMPLES.rename({"sample": "library"})),
    "long with metadata": (LONG.join(SAMPLES, on="sample"), None),
    "pandas": (COUNTS.to_pandas().set_index("gene").rename_axis(None), SAMPLES.to_pandas().set_index("sample")),
    "pandas transposed": (COUNTS.to_pandas().set_index("gene").T, SAMPLES.to_pandas().iloc[[2, 0, 1]]),
    "float32": (COUNTS.cast({pl.Int64: pl.Float32}), SAMPLES.lazy()),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_matched_by_name_and_can_be_summed_by_donor(shape):
    bulk = pb.read_pseudobulk(*SHAPES[shape])
    assert bulk.samples["donor"].to_list() == ["x", "x", "y"]
    assert bulk.sums().counts.tolist() == EXPECTED and bulk.sums().counts.dtype == np.int64
    donors = pb.read_pseudobulk(*SHAPES[shape], sample="donor")
    assert donors.samples.rows() == [("x", 20), ("y", 30)]
    assert donors.sums().counts.tolist() == [[4, 4], [5, 6]] and donors.sums().counts.flags.c_contiguous
    assert donors.varying["sample"] == ["x"]


def test_counts_alone_can_be_described_later():
    bulk = pb.read_pseudobulk(COUNTS).join(SAMPLES, on="sample")
    assert bulk.samples["n_cells"].to_list() == [10, 10, 30] and bulk.sums().counts.tolist() == EXPECTED


def test_names_may_be_in_any_column_of_the_sample_table():
    bulk = pb.read_pseudobulk(COUNTS, SAMPLES.select("donor", "sample"))
    assert bulk.sample_keys == ("sample",) and bulk.sums().counts.tolist() == EXPECTED
    assert "matched to column 'sample'" in bulk.notices[0]


def test_extra_samples_on_one_side_are_listed():
    fewer = pb.read_pseudobulk(COUNTS, SAMPLES.filter(pl.col("sample") != "s2"))
    assert fewer.sums().counts.tolist() == [[1, 0], [5, 6]]
    assert fewer.dropped["sample"].to_list() == ["s2"] and "s2" in fewer.notices[0]
    assert pb.read_pseudobulk(COUNTS.drop("s1"), SAMPLES).dropped.rows() == [("s1", "no counts")]


def test_a_sample_without_a_key_is_left_out():
    bulk = pb.read_pseudobulk(COUNTS, SAMPLES.with_columns(donor=pl.Series(["x", "y", None])), sample="donor")
    assert bulk.sums().counts.tolist() == [[3, 4], [5, 6]]
    assert bulk.notices == ("Left out 1 sample with no value for donor: s1.",)


@pytest.mark.parametrize(
    ("counts", "samples", "message"),
    [
        (COUNTS.rename({"s2": "s22"}), SAMPLES, "Only in the counts: 's22'. Only in column 'sample': 's2'"),
        (COUNTS, pl.concat([SAMPLES, SAMPLES[:1]]), "more than one row for sample = 's2'"),
        (COUNTS.with_columns(s2=pl.Series([3, -1])), SAMPLES, "gene 'B' of sample 's2'.*negative"),
        (COUNTS.with_columns(s2=pl.Series([2.5, 4.5])), SAMPLES, "2.5, which is not a whole number"),
        (COUNTS.with_columns(s2=pl.Series([None, 4])), SAMPLES, "gene 'A' of sample 's2'.*missing"),
        (COUNTS.with_columns(s2=pl.Series([2**64 - 1, 4], dtype=pl.UInt64)), SAMPLES, "Not counts"),
        (COUNTS.cast({"s2": pl.String}), SAMPLES, "'s2' of the counts table holds String"),
        (COUNTS.drop("gene"), SAMPLES, "seems to name the genes"),
        (COUNTS.rename({"gene": "x"}), None, "rows are genes or samples"),
        (COUNTS.clear(), SAMPLES, "holds no counts"),
        (pl.concat([LONG, LONG[:1]]), None, "more than one row for sample, gene = s3 / A"),
        (LONG.rename({"count": "n"}), None, "name its columns with gene= and count="),
        (LONG.rename({"sample": "a"}).with_columns(b=1), None, "names the samples"),
        (np.ones((2, 3)), SAMPLES, "not ndarray"),
        ([], SAMPLES, "list of counts is empty"),
        ("absent.tsv", SAMPLES, "does not exist"),
    ],
)
def test_faulty_input_is_explained(counts, samples, message):
    with pytest.raises(PbframeError, match=message):
        pb.read_pseudobulk(counts, samples)


def test_two_columns_that_both_hold_the_names_are_not_guessed_between():
    counts = COUNTS.rename({"s1": "1", "s2": "2", "s3": "3"})
    samples = pl.DataFrame({"group": ["a", "b", "b"], "library": [1, 2, 3], "order": [3, 1, 2]})
    with pytest.raises(PbframeError, match="library, order"):
        pb.read_pseudobulk(counts, samples)


def test_estimated_counts_are_not_rounded():
    sums = pb.read_pseudobulk(COUNTS.with_columns(s1=pl.Series([0.25, 1.5])), SAMPLES, fractional=True).sums()
    assert sums.counts[0].tolist() == [0.25, 1.5]


def test_genes_that_share_a_name_stay_apart():
    bulk = pb.read_pseudobulk(pl.concat([COUNTS, COUNTS[:1]]), SAMPLES)
    assert bulk.genes["gene"].to_list() == ["A", "B", "A#2"] and "share a name: A" in bulk.notices[0]
    long = pl.concat([LONG.with_columns(id="gene"), LONG.filter(gene="A").with_columns(id=pl.lit("A2"))])
    with pytest.raises(PbframeError, match="more than one row"):
        pb.read_pseudobulk(long)
    assert pb.read_pseudobulk(long, gene="id").genes.rows() == [("A", "A"), ("A2", "A"), ("B", "B")]


def test_libraries_of_a_long_table_are_told_apart_by_their_metadata():
    long = LONG.join(SAMPLES, on="sample").rename({"sample": "lane"}).with_columns(symbol=pl.col("gene") + "1")
    bulk = pb.read_pseudobulk(long, sample="donor")
    assert bulk.samples.rows() == [("x", 20), ("y", 30)] and bulk.sums().counts.tolist() == [[4, 4], [5, 6]]
    assert bulk.genes.rows() == [("A", "A1"), ("B", "B1")]


def test_only_a_declared_order_stays_an_enum():
    samples = pd.DataFrame(
        {
            "sample": ["s1", "s2", "s3"],
            "dose": pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True),
            "batch": pd.Categorical([2, 1, None]),
            "age": [1.5, np.nan, 2.0],
            "mixed": [1, "b", None],
        }
    )
    table = pb.read_pseudobulk(COUNTS, samples).samples
    assert table.dtypes == [pl.String, pl.Enum(["low", "high"]), pl.String, pl.Float64, pl.String]
    assert table.rows()[1:] == [("s2", "high", "1", None, "b"), ("s3", "low", None, 2.0, None)]


def test_frames_and_cell_tables_need_no_heavy_library():
    program = """
import sys, polars as pl, pbframe as pb
counts = pl.DataFrame({"gene": ["A"], "s": [1]})
pb.read_pseudobulk(counts, pl.DataFrame({"sample": ["s"]})).sums()
pb.scan_cells(pl.DataFrame({"cell": ["c"], "gene": ["A"], "count": [1]})).pseudobulk("cell", min_cells=1).samples
print(*{"numba", "pandas", "scipy", "anndata", "h5py", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
