"""Empirical Bayes for one gene's effects in several strata.

A gene belongs to a class, which gives each stratum its own chance of having an effect, so that every subset of strata
is possible. The effects that it has are normal around one of a grid of values. The estimates' errors share one factor,
the donors. Given the class, the value and the factor, strata are independent, so the cost is linear in their number.
"""

from concurrent.futures import Executor
from functools import partial
from math import erfc
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pbframe.numerics.across_genes.mixture import mixture_shares
from pbframe.numerics.arrays import Floats, dense_floats
from pbframe.numerics.elementary import exp, log
from pbframe.numerics.jit import summing_kernel
from pbframe.tasks import ordered_map

SIZES, SPREAD = 9, 0.25  # of effects in each direction; and their deviation between strata, as a share of the size
REACH = (0.25, 0.5, 0.75, 0.97)  # the classes' first chances of an effect, beside that for one stratum alone
CLASS_PRIOR_GENES, NULL_PRIOR_GENES = 3.0, 10.0
LEARNING_GENES, LEARNING_PAIRS, ROUNDS = 4000, 60_000, 1
OWN_VARIANCE = 0.9  # whatever the correlation: one that is overrated would make noise look like differences
MIDDLE_SQUARE = 0.525  # the median z² where errors are as stated and a seventh of the genes have effects
LEAST_INFLATION, MOST_INFLATION, CHANCE_DEVIATIONS = 0.7, 4.0, 12.0
STEP = 2.0  # times that of EM, which is slow for noisy strata
SMALLEST = 1.7  # standard errors
LARGEST_FACTOR, NEGLIGIBLE = 4.2, 1e-5
_GENES_AT_ONCE, _STRATA_AT_ONCE = 256, 16


class Evidence(NamedTuple):
    """The first two are genes x strata. An estimate that is lacking has a precision of zero."""

    estimate: Floats
    precision: Floats  # one over the standard error
    own: Floats  # the variance of an error that is its stratum's own, in squared standard errors
    shared: Floats  # that of the factor which a gene's errors share

    def of(self, genes: slice | np.ndarray) -> "Evidence":
        return Evidence(*(dense_floats(values[genes]) for values in self))


class SharingPrior(NamedTuple):
    """What is learnt from all genes."""

    means: Floats  # of the effects, for each value of the grid
    variances: Floats
    chances: Floats  # classes x strata
    shares: Floats  # values x classes
    null_share: float
    factors: Floats  # the grid of the shared factor


class Posterior(NamedTuple):
    """The first three are genes x strata."""

    mean: Floats
    mean_square: Floats
    false_sign_rate: Floats
    likelihoods: Floats  # genes x the null and then each value and class
    reached: Floats  # classes x strata: the expected number of genes with an effect there
    members: Floats  # classes x strata: the expected number of genes with an estimate there


def borrow(evidence: Evidence, executor: Executor | None) -> Posterior:
    genes, strata = evidence.estimate.shape
    information = np.square(evidence.precision).sum(axis=1).round(6)
    wanted = min(genes, LEARNING_GENES, max(LEARNING_GENES // 4, LEARNING_PAIRS // strata))
    precise = evidence.of(information >= np.partition(information, -wanted)[-wanted])
    prior = start = _first_prior(precise)
    found = _posterior(precise, prior, executor, only_likelihoods=True)
    for _ in range(ROUNDS):
        prior = _with_shares(prior, found.likelihoods)
        by_component = found.likelihoods * np.append(prior.null_share, prior.shares)
        changed = precise.of(by_component[:, 0] < 0.5 * by_component.sum(axis=1))
        for _ in range(3 if len(changed.own) else 0):
            counts = _posterior(changed, prior, executor)
            chances = (counts.reached + CLASS_PRIOR_GENES * start.chances) / (counts.members + CLASS_PRIOR_GENES)
            chances = expit(STEP * logit(chances) - (STEP - 1) * logit(prior.chances))
            prior = prior._replace(chances=np.clip(chances, 1e-3 / strata, REACH[-1]))
        found = _posterior(precise, prior, executor, only_likelihoods=True)
    return _posterior(evidence, _with_shares(prior, found.likelihoods), executor)


def _first_prior(evidence: Evidence) -> SharingPrior:
    known, strata = evidence.precision > 0, evidence.estimate.shape[1]
    # Smaller effects could not be told from none, and would only take the place of the null.
    smallest = SMALLEST / np.quantile(evidence.precision[known], 0.75)
    largest = np.abs(evidence.estimate[np.abs(evidence.estimate) * evidence.precision > 3]).max(initial=8 * smallest)
    sizes = np.geomspace(smallest, largest / (1 + SPREAD), SIZES)
    unrelated = sizes[2::3]  # around zero, for effects that differ in sign
    means = np.concatenate([sizes, -sizes, 0 * unrelated])
    variances = np.square(np.concatenate([SPREAD * sizes, SPREAD * sizes, unrelated]))
    reach = np.array([min(1 / strata, 0.1), *REACH])
    shares = np.full((len(means), len(reach)), 0.2 / len(means) / len(reach))
    factors = np.linspace(-LARGEST_FACTOR, LARGEST_FACTOR, 2 * int(3 + np.sqrt(strata)) + 1)
    return SharingPrior(means, variances, np.outer(reach, np.ones(strata)), shares, 0.8, factors)


def _with_shares(prior: SharingPrior, likelihoods: Floats) -> SharingPrior:
    start = np.append(0.9, np.full(prior.shares.size, 0.1 / prior.shares.size))
    shares = mixture_shares(dense_floats(likelihoods.T), start, NULL_PRIOR_GENES, 300)
    return prior._replace(
        shares=shares[1:].reshape(prior.shares.shape) / shares.sum(), null_share=shares[0] / shares.sum()
    )


def _posterior(
    evidence: Evidence, prior: SharingPrior, executor: Executor | None, only_likelihoods: bool = False
) -> Posterior:
    blocks = [
        evidence.of(slice(start, start + _GENES_AT_ONCE)) for start in range(0, len(evidence.own), _GENES_AT_ONCE)
    ]
    parts = list(zip(*ordered_map(partial(_block, prior, only_likelihoods), blocks, executor), strict=True))
    return Posterior(*map(np.concatenate, parts[:4]), *map(sum, parts[4:]))  # type: ignore[call-arg]


def _block(prior: SharingPrior, only_likelihoods: bool, evidence: Evidence) -> tuple[Floats, ...]:
    factor_weights = np.exp(-np.square(prior.factors) / 2)
    return _integrate(evidence, prior, factor_weights, only_likelihoods)


@summing_kernel
def _integrate(
    evidence: Evidence, prior: SharingPrior, factor_weights: Floats, only_likelihoods: bool
) -> tuple[Floats, ...]:
    """The fields of a `Posterior`."""
    (genes, strata), (values, classes), points = evidence.estimate.shape, prior.shares.shape, len(prior.factors)
    mean, mean_square, false_sign = np.zeros((genes, strata)), np.zeros((genes, strata)), np.ones((genes, strata))
    likelihoods, reached, members = (
        np.zeros((genes, 1 + values * classes)),
        np.zeros((classes, strata)),
        np.zeros((classes, strata)),
    )
    # In units of each estimate's own noise, less the shared factor: the estimate, and its density without an effect.
    scale, z, null = np.empty(strata), np.empty((points, strata)), np.empty((points, strata))
    kept, height, density = np.empty((values, strata)), np.empty((values, strata)), np.empty((values, points, strata))
    weights, null_weights = np.empty((values, points, classes)), np.empty(points)
    positive, negative = np.empty(strata), np.empty(strata)
    for g in range(genes):
        own = 1 / np.sqrt(evidence.own[g])
        loading = np.sqrt(evidence.shared[g]) * own
        for s in range(strata):
            scale[s] = evidence.precision[g, s] * own
        for f in range(points):
            null_weights[f] = log(factor_weights[f])
            for s in range(strata):
                z[f, s] = evidence.estimate[g, s] * scale[s] - (loading * prior.factors[f] if scale[s] > 0 else 0.0)
                null[f, s] = exp(max(-0.5 * z[f, s] * z[f, s], -40.0))
                null_weights[f] += max(-0.5 * z[f, s] * z[f, s], -40.0)
        best = null_weights.max()
        for v in range(values):
            for s in range(strata):
                kept[v, s] = 1 / (1 + prior.variances[v] * scale[s] * scale[s])
                height[v, s] = np.sqrt(kept[v, s])
            for f in range(points):
                for s in range(strata):
                    distance = z[f, s] - prior.means[v] * scale[s]
                    density[v, f, s] = height[v, s] * exp(-0.5 * distance * distance * kept[v, s])
                for c in range(classes):
                    total = 0.0
                    for start in range(0, strata, _STRATA_AT_ONCE):  # so that the product cannot underflow
                        product = factor_weights[f] if start == 0 else 1.0
                        for s in range(np.uint64(start), np.uint64(min(start + _STRATA_AT_ONCE, strata))):
                            product *= null[f, s] + prior.chances[c, s] * (density[v, f, s] - null[f, s])
                        total += log(max(product, 1e-300))
                    weights[v, f, c], best = total, max(best, total)
        for f in range(points):
            likelihoods[g, 0] += exp(null_weights[f] - best)
        total = prior.null_share * likelihoods[g, 0]
        for v in range(values):
            for f in range(points):
                for c in range(classes):
                    likelihood = exp(weights[v, f, c] - best)
                    likelihoods[g, 1 + v * classes + c] += likelihood
                    weights[v, f, c] = likelihood * prior.shares[v, c]
                    total += weights[v, f, c]
        if only_likelihoods:
            continue
        positive[:], negative[:] = 0.0, 0.0
        for v in range(values):
            for f in range(points):
                if weights[v, f].sum() < NEGLIGIBLE * total:
                    continue
                for s in range(strata):
                    if scale[s] == 0:
                        continue
                    has_effect = 0.0
                    for c in range(classes):
                        with_effect, weight = prior.chances[c, s] * density[v, f, s], weights[v, f, c] / total
                        share = weight * with_effect / (with_effect + (1 - prior.chances[c, s]) * null[f, s])
                        reached[c, s] += share
                        members[c, s] += weight
                        has_effect += share
                    variance = prior.variances[v] * kept[v, s]
                    centre = prior.means[v] * kept[v, s] + variance * scale[s] * z[f, s]
                    below = (
                        0.5 * erfc(centre / np.sqrt(2 * variance))
                        if centre * centre < 9 * variance
                        else 1.0 * (centre < 0)
                    )
                    mean[g, s] += has_effect * centre
                    mean_square[g, s] += has_effect * (centre * centre + variance)
                    positive[s] += has_effect * (1 - below)
                    negative[s] += has_effect * below
        for s in range(strata):
            false_sign[g, s] = max(1 - max(positive[s], negative[s]), 0.0)
    return mean, mean_square, false_sign, likelihoods, reached, members


def with_empirical_null(estimate: Floats, precision: Floats, correlation: Floats, effective_genes: float) -> Evidence:
    """Genes are correlated, so in one study their errors are all somewhat larger or smaller than stated (Efron 2007).

    A prior would take larger ones for many small effects that all strata share. The middle of the genes' summed z
    shows the actual size, as far as chance could have moved it.
    """
    total = precision.sum(axis=1)
    variance = (1 - correlation) * np.square(precision).sum(axis=1) + correlation * np.square(total)
    squares = np.square((estimate * np.square(precision)).sum(axis=1)) / variance
    inflation = np.median(squares[total >= np.median(total)]) / MIDDLE_SQUARE
    by_chance = np.sqrt(2 / effective_genes)
    inflation = np.clip(
        inflation, max(1 - by_chance, LEAST_INFLATION), min(1 + CHANCE_DEVIATIONS * by_chance, MOST_INFLATION)
    )
    shared = correlation * min(inflation, 1) + max(inflation - 1, 0) * variance / np.square(total)
    return Evidence(estimate, precision, np.full(len(total), OWN_VARIANCE * min(inflation, 1)), shared)
