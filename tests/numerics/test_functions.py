"""The hand-written mathematics beside numpy and scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pbframe.numerics import inference, likelihood, small_counts
from pbframe.numerics.across_genes.moderation import moderate
from pbframe.numerics.across_genes.trend import Smoother


def everywhere(alpha, genes):
    return likelihood.Dispersion(np.full(genes, float(alpha)), np.ones(1))


def test_exp_is_accurate():
    x = np.linspace(-140, 140, 5001)[None]
    assert_allclose(likelihood.moments(x, everywhere(0, x.size)).means, np.exp(x), rtol=2e-15)


@pytest.mark.parametrize("alpha", [0, 1e-4, 0.3, 100])
def test_log_likelihood_equals_scipy(alpha):
    counts, means = (
        grid.reshape(1, -1) for grid in np.meshgrid([0.0, 1, 2, 7, 8, 9, 150, 1e5], [1e-6, 0.5, 7.9, 150, 1e5])
    )
    ours = likelihood.log_likelihood(counts, np.log(means), everywhere(alpha, counts.size)) + likelihood.count_constant(
        counts
    )
    law = stats.nbinom(1 / alpha, 1 / (1 + alpha * means)) if alpha else stats.poisson(means)
    assert_allclose(ours, law.logpmf(counts)[0], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("alpha", [0.0, 0.01, 1.0])
@pytest.mark.parametrize("point", [50, 64, 72, 90])
def test_the_moment_table_equals_a_sum_over_every_count(alpha, point):
    log_mean = small_counts.LOWEST_LOG_MEAN + small_counts.STEP * point
    counts, mean = np.arange(30_000.0), np.exp(log_mean)
    mass = (stats.nbinom(1 / alpha, 1 / (1 + alpha * mean)) if alpha else stats.poisson(mean)).pmf(counts)
    deviance = likelihood.unit_deviances(
        counts[None], np.full((1, len(counts)), log_mean), everywhere(alpha, len(counts))
    )[0]
    first, table = mass @ deviance, small_counts.moment_table(alpha)
    assert table.deviance_df[0, point] == pytest.approx(2 * first**2 / (mass @ deviance**2 - first**2), rel=2e-3)
    assert table.residual_mean[0, point] == pytest.approx(
        mass @ np.copysign(np.sqrt(deviance), counts - mean), abs=1e-3
    )


def test_moderation_recovers_its_prior_and_spares_an_outlier():
    rng = np.random.default_rng(0)
    abundance, df = rng.normal(size=20_000), rng.uniform(3, 12, 20_000)
    trend = np.exp(0.4 * abundance)
    variance = trend * rng.f(df, 8)
    variance[0] = 1e4
    found = moderate(variance, df, Smoother(abundance))
    assert np.median(found.prior_df) == pytest.approx(8, rel=0.1)
    assert np.median(np.abs(np.log(found.trend / trend))) < 0.03
    assert found.posterior[0] > 0.9e4


def test_critical_values_equal_scipy():
    df = np.array([0.3, 1, 1.7, 4, 33.3, 1e4, np.inf])
    assert_allclose(inference.critical_value(df), stats.t.ppf(0.975, df), rtol=1e-6)


def test_t_tails_equal_scipy():
    t, df = (grid.ravel() for grid in np.meshgrid(np.linspace(-30, 30, 601), [0.5, 3, 9.9, 10, 17, 80, 2e3, np.inf]))
    assert_allclose(inference.upper_tail(t, df), stats.t.sf(t, df), rtol=1e-8)
    assert np.isnan(inference.upper_tail(np.array([np.nan, 1]), np.array([20, np.nan]))).all()


@pytest.mark.parametrize("alpha", [0, 1e-4, 0.3, 100])
def test_the_chance_of_a_zero_equals_scipy(alpha):
    means = np.geomspace(1e-6, 100, 50)[None]
    law = stats.nbinom(1 / alpha, 1 / (1 + alpha * means)) if alpha else stats.poisson(means)
    assert_allclose(likelihood.chances_of_zero(means, everywhere(alpha, 50)), law.pmf(0), rtol=1e-9)
