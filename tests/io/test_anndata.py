import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import pbframe as pb
from pbframe import PbframeError
from pbframe.io.describe import describe_source

COUNTS = np.array([[1, 0, 2], [0, 3, 0], [4, 5, 6], [0, 0, 7]], np.float32)
EXPECTED = [[1, 3, 2], [4, 5, 13]]


def annotated(counts=COUNTS, genes=("A", "B", "C"), **obs):
    cells = pd.DataFrame({"donor": ["x", "x", "y", "y"], **obs}, index=["c1", "c2", "c3", "c4"])
    return anndata.AnnData(sparse.csr_matrix(counts), obs=cells, var=pd.DataFrame(index=list(genes)))


def summed(*sources, **options):
    return pb.scan_cells(*sources, **options).pseudobulk("donor", min_cells=1).sums().counts.tolist()


@pytest.fixture
def path(tmp_path):
    annotated().write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


@pytest.mark.parametrize("form", ["h5ad", "zarr", "memory", "backed"])
def test_layers_and_raw(tmp_path, form):
    full = annotated()
    full.raw = full
    data = full[:, :2].copy()
    data.layers["counts"] = data.X.tocsc()
    data.X = np.log1p(data.X)
    source = data
    if form != "memory":
        source = tmp_path / ("cells.zarr" if form == "zarr" else "cells.h5ad")
        data.write_zarr(source) if form == "zarr" else data.write_h5ad(source)
        assert describe_source(source).count_layers == ("raw", "counts")
        source = anndata.read_h5ad(source, backed="r") if form == "backed" else source
    assert summed(source, layer="raw") == EXPECTED
    assert summed(source, layer="counts") == [row[:2] for row in EXPECTED]
    with pytest.raises(PbframeError, match="not a whole number.*hold counts: raw, counts"):
        summed(source)
    with pytest.raises(PbframeError, match="Did you mean 'counts'"):
        summed(source, layer="count")


@pytest.mark.parametrize("backed", [None, "r"])
def test_a_view(path, backed):
    assert summed(anndata.read_h5ad(path, backed=backed)[[3, 0], 1:]) == [[0, 2], [0, 7]]


@pytest.mark.parametrize("form", ["h5ad", "zarr", "memory"])
def test_every_kind_of_column(tmp_path, form):
    data = annotated(
        batch=pd.Categorical([1, 2, None, 1]),
        dose=pd.Categorical(["lo", "hi", "lo", "lo"], ["lo", "hi"], ordered=True),
        age=pd.array([1, None, 3, 4], "Int64"),
        ok=pd.array([True, None, False, True], "boolean"),
        note=pd.array(["a", None, "c", "d"], "string"),
        score=[0.5, np.nan, 1.0, 2.0],
    )
    source = tmp_path / f"cells.{form}"
    with anndata.settings.override(allow_write_nullable_strings=True):
        if form != "memory":
            getattr(data, f"write_{form}")(source, convert_strings_to_categoricals=False)
    table = pb.scan_cells(data if form == "memory" else source).metadata.collect()
    assert table.rows()[:3] == [
        ("c1", "x", "1", "lo", 1, True, "a", 0.5),
        ("c2", "x", "2", "hi", None, None, None, None),
        ("c3", "y", None, "lo", 3, False, "c", 1.0),
    ]
    assert table.schema["dose"] == pl.Enum(["lo", "hi"])


def test_an_index_stored_as_a_nullable_group(path):
    with h5py.File(path, "r+") as file, anndata.settings.override(allow_write_nullable_strings=True):
        anndata.io.write_elem(file["obs"], "_index", pd.array(list("pqrs"), "string"))
    assert pb.scan_cells(path).metadata.collect()["barcode"].to_list() == list("pqrs")


def test_float32_storage_and_large_totals_give_exact_sums():
    counts = np.array([[2**24, 2**31, 0], [1, 2**31, 0], [0, 0, 0], [1, 1, 1]], np.float32)
    assert summed(annotated(counts))[0] == [2**24 + 1, 2**32, 0]


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize(
    ("values", "message"), [((0.5, 0.5), "0.5"), ((-1, 1), "negative"), ((np.nan, 1), "missing"), ((np.inf, 1), "inf")]
)
def test_every_value_is_checked_not_the_total(layout, values, message):
    data, counts = annotated(), COUNTS.copy()
    counts[2:, 1] = values
    data.X = layout(counts)
    with pytest.raises(PbframeError, match=message):
        summed(data)


def test_genes_can_be_named_by_another_column():
    data = annotated()
    data.var["symbol"] = ["TBCE", None, "TBCE"]
    cells = pb.scan_cells(data, gene_names="symbol")
    assert cells.genes["gene", "gene_id"].rows() == [("TBCE", "A"), ("B", "B"), ("TBCE#2", "C")]
    assert len(cells.notices) == 2
    with pytest.raises(PbframeError, match="Did you mean 'symbol'"):
        pb.scan_cells(data, gene_names="symbols")


def test_a_gene_absent_from_one_file_is_no_zero():
    other = annotated(COUNTS[:, [2, 0, 1]], genes=("C", "A", "D"))
    bulk = pb.scan_cells({"one": annotated(), "two": other}).pseudobulk(["source", "donor"], min_cells=1)
    assert bulk.genes["gene"].to_list() == ["A", "C"]
    assert bulk.sums().counts.tolist() == [[1, 2], [4, 13]] * 2
    assert sorted(bulk.dropped["gene"]) == ["B", "D"] and "two lacks 1 gene" in bulk.notices[1]


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_names_are_not_matched_across_different_lists():
    with pytest.raises(PbframeError, match="cannot be matched by name"):
        pb.scan_cells({"one": annotated(genes="AAB"), "two": annotated(genes="BAA")})


def test_columns_that_differ_between_files():
    one, two = annotated(batch=[1] * 4, source=["lung"] * 4), annotated(batch=pd.Categorical([1] * 4), age=[3] * 4)
    cells = pb.scan_cells({"one": one, "two": two})
    table = cells.metadata.select("source", "source_original", "batch", "age").unique(maintain_order=True).collect()
    assert table.rows() == [("one", "lung", "1", None), ("two", None, "1", 3)]
    assert "Column 'age' is missing for the cells of one." in cells.notices


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("indices", [0, 2, 1, 0, 1, 3, 2], "out of range"),
        ("indices", [0, 2, 1, 0, -1, 2, 2], "out of range"),
        ("indices", [0, 2, 1, 0, 2**32 + 1, 2, 2], "out of range"),
        ("indices", [0, 2, 1], "disagree"),
        ("indices", [0.0, 2, 1, 0, 1, 2, 2], "not integers"),
        ("indptr", [0, 3, 2, 6, 7], "indptr does not rise"),
        ("indptr", [0, 2, 3, 6, 99], "disagree"),
        ("indptr", [0, 2, 7], "length of indptr"),
        ("data", [b"x"] * 7, "not numbers"),
    ],
)
def test_an_inconsistent_matrix_is_named(path, name, values, message):
    with h5py.File(path, "r+") as file:
        del file["X"][name]
        file["X"][name] = values
    with pytest.raises(PbframeError, match=f"cells.h5ad.*{message}"):
        summed(path)


def test_a_truncated_file_is_named(path):
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(PbframeError, match="Cannot read .*cells.h5ad"):
        summed(path)


def test_a_file_that_changed_after_the_scan_is_refused(path):
    bulk = pb.scan_cells(path).pseudobulk("donor", min_cells=1)
    annotated(extra=[1, 2, 3, 4])[::-1].write_h5ad(path)
    with pytest.raises(PbframeError, match="has changed"):
        bulk.sums()


def test_the_wrong_reader_points_to_the_right_one(path):
    with pytest.raises(PbframeError, match="scan_cells"):
        pb.read_pseudobulk(path)
