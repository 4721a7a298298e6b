"""Write a fifth of the simulated cells in each cell-level format, and simulated samples in each of theirs."""

import gzip
from pathlib import Path

import anndata
import h5py
import numpy as np
import polars as pl
from scipy.io import mmwrite
from simulated import WORK, WORKLOADS, atlas, frames, labels, simulate, study


def written() -> list[Path]:
    folder = WORK / "formats"
    if not folder.exists():
        (draft := WORK / "unfinished").mkdir(exist_ok=True, parents=True)
        cells = anndata.read_h5ad(atlas())[:20_000].copy()
        for write in (_containers, _tenx, _cell_tables):
            write(cells, draft)
        _sample_tables(draft)
        _quantifiers(draft)
        draft.rename(folder)
    return sorted(path for path in folder.iterdir() if not path.name.startswith("obs"))


def _containers(cells: anndata.AnnData, out: Path) -> None:
    cells.write_h5ad(out / "csr.h5ad")
    cells.write_zarr(out / "csr.zarr")
    anndata.AnnData(cells.X.tocsc(), cells.obs, cells.var).write_h5ad(out / "csc.h5ad")
    dense = cells.X[:, :5_000].toarray()
    anndata.AnnData(dense, cells.obs, cells.var[:5_000]).write_h5ad(out / "dense.h5ad")
    with h5py.File(out / "rna.h5mu", "w") as file:
        anndata.io.write_elem(file, "obs", cells.obs[[]])
        anndata.io.write_elem(file.create_group("mod"), "rna", cells)
    with h5py.File(out / "dense.loom", "w") as file:
        file.create_dataset("matrix", data=dense.T, chunks=(64, 64), compression="gzip")
        file["row_attrs/Gene"], file["col_attrs/CellID"] = (
            cells.var_names[:5_000].to_numpy("S"),
            cells.obs_names.to_numpy("S"),
        )
        for name in ("donor", "cell_type"):
            file[f"col_attrs/{name}"] = cells.obs[name].to_numpy("S")
        for name in ("layers", "row_graphs", "col_graphs"):
            file.create_group(name)
    sums = anndata.AnnData(study("groups", 320, 20_000).counts, {"donor": labels("d", np.arange(320))})
    sums.write_h5ad(out / "samples_summed.h5ad")


def _tenx(cells: anndata.AnnData, out: Path) -> None:
    counts, genes = cells.X.astype(np.int32), cells.var_names.to_numpy("S")
    with h5py.File(out / "10x.h5", "w") as file:
        arrays = {"data": counts.data, "indices": counts.indices.astype(np.int64), "indptr": counts.indptr}
        arrays |= {"shape": counts.shape[::-1], "barcodes": cells.obs_names.to_numpy("S")}
        arrays |= {"features/id": genes, "features/name": genes, "features/genome": np.full(len(genes), b"any")}
        for name, values in (arrays | {"features/feature_type": np.full(len(genes), b"Gene Expression")}).items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip")
    (out / "10x_folder").mkdir(exist_ok=True)
    with gzip.open(out / "10x_folder/matrix.mtx.gz", "wb", 1) as file:
        mmwrite(file, counts.T)
    features = [f"{gene}\t{gene}\tGene Expression" for gene in cells.var_names]
    for name, lines in (("barcodes", cells.obs_names), ("features", features)):
        (out / f"10x_folder/{name}.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def _cell_tables(cells: anndata.AnnData, out: Path) -> None:
    pl.from_pandas(cells.obs.rename_axis("barcode").reset_index()).write_parquet(out / "obs.parquet")
    wide = pl.from_pandas(cells[:, :2_000].to_df().astype("int32").rename_axis("barcode").reset_index())
    long = wide.unpivot(index="barcode", variable_name="gene", value_name="count").filter(pl.col("count") > 0)
    for name, table in (("wide", wide), ("long", long.sort("barcode"))):
        table.write_parquet(out / f"cells_{name}.parquet")
        table.write_csv(out / f"cells_{name}.csv")


def _sample_tables(out: Path) -> None:
    table, large = (frames(study(*WORKLOADS[name]).counts)[0] for name in ("cohort", "population"))
    table.write_parquet(out / "samples.parquet")
    table.write_ipc(out / "samples.feather", compat_level=pl.CompatLevel.oldest())
    table.write_excel(out / "samples.xlsx")
    table.write_csv(out / "samples.tsv", separator="\t")
    large.write_csv(out / "samples_1000.tsv", separator="\t")


def _quantifiers(out: Path) -> None:
    """40 samples, with 200,000 transcripts of 50,000 genes."""
    rng, names = np.random.default_rng(0), labels("T", np.arange(200_000))
    genes, lengths = labels("G", np.arange(50_000)), rng.integers(300, 4_000, len(names))
    pl.DataFrame({"transcript": names, "gene": np.repeat(genes, 4)}).write_csv(out / "obs_genes.csv")
    for sample, counts in enumerate(simulate(rng, 40, len(names))):
        salmon, star = (out / f"samples_{tool}" / f"s{sample:02}" for tool in ("salmon", "star"))
        salmon.mkdir(parents=True, exist_ok=True)
        star.mkdir(parents=True, exist_ok=True)
        rates = counts / (effective := (lengths - rng.uniform(150, 250, len(names))).round(3))
        columns = {"Length": lengths, "EffectiveLength": effective, "TPM": (1e6 * rates / rates.sum()).round(6)}
        pl.DataFrame({"Name": names, **columns, "NumReads": counts}).write_csv(salmon / "quant.sf", separator="\t")
        own = np.append([1_000] * 4, counts[: len(genes)])
        rows = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous", *genes]
        table = pl.DataFrame({"gene": rows, "both": own, "forward": own // 2, "reverse": own - own // 2})
        table.write_csv(star / "ReadsPerGene.out.tab", separator="\t", include_header=False)
