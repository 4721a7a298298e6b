import numpy as np
import polars as pl
import pytest

import pbframe as pb


@pytest.fixture
def cell_table():
    """Twelve cells: three donors, each with two cells of each of two types."""
    donors = np.repeat(["d1", "d2", "d3"], 4)
    return pl.DataFrame(
        {
            "cell": [f"c{number:02}" for number in range(12)],
            "donor": donors,
            "type": ["B", "B", "T cell", "T cell"] * 3,
            "condition": np.where(donors == "d1", "ctrl", "stim"),
            "pct_mito": np.arange(12.0),
        }
    )


@pytest.fixture
def long_counts(cell_table):
    """Cell i has i + 1 of gene A, and 1 of MT-B."""
    cells = cell_table["cell"].to_list()
    return pl.DataFrame({"cell": cells * 2, "gene": ["A"] * 12 + ["MT-B"] * 12, "count": [*range(1, 13), *[1] * 12]})


@pytest.fixture
def cells(long_counts, cell_table):
    return pb.scan_cells(long_counts, cell_table)


@pytest.fixture
def bulk(cells):
    return cells.pseudobulk("donor", by="type", min_cells=1)
