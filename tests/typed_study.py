"""Simulated donors, each with several cell types."""

import numpy as np
import polars as pl
from simulate import TREATED, as_bulk, nb_counts

import pbframe as pb

SPEC = pb.DesignSpec("~ condition", contrast=TREATED)
TYPES = ["A", "B", "C", "D"]


def typed_samples(donors=12, types=TYPES):
    rows = [
        (f"d{d:02}{kind}", f"d{d:02}", kind, ("control", "treated")[d % 2], 50) for d in range(donors) for kind in types
    ]
    return pl.DataFrame(rows, ["sample", "donor", "cell_type", "condition", "n_cells"], orient="row")


def typed_bulk(effects=0.0, seed=0, donor_deviation=0.3, baseline=0.0, samples=None, genes=600):
    """`effects` and `baseline` are types x genes, on the natural log scale. A donor's types share its deviation."""
    samples = typed_samples() if samples is None else samples
    kinds, donors = (samples[name].rank("dense").to_numpy() - 1 for name in ("cell_type", "donor"))
    effects, baseline = (np.broadcast_to(one, (kinds.max() + 1, genes))[kinds] for one in (effects, baseline))
    shared = np.random.default_rng(seed + 1000).normal(0, donor_deviation, (donors.max() + 1, genes))[donors]
    logs = baseline + shared + effects * (samples["condition"] == "treated").to_numpy()[:, None]
    return as_bulk(nb_counts(samples.height, genes, seed, logs), samples, sample="donor", by="cell_type")


def planted(*patterns, genes=600, each=40):
    """Successive blocks of genes get these effects in the types, alternately up and down."""
    effects = np.zeros((len(patterns[0]), genes))
    effects[:, : each * len(patterns)] = np.repeat(np.array(patterns).T, each, axis=1) * np.resize(
        [1, -1], each * len(patterns)
    )
    return effects


def called(table, column="p_adj"):
    return (table[column] < 0.05).fill_null(False).to_numpy()
