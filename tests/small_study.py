"""One small study, to be saved in many formats."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import pbframe as pb

RNG = np.random.default_rng(0)
GENES = [f"G{number:03}" for number in range(60)]
X = RNG.poisson(RNG.gamma(1, 2, 60), (240, 60))
OBS = pd.DataFrame(
    {"donor": np.repeat([f"d{number}" for number in range(6)], 40), "cell_type": ["B", "T"] * 120},
    index=[f"c{number:03}" for number in range(240)],
)
SUMS = X.reshape(6, 40, -1).sum(axis=1)
NAMES = [f"d{number}" for number in range(6)]
SHEET = pd.DataFrame({"sample": NAMES, "condition": ["ctrl"] * 3 + ["drug"] * 3})
TABLE = pd.DataFrame(SUMS.T, pd.Index(GENES, name="gene_id"), NAMES)


def study(matrix=None, **parts):
    matrix = sparse.csr_matrix(X.astype("f4")) if matrix is None else matrix
    return anndata.AnnData(matrix, **{"obs": OBS.copy(), "var": pd.DataFrame(index=GENES), **parts})


def sums(*sources, key="donor", **options):
    return pb.scan_cells(*sources, **options).pseudobulk(key, min_cells=1).sums().counts


def is_right(found):
    return np.array_equal(found.sums().counts if isinstance(found, pb.Pseudobulk) else found, SUMS)
