"""Simulated NB counts for tests."""

import numpy as np
import polars as pl

import pbframe as pb

TREATED = pb.versus("condition", "treated", "control")


def sample_table(n, **columns):
    """Alternating control and treated samples, with any other columns."""
    base = {"sample": [f"s{i:04}" for i in range(n)], "condition": [("control", "treated")[i % 2] for i in range(n)]}
    return pl.DataFrame({**base, **columns})


def nb_counts(n, genes=300, seed=0, log_effects=0.0, dispersion=None, level=4.5):
    """samples x genes counts. `log_effects` is added to the log means."""
    rng = np.random.default_rng(seed)
    mean = np.exp(rng.normal(level, 1.2, genes))
    alpha = (0.05 + 0.8 / (mean + 2)) * np.exp(rng.normal(0, 0.4, genes)) if dispersion is None else dispersion
    means = mean * np.exp(rng.normal(0, 0.3, (n, 1)) + log_effects)
    return rng.poisson(rng.gamma(1 / alpha, means * alpha))


def as_bulk(counts, samples, **options):
    counts = np.asarray(counts).reshape(samples.height, -1)
    wide = pl.DataFrame(counts.T, schema=samples[:, 0].to_list(), orient="row")
    names = pl.Series("gene", [f"g{i:05}" for i in range(counts.shape[1])])
    return pb.read_pseudobulk(wide.insert_column(0, names), samples, **options)


def simulated_bulk(samples, genes=300, seed=0, log_effects=0.0, **options):
    return as_bulk(nb_counts(samples.height, genes, seed, log_effects), samples, **options)
