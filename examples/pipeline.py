"""From cells to results, joined to annotation and compared between cell types. Usage: python examples/pipeline.py"""

from pathlib import Path

import polars as pl

import pbframe as pb

DATA = Path(__file__).parent / "data"

cells = pb.scan_cells(DATA / "pbmc.h5ad").filter(pl.col("pct_mito") < 10)
bulk = cells.pseudobulk(sample=["donor", "condition"], by="cell_type")
fit = pb.DesignSpec("~ donor + condition", contrast=pb.versus("condition", "stim", "ctrl")).fit(bulk)
annotation = pl.read_csv(DATA / "genes.csv")

by_pathway = (
    fit.results.join(annotation, on="gene")
    .group_by("pathway", "cell_type")
    .agg(median_log2_fc=pl.col("log2_fc").median().round(2))
    .sort("pathway", "cell_type")
    .pivot("cell_type", index="pathway")
)
print("Median log2 fold change of each pathway:", by_pathway, sep="\n")

# A discovery in one cell type and none in another does not show that they differ. An interaction does.
# Each donor has several samples here, but gives the contrast one value, and pbframe judges it by how those values vary.
all_types = cells.pseudobulk(sample=["donor", "condition", "cell_type"])
monocytes, t_cells = (pb.versus("condition", "stim", "ctrl", cell_type=name) for name in ("Monocytes", "T cells"))
difference = pb.DesignSpec("~ donor + cell_type * condition", contrast={"Monocytes - T cells": monocytes - t_cells})
pooled = difference.fit(all_types)
print(pooled.methods["test"].item())
differing = pooled.results.filter(pl.col("p_adj") < 0.05).join(annotation, on="gene")
print("Genes whose response differs between monocytes and T cells:")
print(differing["pathway"].value_counts(sort=True))
