"""An input that is incomplete, damaged or changed gives a refusal or the right sums."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from small_study import GENES, NAMES, OBS, SHEET, SUMS, TABLE, X, is_right, study, sums

import pbframe as pb
from pbframe.data import aggregation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write_zarr(folder, dense=False):
    study().write_zarr(folder)
    root = zarr.open_group(folder, mode="r+", use_consolidated=False)
    del root["X"]
    anndata.io.write_elem(
        root, "X", X if dense else study().X, dataset_kwargs={"chunks": (80, 30) if dense else (2500,)}
    )
    zarr.consolidate_metadata(folder)


def write_parquet(folder):
    for donor, rows in OBS.groupby("donor").indices.items():
        (folder / f"donor={donor}").mkdir(parents=True)
        pl.DataFrame(X[rows], GENES).with_columns(cell=pl.Series(OBS.index[rows])).write_parquet(
            folder / f"donor={donor}/0.parquet"
        )


def write_10x(folder):
    for name, counts in {"filtered": X, "raw": X + 1}.items():
        (below := folder / f"{name}_feature_bc_matrix").mkdir(parents=True)
        scipy.io.mmwrite(below / "matrix.mtx", sparse.coo_matrix(counts.T))
        (below / "barcodes.tsv").write_text("\n".join(OBS.index))
        (below / "features.tsv").write_text("\n".join(GENES))


def write_salmon(folder):
    for name in NAMES:
        (folder / name).mkdir(parents=True)
        (folder / name / "cmd_info.json").write_text("{}")
        columns = {
            "Name": GENES,
            "Length": 900,
            "EffectiveLength": 700.5,
            "TPM": 5.5,
            "NumReads": TABLE[name].to_numpy(),
        }
        pd.DataFrame(columns).to_csv(folder / name / "quant.sf", sep="\t", index=False)


WRITERS = {
    "zarr": write_zarr,
    "dense zarr": lambda folder: write_zarr(folder, dense=True),
    "parquet": write_parquet,
    "10x": write_10x,
    "salmon": write_salmon,
}


def opened(kind, folder):
    if kind == "salmon":
        return pb.read_pseudobulk(folder, SHEET)
    return pb.scan_cells(folder, OBS if kind == "10x" else None).pseudobulk("donor", min_cells=1)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    for kind, write in WRITERS.items():
        write(root / kind)
        assert is_right(opened(kind, root / kind))
    return root


def harm(path, how, share):
    content = path.read_bytes()
    if how == "delete":
        path.unlink()
    elif how == "cut":
        path.write_bytes(content[: int(share * len(content))])
    else:  # other content under the same size and time
        before, place = path.stat(), int(share * len(content))
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", WRITERS)
@given(data=st.data(), share=st.floats(0, 0.95), after_scan=st.booleans())
def test_any_one_file_deleted_or_changed(folders, kind, data, share, after_scan):
    # A changed digit in a file that was never seen whole is another valid input.
    how = data.draw(st.sampled_from(["delete", "cut", "alter"] if after_scan else ["delete", "cut"]))
    with TemporaryDirectory() as place:
        folder = Path(shutil.copytree(folders / kind, Path(place, "copy")))
        file = data.draw(st.sampled_from(sorted(p.relative_to(folder) for p in folder.rglob("*") if p.is_file())))
        bulk = opened(kind, folder) if after_scan else None
        harm(folder / file, how, share)
        with suppress(pb.PbframeError):
            assert is_right(bulk or opened(kind, folder))


@pytest.mark.parametrize("kind", ["zarr", "dense zarr"])
def test_every_lost_chunk_of_counts_or_labels_is_refused(folders, tmp_path, kind):
    folder = Path(shutil.copytree(folders / kind, tmp_path / "copy"))
    chunks = [file for part in ("X", "obs") for file in (folder / part).rglob("[0-9]*") if file.is_file()]
    assert len(chunks) > 8
    for file in chunks:
        aside = file.rename(tmp_path / "aside")
        with pytest.raises(pb.PbframeError):
            opened(kind, folder).sums()
        aside.rename(file)


def test_chunks_that_zarr_left_out_as_zeros(tmp_path):
    data = study(np.hstack([X, 0 * X]), var=pd.DataFrame(index=[f"g{number}" for number in range(120)]))
    data.obs["study"] = pd.Categorical(["one"] * 240)
    data.write_zarr(tmp_path / "a.zarr", chunks=(80, 60))
    assert is_right(sums(tmp_path / "a.zarr")[:, :60])


def test_a_linked_partition(tmp_path):
    write_parquet(tmp_path / "counts")
    (tmp_path / "counts/donor=d3").rename(tmp_path / "elsewhere")
    (tmp_path / "counts/donor=d3").symlink_to(tmp_path / "elsewhere")
    assert is_right(sums(tmp_path / "counts"))
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(pb.PbframeError, match="link to something that is not there"):
        sums(tmp_path / "counts")


def test_a_file_replaced_during_the_read(tmp_path, monkeypatch):
    study().write_h5ad(tmp_path / "a.h5ad")
    study()[::-1].copy().write_h5ad(tmp_path / "b.h5ad")
    backed, run = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"), aggregation.run_task
    monkeypatch.setattr(
        aggregation, "run_task", lambda task: (tmp_path / "b.h5ad").replace(tmp_path / "a.h5ad") and run(task)
    )
    for source in (tmp_path / "a.h5ad", backed):
        with pytest.raises(pb.PbframeError, match="has changed"):
            sums(source)


EVERY_PAGE = """
import sys, pbframe as pb
from pathlib import Path
whole = (path := Path(sys.argv[1])).read_bytes()
for start in range(0, len(whole) - 4096, 4096):
    path.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
    try:
        print(pb.scan_cells(path).pseudobulk("donor").sums().counts.ravel().tolist())
    except pb.PbframeError:
        print("refused")
"""


def test_a_zeroed_page_neither_hangs_nor_misleads(tmp_path):
    data = study()
    data.obs_names = [f"a long barcode of the cell {name}" * 2 for name in data.obs_names]
    data.write_h5ad(tmp_path / "a.h5ad")
    done = subprocess.run([sys.executable, "-c", EVERY_PAGE, tmp_path / "a.h5ad"], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert {"refused"} <= set(done.stdout.decode().splitlines()) <= {"refused", str(SUMS.ravel().tolist())}


def test_zeros_that_are_stored_on_purpose():
    matrix = sparse.csc_matrix(X + 1)
    matrix.data[matrix.indptr[3] : matrix.indptr[9]] = 0
    assert sums(study(matrix)).sum() == matrix.sum()
