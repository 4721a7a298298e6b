"""Borrowing across genes, judged against the simulated truth."""

import numpy as np
import polars as pl
import pytest
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb

GENES = 2000
pytestmark = pytest.mark.parametrize("seed", range(2))


def variances(seed, spread, centre=0.1):
    return centre * np.exp(np.random.default_rng([seed, 1]).normal(0, spread, GENES))


def fit_genes(n, truth, seed, test="wald"):
    bulk = as_bulk(nb_counts(n, GENES, seed, dispersion=truth, level=7), sample_table(n))
    return pb.DesignSpec("~ condition", contrast=TREATED, test=test, min_count=0).fit(bulk).genes


def errors(genes, truth, name="dispersion"):
    """Mean squared errors of the raw, trend and final values, on the scale of a standard deviation."""
    return [np.mean((np.sqrt(genes[name + end].to_numpy()) - np.sqrt(truth)) ** 2) for end in ("_raw", "_trend", "")]


def pull(genes):
    """The share of the way from its raw value to the trend that each gene is moved."""
    raw, trend, final = genes["dispersion_raw", "dispersion_trend", "dispersion"].to_numpy().T
    return (final - raw) / (trend - raw)


@pytest.mark.parametrize("n", [6, 12])
def test_moderated_dispersions_are_closer_to_the_truth_than_raw_ones_or_the_trend(n, seed):
    truth = variances(seed, 0.6)
    raw, trend, final = errors(fit_genes(n, truth, seed), truth)
    assert final < 0.9 * min(raw, trend)


def test_moderated_quasi_dispersions_follow_the_truth_and_vary_less_than_it(seed):
    """A posterior mean varies less than what it estimates, and a raw estimate more."""
    truth = variances(seed, 0.4)
    found = np.log(fit_genes(8, truth, seed, "ql")["quasi_dispersion"].to_numpy())
    assert 0.45 < found.std() / np.log(truth).std() < 0.85
    assert np.polyfit(found, np.log(truth), 1)[0] == pytest.approx(1, abs=0.2)


def test_dispersions_are_shrunk_harder_with_fewer_samples(seed):
    pulls = [np.median(pull(fit_genes(n, variances(seed, 0.5), seed))) for n in (6, 16, 60)]
    # A log variance of 0.25 is that of a prior with about nine degrees of freedom, against n - 2 of the gene's own.
    assert pulls == pytest.approx([9 / (9 + n - 2) for n in (6, 16, 60)], rel=0.15)


def test_dispersions_are_shrunk_harder_where_genes_are_alike(seed):
    alike, usual, unlike = (np.median(pull(fit_genes(12, variances(seed, size), seed))) for size in (0, 0.5, 1.2))
    assert alike > 0.9 > 0.6 > usual > 0.4 > 0.25 > unlike > 0.1


def test_a_far_more_variable_gene_keeps_its_own_dispersion(seed):
    truth = variances(seed, 0.2, centre=0.05)
    truth[:20] = 1.5
    pulls = pull(fit_genes(12, truth, seed))
    assert np.median(pulls[:20]) < 0.2
    assert np.median(pulls[20:]) > 0.7


def test_both_variances_of_a_random_intercept_are_closer_to_the_truth_than_raw_ones(seed):
    donor = np.arange(24) // 3
    within, between = variances(seed, 0.5), variances(seed + 100, 0.6, centre=0.2)
    effects = np.random.default_rng([seed, 2]).normal(0, np.sqrt(between), (8, GENES))[donor]
    bulk = as_bulk(nb_counts(24, GENES, seed, effects, within, level=7), sample_table(24, donor=donor))
    genes = pb.DesignSpec("~ condition + (1 | donor)", contrast=TREATED, min_count=0).fit(bulk).genes
    for name, truth in [("dispersion", within), ("unit_variance", between)]:
        raw, trend, final = errors(genes, truth, name)
        assert final < 0.9 * min(raw, trend)


@pytest.mark.parametrize("test", ["robust_ql", "ql", "wald", "voom"])
def test_fold_changes_are_shrunk_towards_the_truth_and_harder_with_fewer_samples(test, seed):
    truth, kept = np.random.default_rng([seed, 1]).normal(0, 0.3, GENES), []
    for n in (6, 40):
        counts = nb_counts(n, GENES, seed, np.outer(np.arange(n) % 2, truth), 0.1, level=7)
        results = (
            pb.DesignSpec("~ condition", contrast=TREATED, test=test).fit(as_bulk(counts, sample_table(n))).results
        )
        found = results.with_columns(truth=truth / np.log(2)).drop_nulls("p_value")
        raw, shrunk = found.select((pl.col("log2_fc", "log2_fc_shrunk") - pl.col("truth")).pow(2).mean()).row(0)
        assert shrunk < raw
        kept.append(np.polyfit(found["log2_fc"], found["log2_fc_shrunk"], 1)[0])
    # The posterior mean under the true prior, where an estimate has a variance of 4 / n times the dispersion.
    assert kept == pytest.approx([0.3**2 / (0.3**2 + 0.4 / n) for n in (6, 40)], abs=0.06)
