"""Every test and model on fixed simulated data, against stored numbers.

A change that is meant to alter results writes them again: `PINNED=write pytest tests/pinned`.
"""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

HERE = Path(__file__).parent
GENES = 60
# Another processor rounds otherwise, and a search by finite differences magnifies that. On one machine, use 1e-10.
TOLERANCE = float(os.environ.get("PINNED_TOLERANCE", "1e-6"))
ALL_TESTS = ("robust_ql", "ql", "lrt", "wald", "voom")
MIXED_TESTS = ("robust_ql", "ql", "wald")
INTERACTION = pb.versus("condition", "treated", "control", arm="b") - pb.versus(
    "condition", "treated", "control", arm="a"
)
MIXED = "~ arm * condition + (1 | donor)"
ARMS = {"within": INTERACTION, "between": pb.versus("arm", "b", "a", condition="treated")}
TARGETS = {name: pb.versus("target", name, "control") for name in ("t03", "t11")}

MODELS = {
    "plain": ("~ age + condition", TREATED, ALL_TESTS, {}),
    "paired": ("~ donor + condition", TREATED, ALL_TESTS, {}),
    "interaction": ("~ arm * condition", INTERACTION, ALL_TESTS, {}),
    "joint": ("~ condition + batch", pb.term("batch"), ALL_TESTS, {}),
    "threshold": ("~ condition", TREATED, ALL_TESTS, {"min_log2_fc": 0.5}),
    "one_sided": ("~ condition", TREATED, ("robust_ql", "wald"), {"alternative": "less", "min_log2_fc": 0.2}),
    "screen": ("~ batch + target", TARGETS, ALL_TESTS, {}),
    "random_intercept": (MIXED, ARMS, MIXED_TESTS, {}),
    "random_intercept_joint": ("~ batch + condition + (1 | donor)", pb.term("batch"), MIXED_TESTS, {}),
    "random_intercept_mle": (MIXED, ARMS, ("wald",), {"dispersion": "mle"}),
    "random_intercept_cox_reid": (MIXED, ARMS, ("wald",), {"dispersion": "cox_reid"}),
    **{
        f"dispersion_{estimator}": ("~ condition", TREATED, ("lrt",), {"dispersion": estimator})
        for estimator in ("cox_reid", "mle", "moments", "poisson", 0.1)
    },
    **{
        name: ("~ condition", TREATED, ("robust_ql",), {"normalize": name})
        for name in ("median_ratio", "upper_quartile", "library_size")
    },
}


def study(formula):
    rng, n = np.random.default_rng(1), 90 if "target" in formula else 18
    index = np.arange(n)
    samples = sample_table(
        n,
        age=rng.normal(50, 10, n),
        arm=["ab"[i // 2 % 2] for i in index],
        batch=[f"b{i % 3 if 'target' in formula else i // 6}" for i in index],
        target=["control" if i < 15 else f"t{i // 3 - 4:02}" for i in index],
    )
    effects = np.outer(index % 2, rng.normal(0, 1, GENES) * (rng.random(GENES) < 0.3))
    if "donor" in formula:
        samples = samples.with_columns(donor=pl.Series([f"d{i // 2}" for i in index]))
        effects += rng.normal(0, 0.3, (n // 2, GENES))[index // 2]
    counts = nb_counts(n, GENES, 1, effects, level=4)
    counts[index % 2 == 0, 0] = 0  # a group of zeros
    counts[1, 1] *= 30  # an outlier
    counts[:, 2] = index % 3  # too few to test
    return as_bulk(counts, samples)


def numbers(model):
    """A long table, so that one file holds the results, variances and coefficients of all a model's tests."""
    formula, contrast, tests, options = MODELS[model]
    parts = []
    for test in tests:
        fit = pb.DesignSpec(formula, contrast=contrast, test=test, **options).fit(study(formula))
        results = fit.results.with_columns(pl.col("status").to_physical())
        for name, table in {"results": results, "genes": fit.genes, "coefficients": fit.coefficients.head(20)}.items():
            values = table.select(pl.selectors.numeric().cast(pl.Float64)).unpivot()
            parts.append(values.select(pl.format(f"{test} {name} {{}}", "variable").alias("name"), "value"))
    return pl.concat(parts).sort("name", maintain_order=True)


@pytest.mark.parametrize("model", MODELS)
def test_results_are_as_stored(model):
    found, path = numbers(model), HERE / f"{model}.parquet"
    if os.environ.get("PINNED") == "write":
        found.write_parquet(path, compression_level=19)
    stored = pl.read_parquet(path)
    assert found["name"].equals(stored["name"])
    for (name,), ours in found.group_by("name", maintain_order=True):
        theirs = stored.filter(name=name)
        assert_allclose(ours["value"], theirs["value"], rtol=TOLERANCE, atol=TOLERANCE, err_msg=name)
