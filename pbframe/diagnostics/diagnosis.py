"""What a stratum's samples look like across genes: principal components and residual sizes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pbframe.design.model_matrix.basis import places_by_code
from pbframe.design.strata import Stratum
from pbframe.fitting.columns import COMPONENTS
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.across_genes.components import leading_components
from pbframe.numerics.across_genes.sample_noise import sample_noise
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.residuals import Residuals

MOST_GENES, MOST_COUNTS, MOST_RESIDUALS = 5_000, 300_000, 100_000  # abundant genes describe a sample well enough
VARIABLE_GENES = 500
FEWEST_GENES = 20
OUTLIER_SCORE, OUTLIER_RATIO = 3.5, 1.35
FEWEST_IN_A_NOISY_GROUP = 3
LEAST_SPREAD = 0.05  # of log residual scales, so that very even samples make no outlier of a trifle


class NoisyGroup(NamedTuple):
    """A level of a factor whose samples' residuals are larger than the others'."""

    name: str
    samples: Flags
    ratio: float  # of the median residual scales


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """How one stratum's samples differ from each other and from the model. Arrays have a value for each sample."""

    fit: StratumFit
    components: Floats  # samples x components
    component_shares: Floats  # of the variance, for each component
    residual_scale: Floats
    outlier_score: Floats
    outlier: Flags  # among its own group, if that is a noisy one
    noisy_groups: list[NoisyGroup]
    genes: Ints  # the places, among the tested genes, of those that were used
    residuals: Residuals | None  # of those genes; none where no model was fitted
    deletion_squares: Floats  # samples x those genes: squared residuals from the fit without that sample

    @classmethod
    def of(cls, fit: StratumFit) -> "Diagnosis":
        samples = len(fit.stratum.rows)
        order = np.argsort(-fit.data.abundance, kind="stable")
        candidates, genes = (
            np.sort(order[: min(MOST_GENES, max(VARIABLE_GENES, counts // samples))])
            for counts in (MOST_COUNTS, MOST_RESIDUALS)
        )
        offset = fit.data.exposure.of_genes(candidates).offset
        scores, shares = sample_components(fit.data.counts.take(candidates, axis=1), offset)
        residuals = Residuals(fit.count_model.models.of(genes)) if fit.count_model else None
        scale, deletion = sample_noise(residuals) if residuals else (np.full(samples, np.nan), np.empty((samples, 0)))
        groups, among_their_like = _noisy_groups(fit.stratum, scale), scale.copy()
        for group in groups:
            among_their_like[group.samples] = scale[group.samples] / group.ratio
        score, outlier = _outliers(among_their_like)
        return cls(
            fit,
            scores,
            shares,
            scale,
            score,
            outlier & (len(genes) >= FEWEST_GENES),
            groups,
            genes,
            residuals,
            deletion,
        )


def sample_components(counts: np.ndarray, offset: Floats) -> tuple[Floats, Floats]:
    logs = np.log2(counts * np.exp(offset.mean(axis=0) - offset) + 2)
    logs -= logs.mean(axis=0)
    logs = logs[:, np.argsort(-np.square(logs).sum(axis=0), kind="stable")[:VARIABLE_GENES]]
    scores = np.full((len(logs), len(COMPONENTS)), np.nan)
    found = leading_components(logs, len(COMPONENTS))
    scores[:, : found.shape[1]] = found
    return scores, np.square(scores).sum(axis=0) / max(np.square(logs).sum(), 1e-300)


def _noisy_groups(stratum: Stratum, scale: Floats) -> list[NoisyGroup]:
    """Those in which three quarters of the samples are noisier than three quarters of the rest, and by much."""
    found, known = [], np.flatnonzero(np.isfinite(scale))
    ascending = known[np.argsort(scale[known])]
    ordered = scale[ascending]
    for name, coder in stratum.group_finder.factors.items():
        if name == stratum.all_units.name:
            continue
        codes = stratum.matrix.encoded[coder][stratum.rows]
        for code, ranks in enumerate(places_by_code(codes[ascending], len(coder.levels))):
            rest = len(known) - len(ranks)
            if len(ranks) < FEWEST_IN_A_NOISY_GROUP or rest < 2:
                continue
            # Ranks among the rest, turned into ranks among all: a screen has too many levels to sort the rest of each.
            wanted = np.array([rest // 2, rest - 1 - rest // 4])
            median, upper = ordered[wanted + (ranks - np.arange(len(ranks))).searchsorted(wanted, "right")]
            own = ordered[ranks]
            ratio = float(own[(len(own) - 1) // 2] / median)
            if ratio > OUTLIER_RATIO and own[len(own) // 4] > upper:
                found.append(NoisyGroup(f"{name} = {coder.levels[code]}", codes == code, ratio))
    return found


def _outliers(scale: Floats) -> tuple[Floats, Flags]:
    """A robust z-score of the log residual scale, and which samples stand out both in it and in size."""
    if np.isnan(scale).all():
        return scale, np.zeros(len(scale), dtype=bool)
    excess = np.log(scale / np.nanmedian(scale))
    # The lower half gives the spread, since only the upper half holds outliers.
    spread = -1.4826 * np.median(excess[excess <= 0])
    score = excess / max(spread, LEAST_SPREAD)
    return score, (score > OUTLIER_SCORE) & (excess > np.log(OUTLIER_RATIO))
