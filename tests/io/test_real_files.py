"""Files that other tools wrote, against the readers that usually open them."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import zarr
from scipy import sparse

import pbframe as pb
from pbframe import PbframeError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::anndata.OldFormatWarning")


def by_cell(path, **options):
    cells = pb.scan_cells(path, **options).with_columns(row=pl.int_range(pl.len()))
    return cells.pseudobulk("row", min_cells=1)


@pytest.mark.parametrize("name", ["kang_bcells", "kang_muscat", "tal1_chimera", "velmeshev_asd"])
def test_studies_of_cells(shared, name):
    data = anndata.read_h5ad(path := shared / "cells" / f"{name}.h5ad")
    key = "donor" if "donor" in data.obs else "sample"
    bulk = pb.scan_cells(path).pseudobulk(key, by="cell_type", min_cells=1)
    groups = data.obs[[key, "cell_type"]].astype(str).groupby([key, "cell_type"]).indices
    assert bulk.samples[key, "cell_type", "n_cells"].rows() == [(*keys, len(groups[keys])) for keys in sorted(groups)]
    assert np.array_equal(bulk.sums().counts, np.vstack([data.X[groups[keys]].sum(axis=0) for keys in sorted(groups)]))
    assert bulk.genes["gene"].to_list() == list(data.var_names)


def test_studies_of_samples(shared):
    folders = sorted((shared / "samples").iterdir())
    assert folders
    for folder in folders:
        bulk = pb.read_pseudobulk(folder / "counts.tsv.gz", folder / "samples.tsv")
        counts = pd.read_csv(folder / "counts.tsv.gz", sep="\t", index_col=0, na_filter=False)
        samples = pd.read_csv(folder / "samples.tsv", sep="\t").sort_values("sample")
        assert bulk.samples.equals(pl.from_pandas(samples))
        mixed_ids = ("Column 'library' of samples.tsv is text, because 'S1' is no number.",)
        assert bulk.notices == (mixed_ids if folder.name == "zhao_covid_tnk" else ())
        assert np.array_equal(bulk.sums().counts, counts[samples["sample"]].T)
        assert bulk.genes["gene"].to_list() == list(counts.index.astype(str))


@pytest.mark.parametrize("version", ["v0.7.0", "v0.7.8"])
@pytest.mark.parametrize("name", ["adata.h5ad", "adata.zarr.zip"])
def test_old_anndata(shared, version, name):
    path = shared / "formats/anndata" / version / name
    zipped = name.endswith("zip")
    data = anndata.read_zarr(zarr.open(zarr.storage.ZipStore(path), mode="r")) if zipped else anndata.read_h5ad(path)
    bulk = by_cell(path)
    assert np.array_equal(bulk.sums().counts, data.X.toarray())
    assert np.array_equal(by_cell(path, layer="raw").sums().counts, data.raw.X.toarray())
    assert bulk.samples["obs_cat"].to_list() == list(data.obs["obs_cat"])
    assert bulk.samples.schema["cat_ordered"] == pl.Enum(list(data.obs["cat_ordered"].cat.categories))


def test_anndata_before_0_7(shared):
    data = anndata.read_h5ad(path := shared / "formats/anndata/v0.5.0/adata.h5ad")
    bulk = by_cell(path, layer="raw", fractional=True)
    assert np.array_equal(bulk.sums().counts, data.raw.X.toarray())
    assert bulk.samples["bulk_labels"].to_list() == list(data.obs["bulk_labels"])
    with pytest.raises(PbframeError, match="negative.*No other layer"):
        by_cell(path).sums()


@pytest.mark.parametrize("name", ["adata.h5ad", "adata.zarr.zip"])
def test_anndata_without_a_matrix(shared, name):
    with pytest.raises(PbframeError, match="holds no matrix"):
        pb.scan_cells(shared / "formats/anndata/v0.11.4" / name)


@pytest.mark.parametrize("layer", ["counts", "csc_counts", "dense_counts"])
def test_anndata_from_r(shared, layer):
    expected = anndata.read_h5ad(path := shared / "formats/anndataR_example.h5ad").layers[layer]
    assert np.array_equal(by_cell(path, layer=layer).sums().counts, sparse.csr_matrix(expected).toarray())


@pytest.mark.parametrize(
    ("folder", "h5"),
    [
        ("1.2.0/filtered_gene_bc_matrices", "1.2.0/filtered_gene_bc_matrices_h5.h5"),
        ("3.0.0/filtered_feature_bc_matrix", "3.0.0/filtered_feature_bc_matrix.h5"),
        ("int-ids", "int-ids"),
    ],
)
def test_cell_ranger(shared, folder, h5):
    root = shared / "formats/tenx"
    expected = scipy.io.mmread(next((root / folder).rglob("matrix.mtx*"))).T.toarray()
    text, binary = by_cell(root / folder), by_cell(root / h5)
    assert np.array_equal(text.sums().counts, expected) and np.array_equal(binary.sums().counts, expected)
    assert text.genes["gene", "gene_id"].equals(binary.genes["gene", "gene_id"]) and text.samples.equals(binary.samples)


def test_one_of_several_genomes_must_be_chosen(shared):
    path = shared / "formats/tenx/1.2.0/multiple_genomes.h5"
    with pytest.raises(PbframeError, match="another_genome, hg19_chr21"):
        pb.scan_cells(path)
    single = by_cell(path.with_name("filtered_gene_bc_matrices_h5.h5"))
    assert np.array_equal(by_cell(path, layer="hg19_chr21").sums().counts, single.sums().counts)


def test_htseq(shared):
    files = sorted((shared / "formats/htseq").iterdir())
    expected = [pd.read_csv(file, sep="\t", header=None)[1][:-5] for file in files]
    assert np.array_equal(pb.read_pseudobulk(files).sums().counts, expected)
