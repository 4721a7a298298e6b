"""Other tools, each at its defaults. Runs in their own venv, where it answers `running.peer`.

`python peers.py CELLS.h5ad RESULTS.csv` is instead the fastest whole analysis without pbframe.
"""

import os
import pickle
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from running import best

KEYS = ["donor", "cell_type"]
Arrays = tuple[np.ndarray, np.ndarray]


def quasi_likelihood(counts: np.ndarray, design: np.ndarray, tested: Any = None, sizes: Any = None) -> tuple[Any, Any]:
    """edgePython's table and its normalisation factors. Counts are samples x genes; the last column is tested."""
    import edgepython as ep

    data = ep.calc_norm_factors(ep.make_dgelist(counts=counts.T.astype(float), lib_size=sizes))
    test = ep.glm_ql_ftest(ep.glm_ql_fit(data, design, robust=True), coef=tested or design.shape[1] - 1)
    return test["table"], data["samples"]["norm.factors"]


def p_values_and_factors(*given: Any) -> Arrays:
    table, factors = quasi_likelihood(*given)
    return table["PValue"].to_numpy(), np.asarray(factors)


def edger(counts: np.ndarray, design: np.ndarray) -> Arrays:
    """Adjusted p-values and log2 fold changes, after edgeR's filter."""
    import edgepython as ep
    from scipy.stats import false_discovery_control

    kept, found = np.asarray(ep.filter_by_expr(ep.make_dgelist(counts=counts.T), design=design)), _nothing(counts)
    if kept.sum() > 2:
        table, _ = quasi_likelihood(counts[:, kept], design)
        found[:, kept] = false_discovery_control(table["PValue"].fillna(1)), table["logFC"]
    return found


def deseq2(counts: np.ndarray, design: np.ndarray) -> Arrays:
    """The same from CREST's port of DESeq2."""
    from crest.tl import DESeq2

    kept, found, names = counts.any(axis=0), _nothing(counts), [f"x{place}" for place in range(design.shape[1])]
    table = DESeq2(counts[:, kept], design_matrix=design, coef_names=names, quiet=True).results(np.eye(len(names))[-1])
    found[:, kept] = table["padj"].to_numpy(), table["log2FoldChange"].to_numpy()
    return found


def _nothing(counts: np.ndarray) -> Any:
    return np.full((2, counts.shape[1]), np.nan)


def fit_seconds(method: str, counts: np.ndarray, formula: str, columns: dict[str, Any]) -> float:
    from formulaic import model_matrix

    design = np.asarray(model_matrix(formula, pd.DataFrame(columns)), dtype=float)
    fit = {"edgePython": quasi_likelihood, "CREST": deseq2}[method]
    fit(counts[:, :100], design)
    return best(partial(fit, counts, design), warm=True)


def cell_model(counts: np.ndarray, design: np.ndarray, donors: np.ndarray, sizes: np.ndarray) -> tuple[float, Any]:
    """The seconds and the coefficients of edgePython's port of NEBULA."""
    from edgepython import glm_sc_fit

    def fit(genes: slice = slice(None)) -> Any:
        return glm_sc_fit(counts.T[genes], design=design, sample=donors, offset=sizes, cpc=0, mincp=0, verbose=False)

    fit(slice(5))
    return best(fit, warm=True), np.asarray(fit()["coefficients"])


def brisc_seconds(path: Path) -> float:
    from brisc import SingleCell

    return best(lambda: SingleCell(str(path)).skip_qc().pseudobulk(*KEYS))


def usual_seconds(path: Path) -> float:
    """To load a file as its users would, and to sum it if it holds cells."""
    import anndata
    import mudata
    import scanpy as sc

    tables = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel, ".csv": pd.read_csv, ".feather": pd.read_feather}
    table = (tables | {".h5ad": sc.read_h5ad}).get(path.suffix, pd.read_table)
    if path.name == "samples_star":
        read = partial(pd.read_table, header=None, index_col=0)
        return best(lambda: pd.concat([read(file)[1] for file in path.rglob("*.tab")], axis=1))
    if path.name.startswith("samples"):
        return best(lambda: table(path))
    metadata = partial(pd.read_parquet, path.with_name("obs.parquet"), columns=["barcode", *KEYS])
    if path.stem == "cells_long":
        return best(lambda: table(path).merge(metadata()).groupby([*KEYS, "gene"], observed=True)["count"].sum())
    if path.stem == "cells_wide":
        return best(lambda: table(path).merge(metadata()).groupby(KEYS, observed=True).sum(numeric_only=True))
    readers = {".h5ad": sc.read_h5ad, ".zarr": anndata.read_zarr, ".h5": sc.read_10x_h5, "": sc.read_10x_mtx}
    readers |= {".loom": anndata.io.read_loom, ".h5mu": lambda file: mudata.read_h5ad(file, "rna")}

    def summed() -> object:
        data = readers[path.suffix](path)
        if path.name.startswith("10x"):
            data.obs = data.obs.join(metadata().set_index("barcode"))
        return sc.get.aggregate(data, by=KEYS, func="sum")

    return best(summed)


def whole_analysis(path: str, results: str) -> None:
    """scanpy sums the cells, and edgePython tests `~ age + condition` in each cell type. There is no report."""
    import scanpy as sc

    cells, found = sc.read_h5ad(path), {}
    sums, people = sc.get.aggregate(cells, KEYS, "sum"), cells.obs.groupby("donor", observed=True).first()
    for kind in sums.obs["cell_type"].unique():
        own = sums[sums.obs["cell_type"] == kind]
        sheet = people.loc[own.obs["donor"]]
        design = np.column_stack([np.ones(len(sheet)), sheet["age"], sheet["condition"] == "treated"])
        found[kind] = pd.DataFrame(edger(np.asarray(own.layers["sum"]), design).T, own.var_names, ["p_adj", "log2_fc"])
    pd.concat(found).dropna().to_csv(results)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the peers print must not mix with the answers
    while sys.stdin.buffer.peek():
        function, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[function](*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    whole_analysis(*sys.argv[1:]) if sys.argv[1:] else serve()
