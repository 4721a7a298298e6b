import base64
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from simulate import TREATED, nb_counts, sample_table, simulated_bulk

import pbframe as pb

HOSTILE = "</script><img src=x onerror=\"console.error('ran')\"><!--{{7*7}}\\'"


def planted(samples, genes, changed=30):
    """The first genes go up with treatment, and as many go down."""
    effects = np.r_[np.full(changed, 1.5), np.full(changed, -1.5), np.zeros(genes - 2 * changed)]
    return (samples["condition"] == "treated").to_numpy()[:, None] * effects


@pytest.fixture(scope="session")
def paired():
    samples = sample_table(12, donor=[f"d{i // 2}" for i in range(12)])
    bulk = simulated_bulk(samples, 300, log_effects=planted(samples, 300))
    return pb.DesignSpec("~ donor + condition", contrast=TREATED).fit(bulk)


@pytest.fixture(scope="session")
def stratified():
    """B has effects and T has none. NK has only controls, so it is not tested."""
    types, ages = ["B"] * 12 + ["T"] * 12 + ["NK"] * 4, np.random.default_rng(0).uniform(20, 70, 28)
    samples = sample_table(28, cell_type=types, age=ages, sex=["F", "F", "M", "M"] * 7)
    samples = samples.with_columns(
        condition=pl.when(cell_type="NK").then(pl.lit("control")).otherwise("condition"),
    )
    effects = planted(samples, 300) * (samples["cell_type"] == "B").to_numpy()[:, None]
    bulk = simulated_bulk(samples, 300, log_effects=effects, by="cell_type")
    return pb.DesignSpec("~ age + sex + condition", contrast=TREATED).fit(bulk)


@pytest.fixture(scope="session")
def screen():
    """Forty targets, of which only t07 changes anything: it raises g00003."""
    targets = ["control"] * 12 + [f"t{i:02}" for i in range(40) for _ in range(3)]
    effects = np.zeros((len(targets), 200))
    effects[np.array(targets) == "t07", 3] = 3
    bulk = simulated_bulk(sample_table(len(targets), target=targets), 200, log_effects=effects)
    return pb.DesignSpec("~ target", contrast=pb.versus("target", reference="control")).fit(bulk)


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def awkward():
    """Markup in every kind of label, and column names that Vega or polars would read as paths or patterns."""
    base = sample_table(16)
    samples = pl.DataFrame(
        {
            "sample.id": [f"{HOSTILE}{i}" for i in range(16)],
            "arm[0].x": base["condition"].replace("treated", HOSTILE),
            "cell.type": [HOSTILE] * 8 + ["a.b[0]"] * 8,
            'age "y"': np.arange(16.0) % 5,
            "name": ["p", "p", "q", "q"] * 4,
        }
    )
    counts = pl.DataFrame(nb_counts(16, 100, log_effects=planted(base, 100, 5)).T, samples["sample.id"].to_list())
    counts.insert_column(0, pl.Series("gene", [HOSTILE, "constructor", *(f"g.{i}" for i in range(98))]))
    contrasts = {HOSTILE: pb.versus("arm[0].x", HOSTILE, "control"), "joint": pb.term("name")}
    spec = pb.DesignSpec('~ `age "y"` + name + `arm[0].x`', contrast=contrasts)
    return spec.fit(pb.read_pseudobulk(counts, samples, by="cell.type"))


@pytest.fixture(scope="session")
def payload():
    def read(html):
        packed = json.loads(re.search(r'id="payload">(.*?)</script>', html, re.S)[1])["content"]
        return json.loads(zlib.decompress(base64.b64decode(packed)))

    return read


@pytest.fixture(scope="session")
def study():
    """Three types with symbols, two doses against a control, a dose too small to test, and an outlier in B."""
    doses = ["control"] * 4 + ["low"] * 4 + ["high"] * 4 + ["trace"]
    rows = [(f"p{place}", kind, dose) for kind in ("B", "NK", "T") for place, dose in enumerate(doses)]
    samples = pl.DataFrame(rows, ["patient", "cell_type", "dose"], orient="row")
    strength = samples["dose"].replace_strict({"high": 1.0, "low": 0.6}, default=0).to_numpy()
    effects = (strength * (samples["cell_type"] != "NK").to_numpy())[:, None] * np.resize([2.5, -2.5] + [0] * 8, 800)
    counts = nb_counts(samples.height, 800, log_effects=effects)
    counts[5] = np.random.default_rng(0).permutation(counts[5])
    counts[:, 799] = 0
    symbols = ["ISG15", "SEPT2", "MALAT1", "TWIN", "TWIN", *(f"GENE{i}" for i in range(5, 799)), "SILENT"]
    symbols[10] = "=1+1"
    genes = pd.DataFrame({"feature_name": symbols}, index=[f"ENSG{i:011}" for i in range(800)])
    cells = AnnData(counts, samples.to_pandas().rename(index=str), genes)
    bulk = pb.scan_cells(cells).pseudobulk("patient", by="cell_type", min_cells=1)
    return pb.DesignSpec("~ dose", contrast=pb.versus("dose", reference="control")).fit(bulk)


@pytest.fixture(scope="session")
def whole_study():
    return pb.run(Path(__file__).parents[2] / "specs" / "whole_study.toml")
