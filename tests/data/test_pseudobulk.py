import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pbframe as pb
from pbframe import PbframeError
from pbframe.io.describe import describe_source

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("collected", [False, True])
def test_filters_keep_samples_and_counts_in_step(bulk, collected):
    bulk = bulk.collect() if collected else bulk
    kept = bulk.filter(pl.col("donor") != "d2", type="B").filter_genes(pl.sql_expr("gene NOT LIKE 'MT-%'"))
    assert kept.counts.collect().rows() == [("d1", "B", "A", 3), ("d3", "B", "A", 19)]
    assert kept.sums().counts.flags.c_contiguous and kept.sums().counts.dtype == np.int64
    assert kept.dropped["reason"].to_list() == ["filter on samples"] * 4


def test_a_list_of_genes_may_name_absent_ones_but_not_only_those(bulk):
    kept = bulk.filter_genes(pl.col("gene").is_in(["A", "MT-C"]))
    assert kept.genes["gene"].to_list() == ["A"] and "'MT-C'" in kept.notices[0]
    with pytest.raises(PbframeError, match="Did you mean 'MT-B'"):
        bulk.filter_genes(pl.col("gene") == "mt-b")


def test_keys_may_be_recoded_but_not_merged(bulk):
    ordered = pl.Enum(["T cell", "B"])
    assert bulk.with_columns(pl.col("type").cast(ordered)).samples.schema["type"] == ordered
    with pytest.raises(PbframeError, match="no longer tell the profiles apart"):
        bulk.with_columns(donor=pl.lit("d"))


def test_a_join_supplies_a_column_that_varied_among_cells(bulk):
    joined = bulk.join(pl.DataFrame({"donor": ["d3", "d2", "d1"], "pct_mito": [3.0, 2.0, 1.0]}), on="donor")
    assert joined.samples["pct_mito"].to_list() == [1, 1, 2, 2, 3, 3]
    assert "pct_mito" not in joined.varying


def test_a_lazy_pseudobulk_can_be_pickled(bulk):
    assert np.array_equal(pickle.loads(pickle.dumps(bulk)).sums().counts, bulk.sums().counts)


def test_what_is_written_is_read_back_whole(cells, tmp_path):
    ordered = cells.with_columns(pl.col("condition").cast(pl.Enum(["stim", "unused", "ctrl"])))
    bulk = ordered.filter(pl.col("pct_mito") > 0).pseudobulk("donor", by="type", min_cells=2)
    bulk.write(path := tmp_path / "new" / "bulk[1].parquet")
    again = pb.read_pseudobulk(path)
    for name in ("samples", "genes", "dropped"):
        assert_frame_equal(getattr(again, name), getattr(bulk, name))
    for name in ("varying", "notices", "sample_keys", "stratum_keys"):
        assert getattr(again, name) == getattr(bulk, name)
    assert np.array_equal(again.sums().counts, bulk.sums().counts)
    assert describe_source(path).kind == "stored" and list(path.parent.iterdir()) == [path]


def test_a_stored_pseudobulk_can_be_summed_further(bulk, tmp_path):
    bulk.write(tmp_path / "bulk.parquet")
    donors = pb.read_pseudobulk(tmp_path / "bulk.parquet", by=[])
    assert donors.samples["n_cells"].to_list() == [4, 4, 4]
    assert donors.sums().counts[:, 0].tolist() == [10, 26, 42]
    assert {"type", "pct_mito"} <= set(donors.varying)


def test_a_failed_write_leaves_the_former_file(bulk, tmp_path, monkeypatch):
    def full_disk(self, file, **_):
        if isinstance(file, Path):
            file.write_bytes(b"PAR1")
            raise OSError("No space left on device")

    (path := tmp_path / "bulk.parquet").write_text("before")
    monkeypatch.setattr(pl.DataFrame, "write_parquet", full_disk)
    with pytest.raises(PbframeError, match="No space left"):
        bulk.write(path)
    assert path.read_text() == "before" and list(tmp_path.iterdir()) == [path]


def test_format_version_1_still_opens():
    bulk = pb.read_pseudobulk(STORED / "pseudobulk_v1.parquet")
    assert bulk.samples.rows() == [("d1", "B", 2, "ctrl"), ("d2", "B", 2, "stim")]
    assert bulk.samples.schema["condition"] == pl.Enum(["stim", "ctrl"])
    assert bulk.genes.rows() == [("CD19", "16"), ("XIST", "X")]
    assert bulk.sums().counts.tolist() == [[3, 0], [7, 5_000_000_000]]
    assert (bulk.sample_keys, bulk.stratum_keys) == (("donor",), ("type",))
    assert bulk.varying == {"cell": ["d1 / B", "d2 / B"]}
    assert bulk.dropped.rows() == [("d2", "T", 1, "fewer than 2 cells")]
    assert bulk.notices == ("Left out 1 profile of fewer than 2 cells: d2 / T.",)
    assert bulk.small_profiles["donor", "type"].rows() == [("d2", "T")]


def test_format_version_2_still_opens():
    sums = pb.read_pseudobulk(STORED / "pseudobulk_v2.parquet").sums()
    assert sums.counts.tolist() == [[3, 0], [7, 5]]
    assert np.allclose(sums.gene_offsets, [[0.5, 0], [-0.25, 1]])


@pytest.mark.parametrize(("change", "message"), [({"version": 99}, "Upgrade"), ({"sample_keys": ["x"]}, "damaged")])
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, message):
    old, key = STORED / "pseudobulk_v1.parquet", "pbframe.pseudobulk"
    header = json.loads(pl.read_parquet_metadata(old)[key]) | change
    pl.read_parquet(old).write_parquet(tmp_path / "new.parquet", metadata={key: json.dumps(header)})
    with pytest.raises(PbframeError, match=message):
        pb.read_pseudobulk(tmp_path / "new.parquet")


def test_to_anndata(bulk):
    data = bulk.to_anndata()
    assert data["d2_T cell", "A"].X.item() == 15
    assert data.obs.loc["d1_B", "condition"] == "ctrl"


def test_sums_past_the_limit_are_refused_before_they_are_allocated():
    size = 40_000
    diagonal = pl.DataFrame({"cell": range(size), "gene": range(size), "count": 1})
    with pytest.raises(PbframeError, match="the limit is 8 GiB"):
        pb.scan_cells(diagonal).pseudobulk("cell", min_cells=1).sums()
    with pytest.raises(PbframeError, match="the limit is 8 GiB"):
        pb.read_pseudobulk(diagonal, sample="cell")


def test_a_filter_on_symbols_that_meets_only_ids_is_announced():
    bulk = pb.scan_cells(Path(__file__).parents[2] / "examples/data/lung.h5ad", layer="raw").pseudobulk("donor_id")
    assert "symbols are in feature_name" in bulk.filter_genes(~pl.col("gene").str.starts_with("G00")).notices[0]
    right = bulk.filter_genes(~pl.col("feature_name").str.starts_with("G00"))
    assert (right.genes.height, right.notices) == (391, ())
    assert bulk.filter_genes(feature_name="G007").genes["gene"].to_list() == ["ENSG00000000007"]


def test_a_preview_names_the_columns_that_it_does_not_show():
    cells = pb.scan_cells(Path(__file__).parents[2] / "examples/data/lung.h5ad")
    assert "extra19." in repr(cells.with_columns(**{f"extra{number}": number for number in range(20)}))
