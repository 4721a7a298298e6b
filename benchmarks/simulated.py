"""Simulated studies and cells."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import pbframe as pb

WORK = Path(tempfile.gettempdir()) / "pbframe-benchmarks"
TREATED, EACH_TARGET = pb.versus("condition", "treated", "control"), pb.versus("target", reference="control")
FORMULAS = {
    "groups": "~ condition",
    "adjusted": "~ age + sex + batch + condition",
    "paired": "~ donor + condition",
    "repeated": "~ (1 | donor) + condition",
    "pooled": "~ age + (1 | donor) + (1 | pool) + condition",
    "two factors": "~ donor + pool + condition",
    "screen": "~ batch + target",
}
WORKLOADS = {  # a design, its samples and its genes
    "small": ("groups", 8, 15_000),
    "cohort": ("adjusted", 48, 15_000),
    "population": ("adjusted", 1_000, 12_000),
    "paired": ("paired", 200, 12_000),
    "screen": ("screen", 1_500, 5_000),
    "repeated": ("repeated", 60, 10_000),
    "pooled": ("pooled", 240, 12_000),
    "biobank": ("pooled", 1_200, 12_000),
    "two factors": ("two factors", 2_000, 1_000),
}


class Study(NamedTuple):
    counts: np.ndarray  # samples x genes
    columns: dict[str, object]  # of the sample table
    formula: str = "~ condition"
    contrast: object = TREATED
    by: str | None = None

    def bulk(self) -> pb.Pseudobulk:
        sample = [name for name in ("donor", "condition") if name in self.columns] if self.by else None
        return pb.read_pseudobulk(*frames(self.counts, **self.columns), sample=sample, by=self.by)

    def spec(self, **settings: object) -> pb.DesignSpec:
        return pb.DesignSpec(self.formula, contrast=self.contrast, **settings)

    def fit(self, **settings: object) -> pb.Fit:
        return self.spec(**settings).fit(self.bulk())


def frames(counts: np.ndarray, **columns: object) -> tuple[pl.DataFrame, pl.DataFrame]:
    names = [f"s{i:05}" for i in range(len(counts))]
    genes = pl.Series("gene", [f"g{i:06}" for i in range(counts.shape[1])])
    return pl.DataFrame([genes, *map(pl.Series, names, counts)]), pl.DataFrame({"sample": names, **columns})


def conditions(treated: np.ndarray) -> np.ndarray:
    return np.where(treated, "treated", "control")


def labels(prefix: str, numbers: np.ndarray) -> np.ndarray:
    return np.char.add(prefix, np.char.zfill(numbers.astype(str), 5))


def simulate(
    rng: np.random.Generator, samples: int, genes: int, log_effects: np.ndarray | float = 0.0, level: float = 3.3
) -> np.ndarray:
    """NB counts whose dispersions scatter around a trend, with unequal library sizes."""
    mean = np.exp(rng.normal(level, 1.6, genes)) + np.exp(level) / 14
    dispersion = (0.05 + 0.8 / (mean + 2)) * np.exp(rng.normal(0, 0.6, genes))
    means = mean * np.exp(rng.normal(0, 0.6, (samples, 1)) + log_effects)
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion))


def study(design: str, samples: int, genes: int, strata: int = 1, seed: int = 0) -> Study:
    """Each stratum has so many samples. A tenth of the genes respond to the treatment, and every factor has effects."""
    rng, formula, place = np.random.default_rng(seed), FORMULAS[design], np.arange(samples * strata) % samples
    donor = place // {"repeated": 3, "paired": 2, "pooled": 2, "two factors": 2}.get(design, 1)
    treated = (donor if design == "repeated" else place) % 2
    levels = {
        "donor": donor,
        "sex": rng.integers(2, size=samples)[place],
        "batch": place % 3 if design == "screen" else place // 2 % (4 if samples < 100 else 8),
        "pool": rng.permutation(samples)[place] % max(12, samples // (12 if design == "pooled" else 10)),
    }
    effects = np.outer(treated * (design != "screen"), rng.normal(0, 0.8, genes) * (rng.random(genes) < 0.1))
    for name, codes in levels.items():
        if name in formula:
            effects += rng.normal(0, 0.25, (codes.max() + 1, genes))[codes]
    columns = {name: labels(name[0], codes) for name, codes in levels.items()}
    columns |= {"condition": conditions(treated), "age": rng.normal(50, 12, samples)[place]}
    columns["target"] = np.where(place < 30, "control", labels("t", place // 3))
    if strata > 1:
        columns["cell_type"] = labels("type", np.arange(len(place)) // samples)
    contrast, by = EACH_TARGET if design == "screen" else TREATED, "cell_type" if strata > 1 else None
    return Study(simulate(rng, len(place), genes, effects), columns, formula, contrast, by)


def atlas() -> Path:
    """An h5ad of 100,000 cells of 8 types from 40 donors, in no order. It is written on first use."""
    if (path := WORK / "cells.h5ad").exists():
        return path
    import anndata
    from scipy import sparse

    rng, genes = np.random.default_rng(0), 20_000
    profile = np.sort(rng.integers(320, size=100_000))
    logs = rng.normal(0, 1.8, genes) + rng.normal(0, 0.5, (8, 1, genes)) + rng.normal(0, 0.25, (40, genes))
    logs[:, 1::2] += rng.normal(0, 0.8, genes) * (rng.random(genes) < 0.1)
    parts = []
    for shares, cells in zip(np.exp(logs).reshape(320, genes), np.bincount(profile), strict=True):
        depths = rng.lognormal(np.log(2_500), 0.4, cells).astype(int)
        seen = np.repeat(np.arange(cells), depths), rng.choice(genes, depths.sum(), p=shares / shares.sum())
        parts.append(sparse.csr_matrix((np.ones(depths.sum(), np.float32), seen), (cells, genes)))
    order = rng.permutation(len(profile))
    kind, donor = np.divmod(profile[order], 40)
    columns = {"donor": labels("d", donor), "cell_type": labels("type", kind), "condition": conditions(donor % 2)}
    columns |= {"age": rng.uniform(20, 80, 40)[donor], "state": rng.normal(size=len(order))}
    cells = anndata.AnnData(sparse.vstack(parts, "csr")[order], columns)
    cells.obs_names, cells.var_names = labels("c", np.arange(len(order))), labels("g", np.arange(genes))
    WORK.mkdir(exist_ok=True)
    cells.write_h5ad(path.with_name("cells_gzip.h5ad"), compression="gzip")
    cells.write_h5ad(path)
    return path
