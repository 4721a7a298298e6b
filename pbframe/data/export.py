"""Hand the sums to other tools: as an AnnData, or as tables of counts and samples."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.profiles import Profiles
from pbframe.data.sums import Sums
from pbframe.errors import PbframeError, listing
from pbframe.io.files import COMPRESSIONS, plain_name, suffix
from pbframe.io.frames import free_name
from pbframe.io.output.drafts import drafted
from pbframe.io.output.formats import write_csv, write_xlsx
from pbframe.io.summed_anndata import KEY_ENTRIES, OFFSET_LAYER

_TEXT = {".csv": write_csv, **dict.fromkeys((".tsv", ".txt", ".tab"), partial(write_csv, separator="\t"))}
_TABLES: dict[str, Any] = {
    **_TEXT,
    ".xlsx": write_xlsx,
    **dict.fromkeys((".feather", ".arrow"), pl.DataFrame.write_ipc),
}
_NOT_WRITTEN = (
    ".rds",
    ".rda",
    ".rdata",
    ".h5",
    ".h5mu",
    ".loom",
    ".mtx",
    ".xls",
    ".ods",
    ".json",
    ".zip",
    ".npz",
    ".pkl",
)


def exporter(path: Path) -> Callable[[Profiles, Sums, Path], None] | None:
    """What writes the format that the name says. None stands for parquet, which a name of no known format gets too."""
    kind = suffix(path)
    if kind in _NOT_WRITTEN or (path.suffix.lower() in COMPRESSIONS and kind not in _TEXT):
        known = listing((".parquet", ".h5ad", ".zarr", *_TABLES), 12)
        raise PbframeError(f"pbframe does not write a file such as {path.name}. End the name in one of: {known}.")
    return _write_tables if kind in _TABLES else _write_anndata if kind in (".h5ad", ".zarr") else None


def as_anndata(profiles: Profiles, sums: Sums) -> Any:
    try:
        import anndata
    except ImportError as error:
        raise PbframeError("An AnnData needs the anndata package: pip install 'pbframe[anndata]'.") from error
    obs, var = profiles.table.to_pandas(), sums.genes.to_pandas().set_index("gene")
    obs.index = profiles.names
    layers = {} if sums.gene_offsets is None else {OFFSET_LAYER: np.array(sums.gene_offsets)}
    layers |= {} if sums.detected is None else {"n_detected": np.array(sums.detected)}
    keys = zip(KEY_ENTRIES, (profiles.sample_keys, profiles.stratum_keys), strict=True)
    uns = {entry: list(names) for entry, names in keys if names}
    return anndata.AnnData(np.array(sums.counts), obs=obs, var=var, layers=layers, uns=uns)


def _write_anndata(profiles: Profiles, sums: Sums, path: Path) -> None:
    data = as_anndata(profiles, sums)
    with drafted(path) as draft:
        (data.write_zarr if suffix(path) == ".zarr" else data.write_h5ad)(draft)


def _write_tables(profiles: Profiles, sums: Sums, path: Path) -> None:
    names, samples = profiles.names, profiles.table
    if len(profiles.keys) > 1:
        samples = samples.select(pl.Series(free_name("profile", samples.columns), names), pl.all())

    def by_gene(values: np.ndarray) -> pl.DataFrame:
        genes = sums.genes["gene"].alias(free_name("gene", names))
        return pl.DataFrame([genes, *(pl.Series(name, row) for name, row in zip(names, values, strict=True))])

    tables = {"": by_gene(sums.counts), ".samples": samples}
    tables |= {".genes": sums.genes} if sums.genes.width > 1 else {}
    tables |= {} if sums.gene_offsets is None else {".gene_offsets": by_gene(sums.gene_offsets)}
    stem = plain_name(path).stem
    with ExitStack() as drafts:
        for part, table in tables.items():
            draft = drafts.enter_context(drafted(path.with_name(stem + part + path.name.removeprefix(stem))))
            _TABLES[suffix(path)](table, draft)
