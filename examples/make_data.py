"""Simulate the small data sets that specs/ and examples/ use. Usage: python examples/make_data.py [FOLDER]"""

import sys
from itertools import product
from pathlib import Path

import anndata
import numpy as np
import polars as pl
from scipy import sparse

GENES = np.array([f"G{number:03}" for number in range(1, 401)])
INDUCED, REPRESSED, MONOCYTE_ONLY = slice(0, 20), slice(20, 40), slice(40, 55)
CELL_TYPES = ["B cells", "Monocytes", "T cells"]


def response(rng: np.random.Generator) -> np.ndarray:
    """Natural-log effects of a treatment."""
    effects = np.zeros(len(GENES))
    effects[INDUCED], effects[REPRESSED] = rng.uniform(0.8, 1.6, 20), -rng.uniform(0.8, 1.6, 20)
    return effects


def noise(rng: np.random.Generator, rows: int, spread: float) -> np.ndarray:
    """Natural-log variation, whose size differs between genes."""
    return rng.normal(0, spread * np.exp(rng.normal(0, 0.25, len(GENES))), (rows, len(GENES)))


def draw(rng: np.random.Generator, log_effects: np.ndarray, depth: np.ndarray | None = None) -> np.ndarray:
    rows = len(log_effects)
    depth = rng.lognormal(0, 0.2, rows) if depth is None else depth
    return rng.poisson(depth[:, None] * np.exp(rng.normal(4.8, 1, len(GENES)) + log_effects + noise(rng, rows, 0.2)))


def save(folder: Path, name: str, counts: np.ndarray, samples: pl.DataFrame) -> None:
    table = pl.DataFrame(counts.T, schema=samples[:, 0].to_list(), orient="row")
    table.insert_column(0, pl.Series("gene", GENES)).write_csv(folder / f"{name}_counts.csv")
    samples.write_csv(folder / f"{name}_samples.csv")


def pbmc(rng: np.random.Generator, folder: Path) -> None:
    """Cells of three types from eight donors, each with and without stimulation."""
    profiles = pl.DataFrame(
        list(product([f"D{number}" for number in range(1, 9)], ["ctrl", "stim"], CELL_TYPES)),
        schema=["donor", "condition", "cell_type"],
        orient="row",
    )
    donor, stim, cell_type = (column.rank("dense").to_numpy().astype(int) - 1 for column in profiles)
    effects = np.tile(response(rng), (3, 1))
    effects[CELL_TYPES.index("Monocytes"), MONOCYTE_ONLY] = 1.3
    log_means = rng.normal(0.1, 0.7, len(GENES)) + noise(rng, 3, 0.4)[cell_type] + noise(rng, 8, 0.25)[donor]
    log_means += stim[:, None] * effects[cell_type] + noise(rng, profiles.height, 0.15)
    members = np.repeat(np.arange(profiles.height), rng.integers(28, 44, profiles.height))
    counts = rng.poisson(np.exp(log_means[members]) * rng.lognormal(0, 0.3, (len(members), 1)))
    cells = profiles[members].with_columns(pct_mito=rng.gamma(4, 1.2, len(members)).round(1)).to_pandas()
    cells.index = [f"cell{number:04}" for number in range(len(members))]
    data = anndata.AnnData(sparse.csr_matrix(counts.astype(np.int16)), obs=cells)
    data.var_names = GENES.tolist()
    data.write_h5ad(folder / "pbmc.h5ad", compression="gzip")


def cohort(rng: np.random.Generator, folder: Path) -> None:
    """One sample from each of 32 donors. Age bends the expression of some genes, and disease moves others."""
    sick, age = np.arange(32) % 2, rng.integers(25, 80, 32)
    samples = pl.DataFrame(
        {
            "donor": [f"P{number:02}" for number in range(1, 33)],
            "diagnosis": np.where(sick, "disease", "healthy"),
            "sex": np.where(np.arange(32) // 2 % 2, "M", "F"),
            "age": age,
            "n_cells": rng.integers(150, 450, 32),
        }
    )
    log_effects = np.outer(sick, response(rng))
    log_effects[:, 60:80] += 0.6 * ((age[:, None] - 50) / 25) ** 2
    save(folder, "cohort", draw(rng, log_effects, samples["n_cells"].to_numpy() / 300), samples)


def trial(rng: np.random.Generator, folder: Path) -> None:
    """Sixteen patients in two arms, each sampled before and after. Only the drug changes expression."""
    patient, after = np.divmod(np.arange(32), 2)
    drug = patient % 2
    samples = pl.DataFrame(
        {
            "sample": [f"S{number:02}" for number in range(1, 33)],
            "patient": [f"T{number + 1:02}" for number in patient],
            "arm": np.where(drug, "drug", "placebo"),
            "visit": np.where(after, "after", "before"),
        }
    )
    save(folder, "trial", draw(rng, np.outer(drug * after, response(rng)) + noise(rng, 16, 0.25)[patient]), samples)


def factorial(rng: np.random.Generator, folder: Path) -> None:
    """Five mice for each genotype and treatment. The knockout lacks the induced half of the response."""
    samples = pl.DataFrame(
        [
            (f"M{number:02}", *pair)
            for number, pair in enumerate(list(product(["WT", "KO"], ["vehicle", "LPS"])) * 5, 1)
        ],
        schema=["mouse", "genotype", "treatment"],
        orient="row",
    )
    log_effects = np.outer((samples["treatment"] == "LPS").to_numpy(), response(rng))
    log_effects[(samples["genotype"] == "KO").to_numpy(), INDUCED] = 0
    save(folder, "factorial", draw(rng, log_effects), samples)


def screen(rng: np.random.Generator, folder: Path) -> None:
    """Three guides for each of 20 targets, and twelve controls. A guide knocks down the gene that it targets."""
    targets = ["control"] * 12 + np.repeat(GENES[100:120], 3).tolist()
    samples = pl.DataFrame({"guide": [f"sg{number:02}" for number in range(1, 73)], "target": targets})
    save(folder, "screen", draw(rng, -2.0 * (np.array(targets)[:, None] == GENES)), samples)


def lung(rng: np.random.Generator, folder: Path) -> None:
    """Six patients and six controls, saved as CELLxGENE does: logs in `X`, counts in `raw`, genes by id."""
    kinds = ["macrophage", "T cell"]
    donor, kind = np.divmod(np.arange(24), 2)
    effects = np.tile(response(rng), (2, 1))
    effects[0, MONOCYTE_ONLY] = 1.3
    log_means = rng.normal(-0.7, 0.9, len(GENES)) + noise(rng, 2, 0.4)[kind] + noise(rng, 12, 0.2)[donor]
    log_means += (donor % 2)[:, None] * effects[kind] + noise(rng, 24, 0.15)
    members = np.repeat(np.arange(24), rng.integers(25, 45, 24))
    counts = sparse.csr_matrix(rng.poisson(np.exp(log_means[members])).astype(np.float32))
    columns = {
        "donor_id": np.char.add("L", (donor + 10).astype(str)),
        "disease": np.where(donor % 2, "COVID-19", "normal"),
        "sex": np.where(donor // 2 % 2, "male", "female"),
        "cell_type": np.array(kinds)[kind],
    }
    data = anndata.AnnData(counts, {name: values[members] for name, values in columns.items()}, {"feature_name": GENES})
    data.obs_names = [f"cell{number:04}" for number in range(len(members))]
    data.var_names = [f"ENSG{number:011}" for number in range(1, len(GENES) + 1)]
    data.raw = data.copy()
    data.X = sparse.csr_matrix(counts.multiply(1e4 / counts.sum(axis=1))).log1p()
    data.write_h5ad(folder / "lung.h5ad", compression="gzip")


def annotation(folder: Path) -> None:
    pathway = np.full(len(GENES), "other", object)
    pathway[INDUCED], pathway[REPRESSED], pathway[MONOCYTE_ONLY] = "interferon", "translation", "chemokine"
    pl.DataFrame({"gene": GENES, "pathway": pathway.tolist()}).write_csv(folder / "genes.csv")
    sets = {name: GENES[pathway == name] for name in ("interferon", "translation", "chemokine")}
    sets |= {"adhesion": GENES[200:230], "glycolysis": GENES[230:260]}
    lines = ("\t".join([name, "simulated", *genes]) + "\n" for name, genes in sets.items())
    (folder / "pathways.gmt").write_text("".join(lines))


if __name__ == "__main__":
    destination = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    destination.mkdir(parents=True, exist_ok=True)
    for seed, simulate in enumerate([pbmc, cohort, trial, factorial, screen, lung]):
        simulate(np.random.default_rng(seed), destination)
    annotation(destination)
