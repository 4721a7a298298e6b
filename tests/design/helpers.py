"""Small designs, checked and fitted through the public interface."""

import numpy as np
import polars as pl
import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb


def bulk_of(n, by=None, sample=None, **columns):
    return simulated_bulk(sample_table(n, **columns), genes=6, by=by, sample=sample)


def check(formula, bulk, contrast=TREATED, **fields):
    return pb.DesignSpec(formula, contrast=contrast, **fields).check(bulk)


def refusal(formula, bulk, contrast=TREATED, **fields):
    with pytest.raises(pb.PbframeError) as caught:
        check(formula, bulk, contrast, **fields)
    return str(caught.value)


def notices(report, kind):
    return report.notices.filter(pl.col("kind") == kind)["message"].to_list()


def statuses(report):
    return report.contrasts["status"].to_list()


def fixed_fit(formula, bulk, contrast=TREATED, **fields):
    """Every gene at one dispersion, so that estimates can be compared exactly."""
    return pb.DesignSpec(formula, contrast=contrast, test="wald", dispersion=0.1, min_count=0, **fields).fit(bulk)


def estimates(results):
    """genes x (estimate, standard error), on the natural log scale."""
    return results.select("log2_fc", "std_error").to_numpy() * np.log(2)


def crossed_table(n=48, seed=0):
    """Factors that are all crossed with each other, and numbers."""
    rng, row = np.random.default_rng(seed), np.arange(n)
    return sample_table(
        n,
        batch=[f"b{i}" for i in row // 2 % 3],
        sex=[("F", "M")[i] for i in row // 6 % 2],
        site=[f"site{i}" for i in row // 12 % 4],
        age=rng.uniform(20, 70, n).round(1),
        rin=rng.uniform(6, 10, n).round(2),
        zero=np.zeros(n),
    )
