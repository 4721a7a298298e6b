"""Refuse samples that the counts show not to be replicates: copies, and repeats under a column of any name."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import betaincc

from pbframe.design.language.formula import quoted
from pbframe.design.model_matrix.basis import Basis, codes_of
from pbframe.design.outside_columns import SuspectGrouping, suspect_groupings
from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.errors import PbframeError
from pbframe.methods.observations import Observations
from pbframe.numerics.arrays import Counts, Floats, Ints, dot
from pbframe.numerics.layout import level_sums

# Two libraries are copies if counting noise would make them equal with a chance under e to the minus this.
COPY_EVIDENCE = 40.0
FEWEST_GENES, GENES_USED = 20, 200
# A grouping is questioned if its samples are alike beyond chance, by this intraclass correlation, and if that makes
# the contrast's variance this many times the model's.
CHANCE, LEAST_LIKENESS, MOST_DESIGN_EFFECT = 1e-3, 0.05, 1.3
# Real batches and traits all matter a little, so more is asked of a column whose levels cross the compared groups.
LEAST_FURTHER_LIKENESS = 0.3
CONTRASTS_EXAMINED = 5  # of a screen's many, which share their structure


def refuse_copies(stratum: Stratum, counts: Counts, library_size: Floats) -> None:
    """Also those that were multiplied by a constant."""
    probe = np.random.default_rng(0).random(counts.shape[1])
    fingerprint = np.einsum("ig,g->i", counts, probe) / np.maximum(library_size, 1)
    order, pairs = np.argsort(fingerprint, kind="stable"), []
    for place in np.flatnonzero(np.diff(fingerprint[order]) < 1e-12):
        one, other = sorted(order[place : place + 2])
        if 0.5 * np.log1p(4 * np.pi * np.minimum(counts[one], counts[other])).sum() < COPY_EVIDENCE:
            continue
        if np.allclose(counts[one] / library_size[one], counts[other] / library_size[other], rtol=1e-9, atol=0):
            pairs.append(" and ".join(stratum.matrix.table.labels(stratum.rows[[one, other]])))
    if pairs:
        raise PbframeError(
            f"Some samples have the same counts, or a multiple of them{stratum.where}: {'; '.join(pairs[:5])}"
            f"{f'; and {len(pairs) - 5:,} more pairs' if len(pairs) > 5 else ''}. A copy is no replicate. "
            "Check that no file was listed twice, and filter the copies out."
        )


def refuse_hidden_repeats(data: Observations, verdicts: Sequence[Verdict]) -> None:
    """For a stratum in which each sample was taken for a unit of its own."""
    stratum, tested = data.stratum, [verdict for verdict in verdicts if verdict.ok][:CONTRASTS_EXAMINED]
    suspects = [grouping for verdict in tested for grouping in suspect_groupings(stratum, verdict)]
    if not suspects or len(data.abundance) < FEWEST_GENES:
        return
    genes = np.argsort(-data.abundance.round(8), kind="stable")[:GENES_USED]
    log_rates = np.log(data.counts[:, genes] + 0.5) - data.exposure.of_genes(genes).offset

    @cache
    def residuals(basis: Basis) -> Floats:
        """Each gene's, scaled so that the genes weigh equally and all squares sum to one."""
        values = basis.residuals(log_rates)
        # A noisy sample that is alone in its level would pass for a difference between levels.
        sizes = np.linalg.norm(values, axis=1) / np.sqrt(np.maximum(1 - basis.leverage, 1e-9))
        values = basis.residuals(values / np.maximum(sizes, np.median(sizes) + 1e-300)[:, None])
        values /= np.sqrt(dot(values, values)) + 1e-300
        return values / (np.linalg.norm(values) + 1e-300)

    chance = CHANCE * len(stratum.rows) / stratum.matrix.size  # shared out among the strata
    alike = [
        (likeness, grouping)
        for grouping in suspects
        if (likeness := _likeness(grouping, residuals(grouping.basis), chance))
    ]
    if alike:
        likeness, grouping = max(alike, key=lambda found: found[0])
        name, column = grouping.column, quoted(grouping.column)
        independent = f"state that the samples are independent with unit={stratum.all_units.name!r}"
        if name in stratum.matrix.formula.mentioned:
            remedy = f"If it is a batch, add (1 | {column}:x) for the compared variable x, or {independent}"
        else:
            remedy = (
                f"It must then be in the formula, as {column} or (1 | {column}). If it is a batch or a covariate, add "
                f"it in the same way, or {independent}"
            )
        raise PbframeError(
            f"Samples that share one {name}{stratum.where} are clearly alike: within the compared groups, their "
            f"residuals correlate at {likeness:.2f}. They would count as independent. If {name} names the biological "
            f"replicates, give unit={name!r}, with an id of its own for each. {remedy}."
        )


def _explained(basis: Basis, codes: Ints | None, residuals: Floats) -> tuple[float, float]:
    """The share of the residuals that lies between these groups, and the degrees of freedom that it has."""
    if codes is None:
        return 0.0, 0.0
    design, sizes = basis.design, np.bincount(codes)
    share = (np.square(level_sums(codes, len(sizes), residuals)).sum(axis=1) / sizes).sum()
    in_model = (np.square(level_sums(codes, len(sizes), design.dense)).sum(axis=1) / sizes).sum()
    if design.levels:
        both = codes_of(codes, design.codes)
        in_model += (np.bincount(both)[both] / (sizes[codes] * basis.sizes[design.codes])).sum()
    return float(share), float(len(sizes) - in_model)


def _likeness(grouping: SuspectGrouping, residuals: Floats, chance: float) -> float:
    """The intraclass correlation of its samples, or zero unless that is large, harmful and beyond chance."""
    total, total_df = _explained(grouping.basis, grouping.codes, residuals)
    allowed, allowed_df = _explained(grouping.basis, grouping.allowed_for, residuals)
    df, between_df = grouping.basis.residual_df - allowed_df, total_df - allowed_df
    if not (0.5 < between_df < df - 0.5 and allowed < 1):
        return 0.0
    share, by_chance = (total - allowed) / (1 - allowed), between_df / df
    f_ratio = (share / by_chance) / (max(1 - share, 1e-12) / (1 - by_chance))
    likeness = (f_ratio - 1) / (f_ratio - 1 + len(residuals) / (grouping.codes.max() + 1))
    least = LEAST_LIKENESS if grouping.is_nested else LEAST_FURTHER_LIKENESS
    if likeness < least or 1 + likeness * (grouping.design_effect - 1) < MOST_DESIGN_EFFECT:
        return 0.0
    # Genes are correlated, so chance is judged by how a random subspace would line up with these very residuals. That
    # share has a known mean and variance, and is taken as beta distributed.
    if grouping.allowed_for is not None:
        means = level_sums(grouping.allowed_for, int(grouping.allowed_for.max()) + 1, residuals)
        residuals = residuals - (means / np.bincount(grouping.allowed_for)[:, None])[grouping.allowed_for]
    concentration = np.square(residuals.T @ residuals).sum() / np.square(residuals).sum() ** 2
    variance = 2 * by_chance * (1 - by_chance) * max(df * concentration - 1, 1e-9) / ((df - 1) * (df + 2))
    size = max(by_chance * (1 - by_chance) / variance - 1, 1e-3)
    return float(likeness) if betaincc(by_chance * size, (1 - by_chance) * size, min(share, 1)) < chance else 0.0
