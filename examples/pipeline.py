"""From cells to the questions of a whole study, joined to annotation. Usage: python examples/pipeline.py"""

from pathlib import Path

import polars as pl

import pbframe as pb

DATA = Path(__file__).parent / "data"
CALLED = pl.col("p_adj") < 0.05

cells = pb.scan_cells(DATA / "pbmc.h5ad").filter(pl.col("pct_mito") < 10)
bulk = cells.pseudobulk(sample=["donor", "condition"], by="cell_type")
spec = pb.DesignSpec("~ donor + condition", contrast=pb.versus("condition", "stim", "ctrl"))
fit = spec.fit(bulk)
annotation = pl.read_csv(DATA / "genes.csv")

shared = fit.across.average.filter(CALLED, pl.col("heterogeneity_p_adj") >= 0.05).join(annotation, on="gene")
print(
    "Genes that respond, with no sign of a difference between cell types:",
    shared["pathway"].value_counts(sort=True),
    sep="\n",
)

# A discovery in one cell type and none in another does not show that they differ. Their difference does.
differing = fit.across.between("Monocytes", "T cells").filter(CALLED).join(annotation, on="gene")
print(
    "Genes whose response differs between monocytes and T cells:",
    differing["pathway"].value_counts(sort=True),
    sep="\n",
)

borrowed = fit.across.borrowed.group_by("cell_type", maintain_order=True).agg(calls=(pl.col("s_value") < 0.05).sum())
print("Calls in each cell type, with strength borrowed from the others:", borrowed, sep="\n")

pathways = fit.gene_sets(annotation).filter(CALLED).select("cell_type", "gene_set", "direction", "log2_fc")
print("Pathways that change:", pathways, sep="\n")

marking = pb.DesignSpec("~ donor + cell_type", contrast=pb.markers("cell_type"))
print("Markers:", marking.fit(bulk.regroup(sample=["donor", "cell_type"])).summary, sep="\n")

print("Proportions:", spec.fit(bulk.abundance()).results.select("cell_type", "log2_fc", "p_adj"), sep="\n")
