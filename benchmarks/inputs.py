"""What the benchmarks run on: public data in ../shared, and simulated counts."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import pbframe as pb

SHARED = Path(__file__).resolve().parents[2] / "shared"
WORK = Path(tempfile.gettempdir()) / "pbframe-benchmarks"
TREATED = pb.versus("condition", "treated", "control")


def tables(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The counts (genes in rows) and the sample table of a folder."""
    paths = next(folder.glob("counts.tsv*")), folder / "samples.tsv"
    counts, samples = (pl.read_csv(path, separator="\t", infer_schema_length=None) for path in paths)
    return counts.cast({"gene": pl.String}), samples


def cohort(name: str, *keep: pl.Expr) -> tuple[np.ndarray, pl.DataFrame]:
    """samples x genes counts of a public data set."""
    counts, samples = tables(SHARED / "data" / "samples" / name)
    samples = samples.filter(True, *keep)
    return counts[samples["sample"].to_list()].to_numpy().T, samples


def kang_sums() -> pb.Pseudobulk:
    cells = pb.scan_cells(SHARED / "data/cells/kang_bcells.h5ad").filter(pl.col("multiplets") == "singlet")
    return cells.pseudobulk(["donor", "condition"])


def workload(name: str) -> Path:
    """The folder of a sample-level workload, or of `cells`. It is written on first use."""
    if not (WORK / name).exists():
        script = ["cells.py", WORK / name] if name == "cells" else ["workloads.py", WORK, name]
        subprocess.run([sys.executable, *script], cwd=SHARED / "bench", check=True, stdout=subprocess.DEVNULL)
    return WORK / name


def frames(counts: np.ndarray, **columns: object) -> tuple[pl.DataFrame, pl.DataFrame]:
    names = [f"s{i:05}" for i in range(len(counts))]
    genes = pl.Series("gene", [f"g{i:06}" for i in range(counts.shape[1])])
    return pl.DataFrame([genes, *map(pl.Series, names, counts)]), pl.DataFrame({"sample": names, **columns})


def conditions(treated: np.ndarray) -> np.ndarray:
    return np.where(treated, "treated", "control")


def simulate(
    rng: np.random.Generator, samples: int, genes: int, log_effects: np.ndarray | float = 0.0, level: float = 3.3
) -> np.ndarray:
    """NB counts whose dispersions scatter around a trend, with unequal library sizes."""
    mean = np.exp(rng.normal(level, 1.6, genes)) + np.exp(level) / 14
    dispersion = (0.05 + 0.8 / (mean + 2)) * np.exp(rng.normal(0, 0.6, genes))
    means = mean * np.exp(rng.normal(0, 0.6, (samples, 1)) + log_effects)
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion))


def show(rows: list[dict[str, object]]) -> None:
    """Print a Markdown table."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[f"{v:.3g}" if isinstance(v := row.get(name, ""), float) else str(v) for name in names] for row in rows]
    print(*(f"| {' | '.join(line)} |" for line in (names, ["---"] * len(names), *cells)), "", sep="\n", flush=True)
