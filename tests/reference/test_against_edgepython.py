"""`ql` beside the values that reference_edgepython.py stored. Each tolerance has its reason next to it.

The two differ in one step. edgePython divides its working dispersion by the average quasi-dispersion (1.45 here) and
fits again, at 0.041, where pbframe stays at its own 0.056. Deviances and quasi-dispersions therefore differ by about a
fifth, which mostly cancels in their ratio.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulate import TREATED

import pbframe as pb

HERE = Path(__file__).parent
EXPECTED = pl.read_csv(HERE / "fixed_ql_expected.tsv", separator="\t", infer_schema_length=None)
MEAN = pl.read_csv(HERE / "fixed_counts.tsv", separator="\t").drop("gene").mean_horizontal()


def fit(**options):
    bulk = pb.read_pseudobulk(HERE / "fixed_counts.tsv", HERE / "fixed_samples.tsv")
    spec = pb.DesignSpec("~ batch + age + condition", contrast=TREATED, normalize="tmm", min_count=0, **options)
    return spec.fit(bulk)


@pytest.fixture(scope="module")
def found():
    found = fit(test="ql")
    assert found.results["gene"].to_list() == EXPECTED["gene"].to_list()
    assert (found.results["status"] == "ok").all()
    return found


def assert_gaps(gaps, median, most, worst):
    """Bounds on the typical gene, on 95% of genes and on all, since a few bear most of the difference."""
    np.testing.assert_array_less(np.quantile(np.abs(np.asarray(gaps)), [0.5, 0.95, 1]), [median, most, worst])


def p_value_gaps(results, expected):
    """Relative in log p for a small p-value, and in p for a large one."""
    return np.log(results["p_value"] / expected) / (1 - np.log(expected))


def test_deviances_are_equal_at_the_dispersion_that_edgepython_fits_with():
    same = fit(test="lrt", dispersion=EXPECTED["working_dispersion"][0] / EXPECTED["average_quasi_dispersion"][0])
    # Only the solvers' stopping rules are left.
    assert_allclose(same.results["statistic"] ** 2, EXPECTED["f"] * EXPECTED["quasi_dispersion"], atol=1e-4)
    joint = same.test(pb.term("batch"))["statistic"]
    assert_allclose(joint, 2 * EXPECTED["joint_f"] * EXPECTED["quasi_dispersion"], atol=1e-4)


def test_dispersions_and_degrees_of_freedom_follow_edgepython(found):
    # pbframe takes it from the 100 most abundant genes, and edgePython from the top 131.
    assert_allclose(found.genes["working_dispersion"], EXPECTED["working_dispersion"], rtol=0.07)
    # A gene's variance over its squared mean depends little on how it is split between the two dispersions.
    # What is left comes from the priors.
    ours = found.genes["quasi_dispersion"] * (1 / MEAN + found.genes["working_dispersion"])
    fitted_with = EXPECTED["working_dispersion"] / EXPECTED["average_quasi_dispersion"]
    assert_gaps(ours / (EXPECTED["quasi_dispersion"] * (1 / MEAN + fitted_with)) - 1, 0.025, 0.07, 0.36)
    # Each estimates the prior's degrees of freedom its own way (12.6 and 14.7), and the weaker prior of an outlier.
    assert_gaps(found.results["df_den"] / EXPECTED["df"] - 1, 0.11, 0.12, 0.65)


def test_fold_changes_follow_edgepython(found):
    # The dispersion moves an estimate through the weights. edgePython also adds 0.125 to every count, which tells
    # where there are zeros.
    gaps, whole = found.results["log2_fc"] - EXPECTED["log2_fc"], found.genes["zeros_observed"] == 0
    assert_gaps(gaps.filter(whole), 0.004, 0.018, 0.045)
    assert_gaps(gaps.filter(~whole), 0.045, 0.21, 0.36)


def test_a_single_contrast_follows_edgepython(found):
    # The weights differ, and so do the priors: most for the few genes that one of the two takes for outliers.
    t = np.sign(EXPECTED["log2_fc"]) * EXPECTED["f"].sqrt()
    assert_gaps((found.results["statistic"] - t) / (1 + t.abs()), 0.01, 0.035, 0.15)
    assert_gaps(p_value_gaps(found.results, EXPECTED["p"]), 0.015, 0.06, 0.25)
    # Those differences have no direction.
    assert (found.results["statistic"] / t).median() == pytest.approx(1, abs=0.005)


def test_a_joint_test_follows_edgepython(found):
    # As for a single contrast, but F is on the scale of a squared t, which doubles a relative difference.
    joint = found.test(pb.term("batch"))
    assert (joint["df_num"] == 2).all()
    assert_gaps(joint["statistic"] / EXPECTED["joint_f"] - 1, 0.027, 0.11, 0.6)
    assert_gaps(p_value_gaps(joint, EXPECTED["joint_p"]), 0.02, 0.06, 0.15)
    assert (joint["statistic"] / EXPECTED["joint_f"]).median() == pytest.approx(1, abs=0.01)
