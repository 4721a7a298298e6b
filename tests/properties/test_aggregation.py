"""Sums equal those of pandas, whatever the format, the order of the cells, the block size or the executor."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pbframe as pb
from pbframe.data import aggregation
from pbframe.io.matrices import sparse_dense
from pbframe.io.tables import cell_counts

KEYS = ["donor", "type"]


@st.composite
def studies(draw):
    """Counts with a row for each cell, and the cells' metadata. Every gene is counted somewhere."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    cells, genes = draw(st.integers(2, 30)), draw(st.integers(1, 7))
    counts = rng.poisson(0.8, (cells, genes)) * draw(st.sampled_from([1, 2**27]))
    counts[0] += counts[0] == 0
    names = pd.Index([f"c{cell}" for cell in range(cells)], name="cell")
    obs = pd.DataFrame({"donor": rng.choice(["d1", "d2", "d3"], cells), "type": rng.choice(["B", "T"], cells)}, names)
    return pd.DataFrame(counts, names, [f"g{gene}" for gene in range(genes)]), obs


def as_anndata(counts, obs, layout=sparse.csr_matrix, dtype=np.float32):
    return anndata.AnnData(layout(counts.to_numpy(dtype)), obs=obs.copy(), var=pd.DataFrame(index=counts.columns))


def h5ad(layout, dtype, compression=None):
    def write(counts, obs, folder):
        as_anndata(counts, obs, layout, dtype).write_h5ad(folder / "cells.h5ad", compression=compression)
        return (folder / "cells.h5ad",)

    return write


def zarr_store(version, layout):
    def write(counts, obs, folder):
        root = zarr.open_group(folder / "cells.zarr", mode="w", zarr_format=version)
        anndata.io.write_elem(root, "/", as_anndata(counts, obs, layout))
        return (folder / "cells.zarr",)

    return write


def two_files(counts, obs, folder):
    as_anndata(counts[:1], obs[:1]).write_h5ad(folder / "a.h5ad")
    as_anndata(counts.iloc[1:, ::-1], obs[1:], sparse.csc_matrix).write_h5ad(folder / "b.h5ad")
    return ([folder / "a.h5ad", folder / "b.h5ad"],)


def tenx_folder(counts, obs, folder):
    scipy.io.mmwrite(folder / "matrix.mtx", sparse.coo_matrix(counts.T), symmetry="general")
    (folder / "barcodes.tsv").write_text("\n".join(counts.index))
    (folder / "genes.tsv").write_text("".join(f"id{gene}\t{gene}\n" for gene in counts))
    return folder, obs[::-1]


def tenx_h5(counts, obs, folder):
    matrix = sparse.csc_matrix(counts.T)
    names = {"barcodes": counts.index, "features/name": counts.columns, "features/id": counts.columns}
    arrays = {name: np.array(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")}
    with h5py.File(folder / "cells.h5", "w") as file:
        for name, values in (arrays | {name: np.array(list(text), "S") for name, text in names.items()}).items():
            file.create_dataset(f"matrix/{name}", data=values, chunks=(1,), compression="gzip", shuffle=True)
    return folder / "cells.h5", obs


def long(counts):
    wide = pl.from_pandas(counts.reset_index())
    return wide.unpivot(index="cell", variable_name="gene", value_name="count").filter(pl.col("count") > 0)


def table(shape, suffix):
    def write(counts, obs, folder):
        frame = long(counts) if shape == "long" else pl.from_pandas(counts.reset_index())
        path = folder / f"counts.{suffix}"
        frame.write_csv(path) if suffix == "csv" else frame.write_parquet(path, row_group_size=5)
        return path, obs

    return write


def partitioned(counts, obs, folder):
    pl.from_pandas(counts.join(obs).reset_index()).write_parquet(folder / "cells", partition_by="donor")
    return (folder / "cells",)


FORMATS = {
    "csr": h5ad(sparse.csr_matrix, np.float32),
    "csr gzip": h5ad(sparse.csr_matrix, np.int64, "gzip"),
    "csc lzf": h5ad(sparse.csc_matrix, np.float64, "lzf"),
    "dense": h5ad(np.asarray, np.uint32, "gzip"),
    "zarr 2": zarr_store(2, np.asarray),
    "zarr 3": zarr_store(3, sparse.csr_matrix),
    "in memory": lambda counts, obs, _: (as_anndata(counts, obs),),
    "two files": two_files,
    "10x folder": tenx_folder,
    "10x h5": tenx_h5,
    "long frame": lambda counts, obs, _: (long(counts), obs),
    "long lazy frame": lambda counts, obs, _: (long(counts).lazy(), obs),
    "long parquet": table("long", "parquet"),
    "long csv": table("long", "csv"),
    "wide pandas": lambda counts, obs, _: (counts.join(obs),),
    "wide parquet": table("wide", "parquet"),
    "wide csv": table("wide", "csv"),
    "partitioned": partitioned,
}


def assert_sums(bulk, counts, obs, executor=None):
    groups = counts.join(obs).groupby(KEYS)
    assert bulk.samples[*KEYS, "n_cells"].rows() == [(*keys, size) for keys, size in groups.size().items()]
    sums = bulk.sums(executor)
    assert np.array_equal(sums.counts, groups.sum()[sums.genes["gene"].to_list()])
    assert sums.counts.sum() == counts.to_numpy().sum()


@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=settings().max_examples // 5)
@given(studies(), st.sampled_from([1, 7, 2**20]), st.integers(1, 3))
def test_every_format_block_size_and_executor_gives_the_same_sums(form, study, block, threads):
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(threads) as executor,
        mock.patch.object(sparse_dense, "BLOCK_VALUES", block),
        mock.patch.object(cell_counts, "_PART_VALUES", 4 * block),
        mock.patch.multiple(aggregation, FEWEST_VALUES=block, VALUES_PER_SUM=1, LARGEST_WINDOW=2 * block),
    ):
        cells = pb.scan_cells(*FORMATS[form](*study, Path(folder)))
        assert_sums(cells.pseudobulk("donor", by="type", min_cells=1), *study, executor)


@given(studies(), st.randoms(use_true_random=False))
def test_any_subset_of_cells_in_any_order(study, random):
    counts, obs = study
    order = random.sample(list(counts.index), len(counts))
    kept = order[: random.randint(1, len(order))]
    cells = pb.scan_cells(as_anndata(counts.loc[order], obs.loc[order])).filter(pl.col("cell").is_in(kept))
    assert_sums(cells.pseudobulk("donor", by="type", min_cells=1), counts.loc[kept], obs.loc[kept])


@given(studies())
def test_splitting_cells_in_two_changes_no_sum(study):
    counts, obs = study
    halves = {"a": as_anndata(counts // 2, obs), "b": as_anndata(counts - counts // 2, obs)}
    whole, split = (pb.scan_cells(data).pseudobulk(KEYS, min_cells=1) for data in (as_anndata(counts, obs), halves))
    assert np.array_equal(whole.sums().counts, split.sums().counts)


@given(studies())
def test_summing_cells_as_samples_gives_the_same_sums(study):
    counts, obs = study
    bulk = pb.read_pseudobulk(counts.T, obs.assign(n_cells=1), sample="donor", by="type")
    assert_sums(bulk, counts, obs)
