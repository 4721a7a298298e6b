"""The public data sets, from the folder that `--data` names."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from running import required

import pbframe as pb

LARGE_TYPES = ["CD56dim CD16+ NK", "Effector CD8+ T", "Effector memory CD4+ T", "Naive CD4+ T", "Naive CD8+ T"]


def data(name: str) -> Path:
    return required("data") / name


@cache
def samples(name: str, kind: str = "samples") -> pb.Pseudobulk:
    return pb.read_pseudobulk(data(kind) / name / "counts.tsv.gz", data(kind) / name / "samples.tsv")


def cohort(name: str, *keep: pl.Expr, **equal: object) -> tuple[np.ndarray, pl.DataFrame]:
    """samples x genes counts, and their sample table."""
    bulk = samples(name).filter(*keep, **equal) if keep or equal else samples(name)
    return bulk.sums().counts, bulk.samples


def zhao(*cell_types: str) -> tuple[np.ndarray, pl.DataFrame]:
    return cohort("zhao_covid_tnk", pl.col("cell_type").is_in(cell_types), pl.col("n_cells") >= 10)


def kang_sums() -> pb.Pseudobulk:
    cells = pb.scan_cells(data("cells/kang_bcells.h5ad")).filter(multiplets="singlet")
    return cells.pseudobulk(["donor", "condition"])


@cache
def nuclei(cell_type: str | None = None) -> Any:
    """An AnnData of Velmeshev's."""
    import anndata

    if cell_type is None:
        return anndata.read_h5ad(data("cells/velmeshev_asd.h5ad"))
    return nuclei()[nuclei().obs["cell_type"] == cell_type].copy()


def cell_state(cells: Any) -> np.ndarray:
    """The first principal component within donors, with a deviation of one."""
    logs, donor = cells.X.toarray(), cells.obs["donor"].to_numpy()
    logs = np.log1p(1e4 * logs / logs.sum(axis=1, keepdims=True))
    logs = logs[:, np.argsort(-logs.var(axis=0))[:1000]]
    for one in set(donor):
        logs[donor == one] -= logs[donor == one].mean(axis=0)
    component = np.linalg.svd(logs, full_matrices=False)[0][:, 0]
    return component / component.std()


def codes(column: Any) -> np.ndarray:
    return np.unique(np.asarray(column, dtype=str), return_inverse=True)[1]
