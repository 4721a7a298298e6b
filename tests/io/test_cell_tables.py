import polars as pl
import pytest

import pbframe as pb
from pbframe import PbframeError
from pbframe.io.describe import describe_source

LONG = pl.DataFrame(
    {"cell": ["a", "a", "b", "c"], "gene": ["G2", "G1", "G1", "G2"], "count": [1, 2, 3, 4], "donor": list("xxxy")}
)
EXPECTED = [[5, 1], [0, 4]]


def summed(*sources, **options):
    return pb.scan_cells(*sources, **options).pseudobulk("donor", min_cells=1)


@pytest.mark.parametrize(
    "ids",
    [
        pl.col("cell").cast(pl.Categorical),
        pl.col("cell").cast(pl.Enum(["c", "z", "b", "a"])),
        pl.col("cell").replace_strict({"a": 7, "b": 0, "c": 3}, return_dtype=pl.UInt8),
        pl.col("cell").replace_strict({"a": -5, "b": 10**15, "c": 3}),
        pl.col("gene").cast(pl.Categorical),
        pl.col("gene").str.slice(1).cast(pl.Int32),
    ],
)
def test_ids_of_any_type(ids):
    assert summed(LONG.with_columns(ids)).sums().counts.tolist() == EXPECTED


def test_other_column_names(tmp_path):
    LONG.rename({"cell": "id", "gene": "symbol", "count": "umi"}).write_csv(path := tmp_path / "long.csv")
    assert summed(path, cell="id", gene="symbol", count="umi").sums().counts.tolist() == EXPECTED


@pytest.mark.parametrize("order", ["cell", "gene"])
def test_gene_annotation_and_other_measurements_are_not_cell_metadata(order):
    bulk = summed(LONG.with_columns(symbol=pl.col("gene") + "s", log=pl.col("count").log()).sort(order))
    assert bulk.genes.rows() == [("G1", "G1s"), ("G2", "G2s")] and bulk.samples["n_cells"].to_list() == [2, 1]
    assert bulk.sums().counts.tolist() == EXPECTED and "log" in bulk.notices[0]


def test_barcodes_may_repeat_across_partitions(tmp_path):
    table = LONG.with_columns(pl.col("cell").replace("c", "a"), pl.col("donor").replace({"x": "001", "y": "01"}))
    for (donor,), part in table.partition_by("donor", as_dict=True, include_key=False).items():
        (tmp_path / f"donor={donor}").mkdir()
        part.write_parquet(tmp_path / f"donor={donor}" / "0.parquet")
    bulk = summed(tmp_path)
    assert bulk.samples.rows() == [("001", 2), ("01", 1)] and bulk.sums().counts.tolist() == EXPECTED
    assert describe_source(tmp_path).kind == "cells"
    with pytest.raises(PbframeError, match="donor varies within the cell 'a'"):
        summed(table)


def test_cells_on_one_side_only_are_announced():
    bulk = summed(LONG.drop("donor"), pl.DataFrame({"cell": ["a", "c", "empty"], "donor": ["x", "y", "y"]}))
    assert bulk.samples["n_cells"].to_list() == [1, 2] and bulk.sums().counts.tolist() == [[2, 1], [0, 4]]
    assert "cells of zeros: empty" in bulk.notices[0] and "no row for 1 cell: 'b'" in bulk.notices[1]


def test_several_long_tables_have_zeros_for_the_genes_that_they_omit():
    assert summed({"one": LONG[:3], "two": LONG[3:]}).sums().counts.tolist() == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LONG.with_columns(count=pl.Series([1, None, 3, 4])), "missing value"),
        (LONG.with_columns(cell=pl.Series(["a", None, "b", "c"])), "rows with no cell"),
        (LONG.with_columns(gene=pl.Series(["G1", None, "G1", "G2"])), "rows with no gene"),
        (LONG.cast({"count": pl.String}), "holds String"),
        (LONG.rename({"cell": "sample"}), "read_pseudobulk"),
        (LONG.clear(), "has no rows"),
        (pl.DataFrame({"G1": [1], "G2": [2]}), "names the cell"),
        (pl.DataFrame(), "no columns"),
    ],
)
def test_a_faulty_table_is_explained(table, message):
    with pytest.raises(PbframeError, match=message):
        summed(table).sums()


def test_numeric_metadata_in_a_wide_table_is_not_counted():
    table = pl.DataFrame({"donor": [1, 1, 2], "n_genes": [9, 9, 9], "rin": [7, 7, 8], "G1": [2, 3, 0], "G2": [1, 0, 4]})
    assert "from 'rin' to 'G2'" in summed(table).notices[0]
    bulk = summed(table, metadata="rin")
    assert bulk.sums().counts.tolist() == EXPECTED and bulk.samples["rin"].to_list() == [7, 8]
    assert pb.scan_cells(table).join(pl.DataFrame({"donor": [1, 2]}), on="donor").metadata.collect().height == 3


def test_genes_in_rows_are_recognised_from_the_metadata(tmp_path):
    (path := tmp_path / "counts.tsv").write_text("a\tb\tc\nG1\t2\t3\t0\nG2\t1\t0\t4\n")
    assert summed(path, LONG["cell", "donor"].unique()).sums().counts.tolist() == EXPECTED


@pytest.mark.parametrize("ids", [["cell"], []])
def test_a_wide_query_may_give_its_rows_in_any_order(ids):
    table = pl.LazyFrame({"cell": range(60), "donor": ["x", "y"] * 30, "G1": [1, 0] * 30, "G2": [0, 2] * 30})
    seeds = iter(range(100))
    shuffled = table.select(*ids, "donor", "G1", "G2").map_batches(
        lambda frame: frame.sample(fraction=1, shuffle=True, seed=next(seeds))
    )
    assert summed(shuffled).sums().counts.tolist() == [[30, 0], [0, 60]]


def test_a_long_table_is_not_mistaken_for_a_wide_one():
    with pytest.raises(PbframeError, match="gene= and count="):
        summed(LONG.rename({"count": "umi"}))


def test_the_files_of_a_wide_folder_are_matched_by_column_name(tmp_path):
    table = pl.DataFrame({"cell": list("abc"), "donor": list("xxy"), "G1": [2, 3, 0], "G2": [1, 0, 4]})
    table[:1].write_parquet(tmp_path / "0.parquet")
    table[1:].select("G2", "donor", "G1", "cell").write_parquet(tmp_path / "1.parquet")
    assert summed(tmp_path).sums().counts.tolist() == EXPECTED
    table.drop("G2").write_parquet(tmp_path / "2.parquet")
    with pytest.raises(PbframeError, match="different columns"):
        summed(tmp_path)
