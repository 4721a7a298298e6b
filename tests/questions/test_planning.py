"""Variance shares, covariates and power."""

import numpy as np
import polars as pl
import pytest
from simulate import as_bulk, nb_counts, sample_table, simulated_bulk
from typed_study import SPEC, called

import pbframe as pb


@pytest.mark.parametrize("mean", [2000, 8])
def test_the_shares_of_crossed_terms_are_recovered(mean):
    rng, rows = np.random.default_rng(0), np.arange(240)
    donors, pools, age = rows // 2, rng.permutation(240) % 24, rng.normal(size=240)
    samples = sample_table(240, donor=donors, pool=pools.astype(str), age=age)
    parts = {"age": 0.04, "donor": 0.12, "pool": 0.06, "counting_noise": 1 / mean, "residual": 0.05}
    logs = np.outer(age, rng.choice([-0.2, 0.2], 600)) + rng.normal(0, 0.05**0.5, (240, 600))
    logs += rng.normal(0, 0.12**0.5, (120, 600))[donors] + rng.normal(0, 0.06**0.5, (24, 600))[pools]
    shares = pb.variance(as_bulk(rng.poisson(mean * np.exp(logs)), samples), "~ age + (1 | donor) + (1 | pool)")
    found = shares["share"].to_numpy().reshape(600, -1)
    assert shares["term"][:5].to_list() == list(parts)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_allclose(found.mean(axis=0), np.array(list(parts.values())) / sum(parts.values()), atol=0.03)


def test_terms_that_group_the_samples_alike_are_refused():
    bulk = simulated_bulk(sample_table(12, copy=["x", "y"] * 6), 30)
    for formula in ("~ condition + copy", "~ condition + (1 | sample)"):
        with pytest.raises(pb.PbframeError, match="cannot be told apart"):
            pb.variance(bulk, formula)


def test_sex_explains_the_genes_that_the_fit_finds(shared):
    bulk = pb.read_pseudobulk(shared / "samples/pickrell/counts.tsv.gz", shared / "samples/pickrell/samples.tsv")
    best = (
        pb.variance(bulk, "~ gender").filter(term="gender").sort("share", nulls_last=True, descending=True)["gene"][:10]
    )
    found = (
        pb.DesignSpec("~ gender", contrast=pb.term("gender")).fit(bulk).results.filter(pl.col("p_adj") < 0.05)["gene"]
    )
    assert set(best) <= set(found)


def test_covariates_are_related_to_each_other_and_to_the_components():
    rng = np.random.default_rng(0)
    age, batch = rng.normal(size=24), np.repeat(["a", "b", "c"], 8)
    samples = sample_table(24, age=age, weight=age + rng.normal(size=24), batch=batch)
    table = pb.covariates(simulated_bulk(samples, 300, 0, np.outer(batch == "a", rng.normal(size=300))))
    found = {(one, other): value for one, other, value in table["covariate", "other", "association"].rows()}
    assert found["age", "weight"] == pytest.approx(abs(np.corrcoef(age, samples["weight"])[0, 1]))
    assert found["condition", "batch"] == pytest.approx(0, abs=1e-6)
    assert found["batch", "pc1"] > 0.95


@pytest.fixture(scope="module")
def pilot():
    return SPEC.fit(as_bulk(nb_counts(8, 3000, level=2), sample_table(8, n_cells=[100] * 8)))


def test_power_is_what_a_larger_study_finds(pilot):
    changed = np.arange(3000) < 300
    logs = -np.log(2) * 0.7 * ((np.arange(24)[:, None] + np.arange(3000)) % 2 * changed)
    found = called(SPEC.fit(as_bulk(nb_counts(24, 3000, 0, logs, level=2), sample_table(24))).results)[changed].mean()
    assert pilot.power(units=12, log2_fc=0.7)["power"].item() == pytest.approx(found, abs=0.07)


def test_more_cells_cannot_stand_in_for_donors(pilot):
    power = pilot.power(units=[3, 30], log2_fc=0.5, cells=[100, 1000, 10**6])["power"].to_numpy().reshape(3, 2)
    assert (np.diff(power, axis=0) > 0).all()
    assert power[2, 0] < power[0, 1] / 2


@pytest.mark.parametrize("given", [{"units": 1}, {"units": [2.5]}, {"log2_fc": "big"}, {"changed": 1}])
def test_an_impossible_scenario(pilot, given):
    with pytest.raises(pb.PbframeError, match=next(iter(given))):
        pilot.power(**given)
