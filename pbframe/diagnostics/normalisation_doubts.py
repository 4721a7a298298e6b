"""Reasons to doubt where a contrast's zero lies."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pbframe.design.verdicts import Verdict
from pbframe.diagnostics.diagnosis import FEWEST_GENES, Diagnosis
from pbframe.errors import counted
from pbframe.fitting.preparation import Depths
from pbframe.numerics.across_genes.centring import GeneEffects, rival_mode
from pbframe.numerics.across_genes.normalisation import norm_factors
from pbframe.numerics.arrays import Floats, Ints

NORMALISER_SHIFT = 0.1  # natural log: about a tenth
GENES_FOR_A_RIVAL = 1000

SampleWeights = Mapping[str, tuple[Ints | slice, Floats]]  # by contrast, as `Observations.sample_weights` gives them


def normalisation_doubts(diagnosis: Diagnosis, verdicts: Sequence[Verdict]) -> Iterator[str]:
    fit = diagnosis.fit
    weights = {
        verdict.hypothesis.label: fit.data.sample_weights(verdict.weights)
        for verdict in verdicts
        if verdict.ok and verdict.weights is not None and not verdict.hypothesis.joint
    }
    if fit.settings.offset is None and weights:
        examine = _two_halves if fit.settings.normalize == "robust" else _other_normalisers
        yield from examine(diagnosis, weights)


def _two_halves(diagnosis: Diagnosis, weights: SampleWeights) -> Iterator[str]:
    assert diagnosis.residuals is not None
    models, fitted = diagnosis.residuals.models, diagnosis.residuals.fitted
    genes = np.argsort(-fitted.sum(axis=0), kind="stable")[:GENES_FOR_A_RIVAL]
    means = fitted[:, genes] + 0.5
    log_rates = np.log(means) - models.exposure.of_genes(genes).offset
    variances = 1 / means + np.outer(1 / models.exposure.prior_weights, models.dispersion[genes])
    rivals = {
        label: rival_mode(GeneEffects(own[:, 0] @ log_rates[samples], np.square(own[:, 0]) @ variances[samples]))
        for label, (samples, own) in weights.items()
    }
    if moved := [(label, shift) for label, shift in rivals.items() if abs(shift) > NORMALISER_SHIFT]:
        label, shift = moved[0]
        yield (
            f"In {label}{diagnosis.fit.stratum.where}{_and_others(len(moved))}, nearly as many genes share a log2 fold "
            f"change of {shift / np.log(2):+.2f} as share none. Counts cannot tell which half moved. If you know genes "
            "that do not change, or have spike-ins, give the log of their sum as the offset."
        )


def _other_normalisers(diagnosis: Diagnosis, weights: SampleWeights) -> Iterator[str]:
    fit = diagnosis.fit
    counts, depths = fit.data.counts, fit.depths
    # The most abundant quarter has no zeros to bias it where depths differ.
    abundance = fit.data.abundance[diagnosis.genes]
    abundant = diagnosis.genes[abundance >= np.quantile(fit.data.abundance, 0.75)]
    others = {
        f'normalize="{method}"': norm_factors(method, counts[:, diagnosis.genes], depths.library_size)
        for method in ("tmm", "median_ratio")
        if method != fit.settings.normalize
    }
    if len(abundant) >= 10 * FEWEST_GENES:
        others["a higher min_count"] = norm_factors("median_ratio", counts[:, abundant], depths.library_size)
    by_gene = fit.data.exposure.offset - depths.offset[:, None] if fit.data.exposure.offset.shape[1] > 1 else None
    others['normalize="robust"'] = Depths.normalised(
        "robust", fit.stratum, counts, depths.library_size, by_gene
    ).norm_factor
    changes = np.log(depths.norm_factor / np.array(list(others.values()))).T
    shifts = np.vstack([own.T @ changes[samples] for samples, own in weights.values()])  # contrasts x normalisers
    if moved := int((np.abs(shifts).max(axis=1) > NORMALISER_SHIFT).sum()):
        contrast, other = divmod(int(np.abs(shifts).argmax()), len(others))
        yield (
            f"With {list(others)[other]}, every log2 fold change of "
            f"{list(weights)[contrast]}{fit.stratum.where}{_and_others(moved)} would move by about "
            f"{shifts[contrast, other] / np.log(2):+.2f}. Many genes change one way, or the groups differ in depth. "
            'Use normalize="robust", or trust only larger changes (min_log2_fc).'
        )


def _and_others(contrasts: int) -> str:
    return f" (and {counted(contrasts - 1, 'other contrast')})" if contrasts > 1 else ""
