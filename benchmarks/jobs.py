"""One measurement for speed.py, which passes a job's name and arguments as JSON. Prints seconds and peak megabytes.

Times leave out imports and the loading of kernels, as the peers' do. Imports are local because the peers'
interpreter runs `usual_reader`.
"""

import gzip
import json
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

KEYS = {"sample": "donor", "by": "cell_type"}


def best(work: Callable[[], object]) -> float:
    """The best of three runs after a first one, or of one where it is long."""
    times: list[float] = []
    while len(times) < 4 and (len(times) < 2 or times[-1] < 5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def fit(name: str, options: dict[str, object]) -> float:
    from inputs import TREATED, tables, workload

    import pbframe as pb

    data, formula = tables(workload(name)), (workload(name) / "formula.txt").read_text()
    contrast = pb.versus("target", reference="control") if name == "screen" else TREATED
    return best(
        lambda: pb.DesignSpec(formula, contrast=contrast, min_count=0, **options).fit(pb.read_pseudobulk(*data)).results
    )


def sums(*paths: str) -> float:
    import pbframe as pb

    return best(lambda: pb.scan_cells(*paths).pseudobulk(**KEYS).collect())


def atlas(files: int) -> float:
    from inputs import TREATED, workload

    import pbframe as pb

    sources = {f"file{number}": workload("cells") / "cells.h5ad" for number in range(files)}
    spec = pb.DesignSpec("~ age + condition", contrast=TREATED)
    return best(lambda: spec.fit(pb.scan_cells(sources).pseudobulk(**KEYS)).results)


def shaped(kind: str, size: int, genes: int, save_in: str | None = None) -> float:
    from inputs import TREATED, conditions, frames, simulate

    import pbframe as pb

    rng = np.random.default_rng(0)
    index = np.arange({"groups": size, "paired": 2 * size, "mixed": 3 * size, "screen": 3 * size + 30}[kind])
    targets = ["control" if i < 30 else f"t{i // 3}" for i in index]
    formula, columns = {
        "groups": ("~ age + condition", {"age": rng.normal(size=len(index)), "condition": conditions(index % 2)}),
        "paired": ("~ donor + condition", {"donor": index // 2, "condition": conditions(index % 2)}),
        "mixed": ("~ condition + (1 | donor)", {"donor": index // 3, "condition": conditions(index // 3 % 2)}),
        "screen": ("~ batch + target", {"batch": [f"b{i % 3}" for i in index], "target": targets}),
    }[kind]
    effects = rng.normal(0, 0.3, (size, genes))[columns["donor"]] if "donor" in columns else 0.0
    data = frames(simulate(rng, len(index), genes, effects), **columns)
    for name, frame in zip(("counts", "samples"), data if save_in else (), strict=False):
        frame.write_csv(Path(save_in, f"{kind}_{name}.tsv"), separator="\t")
    contrast = pb.versus("target", reference="control") if kind == "screen" else TREATED
    return best(lambda: pb.DesignSpec(formula, contrast=contrast, min_count=0).fit(*data).results)


def write_formats(folder: str) -> float:
    """A fifth of the cells workload in each cell-level format, and the cohort in each sample-level one."""
    import anndata
    import h5py
    from inputs import tables, workload
    from scipy.io import mmwrite

    out = Path(folder)
    (out / "10x_folder").mkdir(parents=True)
    data = anndata.read_h5ad(workload("cells") / "cells.h5ad")[:20_000].copy()
    pl.from_pandas(data.obs.rename_axis("barcode").reset_index()).write_parquet(out / "obs.parquet")
    data.write_h5ad(out / "csr.h5ad")
    data.write_zarr(out / "csr.zarr")
    anndata.AnnData(data.X.tocsc(), data.obs, data.var).write_h5ad(out / "csc.h5ad")
    anndata.AnnData(data.X[:, :5_000].toarray(), data.obs, data.var[:5_000]).write_h5ad(out / "dense.h5ad")
    counts, genes = data.X.astype(np.int32), data.var_names.to_numpy("S")
    with h5py.File(out / "10x.h5", "w") as file:
        arrays = {"data": counts.data, "indices": counts.indices.astype(np.int64), "indptr": counts.indptr}
        arrays |= {"shape": counts.shape[::-1], "barcodes": data.obs_names.to_numpy("S")}
        arrays |= {"features/id": genes, "features/name": genes, "features/genome": np.full(len(genes), b"any")}
        for name, values in (arrays | {"features/feature_type": np.full(len(genes), b"Gene Expression")}).items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip")
    with gzip.open(out / "10x_folder/matrix.mtx.gz", "wb", 1) as file:
        mmwrite(file, counts.T)
    for name, lines in (
        ("barcodes", data.obs_names),
        ("features", [f"{g}\t{g}\tGene Expression" for g in data.var_names]),
    ):
        (out / f"10x_folder/{name}.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    wide = pl.from_pandas(data[:, :2_000].to_df().astype("int32").rename_axis("barcode").reset_index())
    wide.write_parquet(out / "cells_wide.parquet")
    wide.write_csv(out / "cells_wide.csv")
    long = (
        wide.unpivot(index="barcode", variable_name="gene", value_name="count")
        .filter(pl.col("count") > 0)
        .sort("barcode")
    )
    long.write_parquet(out / "cells_long.parquet")
    long.write_csv(out / "cells_long.csv")
    table, _ = tables(workload("cohort"))
    table.write_parquet(out / "samples.parquet")
    table.write_excel(out / "samples.xlsx")
    shutil.copy(workload("cohort") / "counts.tsv", out / "samples.tsv")
    (out / "samples.tsv.gz").write_bytes(gzip.compress((out / "samples.tsv").read_bytes()))
    shutil.copy(workload("population") / "counts.tsv", out / "samples_1000.tsv")
    return 0


def read(name: str) -> float:
    import pbframe as pb

    path = Path(name)
    if path.name.startswith("samples"):
        return best(lambda: pb.read_pseudobulk(path).collect())
    return sums(name, *([] if path.suffix in (".h5ad", ".zarr") else [path.with_name("obs.parquet")]))


def usual_reader(name: str) -> float:
    import anndata
    import pandas as pd
    import scanpy as sc

    path, by = Path(name), list(KEYS.values())
    table = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel, ".csv": pd.read_csv}.get(path.suffix, pd.read_table)
    if path.name.startswith("samples"):
        return best(lambda: table(path))
    metadata = partial(pd.read_parquet, path.with_name("obs.parquet"), columns=["barcode", *by])
    if path.stem == "cells_long":
        return best(lambda: table(path).merge(metadata()).groupby([*by, "gene"], observed=True)["count"].sum())
    if path.stem == "cells_wide":
        return best(lambda: table(path).merge(metadata()).groupby(by, observed=True).sum(numeric_only=True))
    load = {".h5ad": sc.read_h5ad, ".zarr": anndata.read_zarr, ".h5": sc.read_10x_h5, "": sc.read_10x_mtx}[path.suffix]

    def summed() -> object:
        data = load(path)
        if path.name.startswith("10x"):
            data.obs = data.obs.join(metadata().set_index("barcode"))
        return sc.get.aggregate(data, by=by, func="sum")

    return best(summed)


def features() -> float:
    from inputs import TREATED, conditions, frames, show, simulate

    import pbframe as pb

    rng, rows, folder = np.random.default_rng(1), {}, Path(tempfile.mkdtemp())
    for name, samples, strata, genes in (
        ("12 x 18,000", 12, 1, 18_000),
        ("400 x 18,000", 400, 1, 18_000),
        ("30 strata of 20 x 15,000", 600, 30, 15_000),
    ):
        index = np.arange(samples)
        columns = {
            "condition": conditions(index % 2),
            "age": rng.normal(size=samples),
            "tissue": index * strata // samples,
        }
        bulk = pb.read_pseudobulk(*frames(simulate(rng, samples, genes, level=2), **columns), by="tissue")
        spec = partial(pb.DesignSpec, "~ age + condition", contrast=TREATED)
        options = [{}, *({"test": test} for test in ("ql", "lrt", "wald", "voom")), {"min_log2_fc": 1}]
        options += [{"test": "wald", "dispersion": how} for how in ("cox_reid", "mle", "moments", "poisson")]
        options += [{"normalize": how} for how in ("median_ratio", "upper_quartile", "library_size")]
        works = {
            " ".join(f"{k}={v}" for k, v in given.items()) or "default fit": partial(spec(**given).fit, bulk)
            for given in options
        }
        works["check"] = lambda spec=spec, bulk=bulk: repr(spec().check(bulk))
        for feature, work in works.items():
            rows.setdefault(feature, {"feature": feature})[name] = best(work)
        profiles = pl.DataFrame({"age": [0.0, 1.0], "condition": "treated"})
        after = {
            "test": lambda fit: fit.test(pb.coef("age")),
            "predict": lambda fit, profiles=profiles: fit.predict(profiles),
            **{
                table: partial(lambda table, fit: getattr(fit, table), table)
                for table in ("coefficients", "genes", "notices")
            },
            "residuals": lambda fit: fit.residuals.collect(),
            "report": lambda fit: fit.report(folder / "report.html"),
            **{
                f"write {kind}": partial(lambda kind, fit: fit.write(folder / kind, kind), kind)
                for kind in ("parquet", "csv")
            },
        }
        for feature, step in after.items():
            times = []
            for _ in range(2):
                fresh = spec().fit(bulk)
                started = time.perf_counter()
                step(fresh)
                times.append(time.perf_counter() - started)
            rows.setdefault(feature, {"feature": f"then {feature}"})[name] = min(times)
    shutil.rmtree(folder)
    show(list(rows.values()))
    return 0


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps([globals()[name](*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]))
