"""Store what edgePython's quasi-likelihood test makes of the fixed_*.tsv data that reference.R simulated.

Run it where edgepython and pandas are installed: python tests/reference/reference_edgepython.py
"""

from importlib.metadata import version
from pathlib import Path

import edgepython as ep
import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def save(name, columns):
    pd.DataFrame(columns).to_csv(HERE / f"{name}.tsv", sep="\t", index=False, float_format="%.10g")


def main():
    counts, samples = (pd.read_csv(HERE / f"fixed_{name}.tsv", sep="\t", index_col=0) for name in ("counts", "samples"))
    batch, treated = samples["batch"], samples["condition"] == "treated"
    design = np.column_stack([np.ones(len(samples)), batch == "b", batch == "c", samples["age"], treated])

    libraries = ep.calc_norm_factors(ep.make_dgelist(counts=counts.to_numpy(float)))
    fit = ep.glm_ql_fit(libraries, design, robust=True)
    single, joint = (ep.glm_ql_ftest(fit, coef=coef) for coef in (4, [1, 2]))
    save(
        "fixed_ql_expected",
        {
            "gene": counts.index,
            "working_dispersion": fit["dispersion"],
            "average_quasi_dispersion": fit["average.ql.dispersion"],
            "quasi_dispersion": fit["s2.post"],
            "df": single["df.total"],
            "log2_fc": single["table"]["logFC"].to_numpy(),
            "f": single["table"]["F"].to_numpy(),
            "p": single["table"]["PValue"].to_numpy(),
            "joint_f": joint["table"]["F"].to_numpy(),
            "joint_p": joint["table"]["PValue"].to_numpy(),
        },
    )
    save("versions_python", {"package": ["edgepython"], "version": [version("edgepython")]})


if __name__ == "__main__":
    main()
