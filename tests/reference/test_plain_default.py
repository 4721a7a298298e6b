"""The fast default against the one that docs/methods.md describes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain_default import default_test
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb


@pytest.mark.parametrize(("samples", "treated"), [(8, 4), (20, 6)])
def test_the_default_equals_its_description(samples, treated):
    rng, is_treated = np.random.default_rng(samples), (np.arange(samples) < treated) * 1.0
    noise = rng.standard_t(4, (samples, 500)).clip(-8, 8) * (0.1 + 0.2 * is_treated[:, None])
    effects = (
        np.outer(is_treated, np.arange(500) < 80) + noise + np.outer(rng.normal(size=samples), rng.normal(0, 0.1, 500))
    )
    counts = nb_counts(samples, 500, log_effects=effects, level=2.5)
    counts = counts[:, (counts[:treated].sum(axis=0) > 2) & (counts[treated:].sum(axis=0) > 2)]
    sheet = sample_table(samples, condition=np.where(is_treated, "treated", "control"))
    fit = pb.DesignSpec("~ condition", contrast=TREATED).fit(as_bulk(counts, sheet))
    expected = default_test(counts, is_treated, lambda drop: np.sqrt(drop / fit.genes["quasi_dispersion"].to_numpy()))
    assert_allclose(fit.samples["offset"], expected["offset"], atol=1e-4)
    assert_allclose(fit.samples["weight"], expected["weight"], rtol=1e-3)
    assert_allclose(fit.results["log2_fc"], expected["log2_fc"], atol=1e-3)
    assert_allclose(fit.results["statistic"], expected["statistic"], rtol=3e-3, atol=3e-3)
    for column in ("p_value", "p_adj"):
        assert_allclose(np.log(fit.results[column]), np.log(expected[column]), rtol=0.01, atol=0.01)
