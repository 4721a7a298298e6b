"""Each format of cell-level counts gives the same sums."""

import bz2
import subprocess
import sys

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
from scipy import sparse
from small_study import GENES, OBS, SUMS, X, is_right, study, sums

import pbframe as pb
from pbframe.specfile.sql import expression

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXT = h5py.string_dtype()


def test_a_layer_named_x_is_read_only_when_asked_for(tmp_path):
    data = study(layers={"X": 5 * X})
    data.write_h5ad(tmp_path / "a.h5ad")
    for source in (data, tmp_path / "a.h5ad"):
        assert is_right(sums(source))
        assert is_right(sums(source, layer="X") / 5)


def test_an_external_link_is_followed_and_watched(tmp_path):
    study().write_h5ad(tmp_path / "raw.h5ad")
    study(sparse.csr_matrix(3 * X)).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        file["layers/counts"] = h5py.ExternalLink("raw.h5ad", "/X")
    assert is_right(sums(tmp_path / "a.h5ad", layer="counts"))
    bulk = pb.scan_cells(tmp_path / "a.h5ad", layer="counts").pseudobulk("donor")
    study(sparse.csr_matrix(2 * X)).write_h5ad(tmp_path / "raw.h5ad")
    with pytest.raises(pb.PbframeError, match="raw.h5ad has changed"):
        bulk.sums()


def test_the_factors_of_seuratdisk(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"], file["obs/_index"], file["var/_index"] = X, np.array(OBS.index, TEXT), np.array(GENES, TEXT)
        file["obs/donor"] = 5 - np.repeat(np.arange(6, dtype="i4"), 40)
        file["obs/__categories/donor"] = np.array([f"d{5 - code}" for code in range(6)], TEXT)
        file["obs"].attrs["_index"] = file["var"].attrs["_index"] = "_index"
    assert is_right(sums(tmp_path / "a.h5ad"))


@pytest.mark.parametrize("element", ["/", "X", "obs", "obs/donor", "layers"])
def test_a_newer_encoding_is_refused(tmp_path, element):
    study().write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        file[element].attrs["encoding-version"] = "0.9.0"
    with pytest.raises(pb.PbframeError, match="version 0.9.0.*Upgrade"):
        sums(tmp_path / "a.h5ad")


def test_the_numbered_members_of_anndata_0_14(tmp_path):
    study(layers={"item_0": X}).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        for place, name in enumerate(("_index", "donor", "cell_type")):
            file.move(f"obs/{name}", f"obs/column_{place}")
        file["obs/columns"], file["layers/keys"] = np.array(["", "a/b", "type"], TEXT), np.array(["c/d"], TEXT)
        file["obs"].attrs.update({"encoding-version": "0.3.0", "df:index": 0})
        file["layers"].attrs["encoding-version"] = "0.2.0"
    assert is_right(sums(tmp_path / "a.h5ad", key="a/b", layer="c/d"))


def test_a_lazy_matrix():
    import dask.array

    assert is_right(sums(study(dask.array.from_array(X, chunks=(70, 25)))))


@pytest.mark.parametrize("name", ["zstd", "lz4"])
def test_compression_by_a_plugin(tmp_path, name):
    study().write_h5ad(tmp_path / "a.h5ad", compression=hdf5plugin.FILTERS[name])
    code = "import sys, pbframe; print(pbframe.scan_cells(sys.argv[1]).pseudobulk('donor').sums().counts.sum())"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "a.h5ad"], capture_output=True, text=True)
    assert done.stdout.strip() == str(X.sum()), done.stderr


def test_mudata_takes_the_rna_and_the_shared_columns(tmp_path):
    with h5py.File(tmp_path / "a.h5mu", "w") as file:
        anndata.io.write_elem(file, "obs", OBS.iloc[::-1])
        anndata.io.write_elem(file.create_group("mod"), "prot", study(2 * X))
        anndata.io.write_elem(file["mod"], "rna", study(obs=OBS[[]]))
    assert is_right(sums(tmp_path / "a.h5mu"))
    assert is_right(sums(tmp_path / "a.h5mu", layer="prot/X") / 2)


def test_loom(tmp_path):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file.create_dataset("matrix", data=X.T, chunks=(16, 16), compression="gzip")
        file["layers/spliced"], file["row_attrs/Gene"] = 2 * X.T, np.array(["IFN-&#947;", *GENES[1:]], "S")
        file["col_attrs/CellID"], file["col_attrs/donor"] = np.array(OBS.index, "S"), np.array(OBS.donor, "S")
    assert is_right(sums(tmp_path / "a.loom"))
    assert is_right(sums(tmp_path / "a.loom", layer="spliced") / 2)
    assert pb.scan_cells(tmp_path / "a.loom").genes["gene"][0] == "IFN-γ"


def test_feather(tmp_path):
    pd.DataFrame(X, columns=GENES).assign(cell=OBS.index).to_feather(tmp_path / "counts.feather")
    OBS.to_feather(tmp_path / "cells.feather")
    assert is_right(sums(tmp_path / "counts.feather", tmp_path / "cells.feather"))


def test_parse(tmp_path):
    (folder := tmp_path / "DGE_filtered").mkdir()
    scipy.io.mmwrite(folder / "count_matrix.mtx", sparse.coo_matrix(X))
    pd.DataFrame({"gene_id": GENES, "gene_name": GENES}).to_csv(folder / "all_genes.csv", index=False)
    OBS.to_csv(folder / "cell_metadata.csv", index_label="bc_wells")
    assert is_right(sums(tmp_path))


def test_bd_rhapsody(tmp_path):
    tags = pd.DataFrame({"Cell_Index": 7 * np.arange(240), "donor": OBS.donor.to_numpy()})
    wide = pd.DataFrame({"Cell_Index": tags.Cell_Index, "CD4|AHS0032|pAbO": 900, **dict(zip(GENES, X.T, strict=True))})
    (tmp_path / "mols.csv").write_text("####\n## Pipeline\n####\n" + wide.to_csv(index=False))
    cell, gene = np.nonzero(X)
    columns = {
        "Cell_Index": 7 * cell,
        "Gene": np.array(GENES)[gene],
        "RSEC_Reads": 4 * X[cell, gene],
        "x": X[cell, gene],
    }
    pd.DataFrame(columns).assign(RSEC_Adjusted_Molecules=X[cell, gene]).to_csv(tmp_path / "a.st", sep="\t", index=False)
    assert is_right(sums(tmp_path / "mols.csv", tags))
    assert np.array_equal(sums(tmp_path / "a.st", tags), SUMS[:, X.any(axis=0)])


def write_10x_h5(path, counts, feature_type):
    matrix = sparse.csr_matrix(counts)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")} | {"shape": counts.T.shape}
    names = {"barcodes": OBS.index, "features/name": GENES, "features/feature_type": [feature_type] * 60}
    with h5py.File(path, "w") as file:
        for name, values in (parts | {name: np.array(text, "S") for name, text in names.items()}).items():
            file[f"matrix/{name}"] = values


@pytest.mark.parametrize("feature_type", ["Gene Expression", "NA"])
def test_the_outs_of_cell_ranger_and_the_types_of_cellbender(tmp_path, feature_type):
    (tmp_path / "outs").mkdir()
    write_10x_h5(tmp_path / "outs/filtered_feature_bc_matrix.h5", X, feature_type)
    write_10x_h5(tmp_path / "outs/raw_feature_bc_matrix.h5", X + 1, feature_type)
    assert is_right(sums(tmp_path, OBS))
    assert is_right(sums(tmp_path / "outs", OBS))


@pytest.mark.parametrize("style", ["tabs", "spaces", "bz2", "dense", "transposed"])
def test_matrix_market_as_scipy_reads_it(tmp_path, style):
    (folder := tmp_path / "filtered_gene_bc_matrices/GRCh38").mkdir(parents=True)
    matrix = {"dense": X.T, "transposed": sparse.coo_matrix(X)}.get(style, sparse.coo_matrix(X.T))
    scipy.io.mmwrite(path := folder / "matrix.mtx", matrix)
    banner, _, rest = path.read_text().partition("\n")
    path.write_text(banner + "\n" + rest.replace(" ", {"tabs": "\t", "spaces": "  "}.get(style, " ")))
    if style == "bz2":
        path.write_bytes(bz2.compress(path.read_bytes()))
        path.rename(folder / "matrix.mtx.bz2")
    (folder / "._matrix.mtx").write_bytes(b"\0\5")
    (folder / "barcodes.tsv").write_text("\n".join(OBS.index))
    (folder / "genes.tsv").write_text("\n".join(GENES))
    assert is_right(sums(tmp_path, OBS))


@pytest.mark.parametrize(
    ("types", "kept"),
    [
        (["Gene Expression"] * 58 + ["Antibody Capture", "Other"], 58),
        (["protein_coding"] * 58 + ["lncRNA", "ADT"], 59),
        (["Antibody Capture"] * 60, 60),
    ],
)
def test_features_that_are_no_genes(types, kept):
    bulk = pb.scan_cells(study(var=pd.DataFrame({"feature_types": types}, index=GENES))).pseudobulk("donor")
    assert np.array_equal(bulk.sums().counts, SUMS[:, :kept])
    assert len(bulk.notices) == (kept < 60)


@pytest.mark.parametrize(
    ("text", "kept"),
    [("dose IN (0, 0.1)", 160), ("dose NOT IN (0.1)", 160), ("umis - 10 > 0", 80), ("POW(umis, 12) > 1e19", 80)],
)
def test_filters_on_narrow_types(text, kept):
    obs = OBS.assign(dose=np.float32([0, 0.1, 1] * 80), umis=np.uint64([2, 5, 42] * 80))
    assert pb.scan_cells(study(obs=obs)).filter(expression(text)).metadata.select(pl.len()).collect().item() == kept


@pytest.mark.parametrize("scale", ["per_10k", "log1p", "log1p_of_some_genes", "log2"])
def test_normalised_cells_are_refused_even_as_fractional(scale):
    shares = 1e4 * X / (X.sum(axis=1, keepdims=True) + (scale == "log1p_of_some_genes") * np.arange(240)[:, None])
    values = {"per_10k": shares, "log2": np.log2(X + 1)}.get(scale, np.log1p(shares))
    with pytest.raises(pb.PbframeError, match='normalised values.*layer="counts"'):
        sums(study(sparse.csr_matrix(values.astype("f4")), layers={"counts": X}), fractional=True)


def test_counts_corrected_for_ambient_rna_are_not():
    corrected = np.maximum(X - 0.1 * X.mean(axis=0) * np.random.default_rng(1).uniform(0.5, 2, (240, 1)), 0)
    assert sums(study(corrected), fractional=True).sum() == pytest.approx(corrected.sum())
