import pandas as pd
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import pbframe as pb
from pbframe import PbframeError


def test_profiles_are_sorted_and_carry_their_constant_columns(bulk):
    assert bulk.samples.rows() == [
        (donor, kind, 2, condition)
        for donor, condition in [("d1", "ctrl"), ("d2", "stim"), ("d3", "stim")]
        for kind in ["B", "T cell"]
    ]
    assert (bulk.sample_keys, bulk.stratum_keys) == (("donor",), ("type",))
    assert bulk.varying["pct_mito"] == ["d1 / B", "d1 / T cell", "d2 / B"]
    assert bulk.sums().counts.tolist() == [[3, 2], [7, 2], [11, 2], [15, 2], [19, 2], [23, 2]]


def test_counts_are_read_once_and_only_when_needed(long_counts, cell_table):
    reads = []

    def source(columns, predicate, *_):
        reads.append(columns or long_counts.columns)
        yield long_counts.filter(True if predicate is None else predicate).select(reads[-1])

    scan = register_io_source(source, schema=long_counts.schema)
    bulk = pb.scan_cells(scan, cell_table).filter(pl.col("pct_mito") < 11).pseudobulk("donor", min_cells=1)
    assert bulk.samples.height == 3 and repr(bulk)
    assert not any("count" in columns for columns in reads)
    assert bulk.sums() is bulk.with_columns(x=1).sums()
    assert bulk.filter(donor="d1").sums().counts.tolist() == [[10, 4]]
    assert sum("count" in columns for columns in reads) == 1


@pytest.mark.parametrize("missing", [None, "", "nan", "NA"])
def test_cells_without_a_key_are_left_out_and_announced(cells, missing):
    donor = pl.when(pl.col("cell") == "c00").then(pl.lit(missing, pl.String)).otherwise("donor")
    bulk = cells.with_columns(donor=donor).pseudobulk("donor", min_cells=1)
    assert bulk.sums().counts[:, 0].tolist() == [9, 26, 42]
    assert bulk.dropped.select("n_cells", "reason").rows() == [(1, "no value for donor")]
    assert "Left out 1 cell with no donor." in bulk.notices


def test_every_cell_is_in_a_profile_or_in_dropped(cells):
    bulk = cells.filter(~pl.col("cell").is_in(["c00", "c02", "c03"])).pseudobulk("donor", by="type", min_cells=2)
    assert bulk.samples["donor"].to_list() == ["d2", "d2", "d3", "d3"]
    assert bulk.dropped.select("donor", "n_cells", "reason").rows() == [
        (None, 3, "filter on cells"),
        ("d1", 1, "fewer than 2 cells"),
    ]
    with pytest.raises(PbframeError, match="lower min_cells"):
        cells.pseudobulk("donor")


def test_a_filter_announces_the_rows_that_it_cannot_judge(cells):
    partly = cells.with_columns(score=pl.when(pl.col("pct_mito") < 2).then(float("nan")).otherwise(1.0))
    kept = partly.filter(pl.col("score") > 0)
    assert kept.metadata.collect().height == 10
    assert "left out 2 rows" in kept.notices[0]


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (pl.col("donr") == "d1", "Did you mean 'donor'"),
        (pl.col("condition") == "Stim", "Did you mean 'stim'"),
        (pl.col("condition") != "stm", "Did you mean 'stim'"),
        (pl.col("type").is_in(["B", "T cells"]), "Did you mean 'T cell'"),
        (pl.sql_expr("type NOT IN ('T-cell') AND pct_mito < 5"), "Did you mean 'T cell'"),
        (pl.col("condition") == "xyz", "Choose from: ctrl, stim"),
        (pl.col("pct_mito") > 99, "No row of the cell table passes"),
        (pl.col("donor") > 1, r"donor \(String\)"),
        (pl.col("pct_mito"), "true or false"),
        ("pct_mito < 3", "polars expression"),
    ],
)
def test_a_faulty_filter_is_explained(cells, predicate, message):
    with pytest.raises(PbframeError, match=message):
        cells.filter(predicate)


def test_excluding_a_donor_that_is_not_there_is_only_announced(cells):
    assert "never holds 'd4'" in cells.filter(pl.col("donor") != "d4").notices[0]


def test_agg_summarises_without_wrapping(cells):
    large = cells.with_columns(reads=pl.lit(2**30, pl.Int32))
    agg = {"mito": pl.col("pct_mito").mean(), "reads": pl.col("reads").sum()}
    samples = large.pseudobulk("donor", min_cells=1, agg=agg).samples
    assert samples.select("mito", "reads").rows() == [(1.5, 2**32), (5.5, 2**32), (9.5, 2**32)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agg": {"mito": pl.col("pct_mito")}}, "a value for each cell"),
        ({"agg": {"n_cells": pl.len()}}, "overwrite n_cells"),
        ({"agg": {"mito": pl.col("pct_mit").mean()}}, "Did you mean 'pct_mito'"),
        ({"agg": {"mito": "mean"}}, "polars expressions"),
        ({"by": "donor"}, "given twice"),
        ({"by": "Type"}, "Did you mean 'type'"),
        ({"by": 3}, "name or a list"),
        ({"min_cells": -1}, "min_cells"),
    ],
)
def test_faulty_arguments_of_pseudobulk(cells, arguments, message):
    with pytest.raises(PbframeError, match=message):
        cells.pseudobulk("donor", **{"min_cells": 1, **arguments})


def test_columns_named_like_built_in_ones_survive(cells):
    bulk = cells.with_columns(n_cells=99, library_size=7).pseudobulk("donor", min_cells=1)
    assert bulk.samples.select("n_cells", "n_cells_original", "library_size").row(0) == (4, 99, 7)
    assert "n_cells_original" in bulk.notices[0]


def test_a_join_reports_unmatched_keys_on_both_sides(cells):
    joined = cells.join(pd.DataFrame({"age": [50, 30, 70]}, index=["d2", "d1", "d9"]), on="donor")
    assert joined.pseudobulk("donor", min_cells=1).samples["age"].to_list() == [30, 50, None]
    assert "4 cells: 'd3'" in joined.notices[0] and "'d9'" in joined.notices[1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"donor": ["d1", "d1"], "age": [1, 2]}, "more than one row for donor = 'd1'"),
        ({"donor": ["d1"], "condition": ["stim"]}, "'condition' is in both tables"),
        ({"donor": ["1"], "age": [1]}, "No cell matches"),
        ({"Donor": ["d1"], "age": [1]}, "Did you mean 'Donor'"),
    ],
)
def test_a_faulty_join_is_refused(cells, table, message):
    with pytest.raises(PbframeError, match=message):
        cells.join(pl.DataFrame(table), on="donor")


def test_join_keys_match_as_written(cells, tmp_path):
    (path := tmp_path / "donors.csv").write_text("id,age\n1.10,30\n2,40\n3.0,50\n")
    as_text = cells.with_columns(id=pl.col("donor").replace({"d1": "1.10", "d2": "1.1", "d3": "2"})).join(path, "id")
    as_number = cells.with_columns(id=pl.col("donor").str.slice(1).cast(pl.Int8)).join(path, "id")
    assert as_text.pseudobulk("donor", min_cells=1).samples["age"].to_list() == [30, None, 40]
    assert as_number.pseudobulk("donor", min_cells=1).samples["age"].to_list() == [None, 40, 50]
    assert as_text.sources == (path,)


def test_row_numbers_are_never_taken_for_a_key(cells, tmp_path):
    (path := tmp_path / "donors.csv").write_text(",Id,age\n1,3,30\n2,1,40\n3,2,50\n")
    with pytest.raises(PbframeError, match="Did you mean 'Id'"):
        cells.with_columns(id=pl.col("donor").str.slice(1)).join(path, "id")


def test_displays_are_escaped(cells):
    marked = cells.with_columns(donor="<script>" + pl.col("donor"))
    for shown in (marked, marked.pseudobulk("donor", min_cells=1)):
        assert "&lt;script&gt;d1" in shown._repr_html_() and "<script>" not in shown._repr_html_()
        assert "2 genes" in repr(shown)
