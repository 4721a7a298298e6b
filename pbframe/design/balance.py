"""What weakens a design that can still be fitted: absent levels, few units, poor overlap, near-collinearity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.coding import Numeric
from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.errors import counted, listing

FAULTS_SHOWN = 2
HIGH_INFLATION = 10.0
WEAK_OVERLAP = 0.25  # of the samples, within the range that both groups reach
SAMPLES_TO_JUDGE_OVERLAP = 6  # in each group; fewer overlap weakly by chance


@dataclass(frozen=True)
class Notice:
    """Something that the user should know before relying on a result."""

    kind: str
    message: str
    key: dict[str, Any]  # of the stratum; empty for the whole data set
    contrast: str | None = None


@dataclass(frozen=True)
class Overlap:
    """How far the compared groups cover the same values of a numeric covariate."""

    covariate: str
    ranges: list[tuple[float, float]]  # one for each group
    share: float  # of the samples, in the range that every group reaches


def covariates(stratum: Stratum, verdict: Verdict) -> list[str]:
    """The numbers that the contrast is adjusted for."""
    matrix = stratum.matrix
    numeric = variables_of(tuple(coder.factor for coder in matrix.coders.values() if isinstance(coder, Numeric)))
    return [
        name for name in numeric if name not in verdict.hypothesis.variables and matrix.values[name].dtype != object
    ]


def overlaps(stratum: Stratum, verdict: Verdict) -> Iterator[Overlap]:
    if len(verdict.groups) < 2 or not verdict.ok:
        return
    for name in covariates(stratum, verdict):
        groups = [stratum.matrix.values[name][stratum.rows[group.samples]].astype(float) for group in verdict.groups]
        if all(len(group) for group in groups):
            ranges = [(float(group.min()), float(group.max())) for group in groups]
            low, high, values = max(low for low, _ in ranges), min(high for _, high in ranges), np.concatenate(groups)
            yield Overlap(name, ranges, float(np.mean((values >= low) & (values <= high))))


def inflation(stratum: Stratum, verdict: Verdict, beside: str | None = None) -> float:
    """The contrast's variance, over that in a model of its own variables, the pairing and `beside` alone."""
    paired = {stratum.all_units.name} if stratum.is_paired else set()
    kept = verdict.hypothesis.variables.union(paired, [beside] if beside else [])
    if verdict.weights is None or kept.issuperset(stratum.matrix.formula.variables):
        return 1.0
    return 1 / max(float(stratum.onto_smaller_model(kept).shares(verdict.weights).min()), 1e-300)


def stratum_notices(stratum: Stratum, verdicts: Sequence[Verdict]) -> Iterator[Notice]:
    if tested := [verdict for verdict in verdicts if verdict.ok]:
        yield from _rank_notices(stratum)
        yield from _unit_notices(stratum, tested)
        for verdict in tested:
            yield from _contrast_notices(stratum, verdict)


def _rank_notices(stratum: Stratum) -> Iterator[Notice]:
    explainer = stratum.explainer
    if absences := explainer.absences():
        message = f"There is no sample with {absences}{stratum.where}. It is fitted with the levels that it has."
        yield Notice("absent_level", message, stratum.key)
    # A lost reference level makes the other levels sum to one, which the notice above covers.
    faults = [
        found.fault(stratum.where)
        for found in explainer.dependencies
        if len(found.variables) > 1 or not explainer.absences(set(found.variables))
    ]
    if len(faults) > FAULTS_SHOWN:
        faults[FAULTS_SHOWN:] = [f"The same holds for {counted(len(faults) - FAULTS_SHOWN, 'other column')}."]
    if faults:
        message = f"{' '.join(faults)} Contrasts that do not depend on this are still answered."
        yield Notice("deficient_design", message, stratum.key)


def _unit_notices(stratum: Stratum, tested: Sequence[Verdict]) -> Iterator[Notice]:
    unit, where = stratum.all_units.name, stratum.where
    for term, reason in stratum.unfitted_random_terms.items():
        yield Notice("no_repeats", f"{term} is not fitted{where}: {reason}.", stratum.key)
    if stratum.is_paired and (stratum.unit_sizes == 1).any():
        names = stratum.matrix.table.labels(stratum.rows[stratum.unit_sizes[stratum.units] == 1])
        message = (
            f"{counted(len(names), 'sample')}{where} cannot inform a comparison, for want of another sample of "
            f"the same {unit}: {listing(names)}."
        )
        yield Notice("incomplete_pairs", message, stratum.key)
    if labels := [verdict.hypothesis.label for verdict in tested if verdict.fewest_units == 1]:
        alone = dict.fromkeys(group.name for verdict in tested for group in verdict.groups if group.units == 1)
        message = (
            f"Only one {unit} has {listing(alone, 3)}{where}. Its variance is taken to be that of the "
            f"others, and whatever sets that {unit} apart counts as an effect; treat hits as leads."
        )
        yield Notice("one_unit", message, stratum.key, labels[0] if len(labels) == 1 else None)
    if labels := [verdict.hypothesis.label for verdict in tested if verdict.fewest_units == 2]:
        message = (
            f"A group has only two replicates (by {unit}){where}, in {listing(labels)}. "
            "No test is calibrated there; treat hits as leads."
        )
        yield Notice("two_units", message, stratum.key, labels[0] if len(labels) == 1 else None)


def _contrast_notices(stratum: Stratum, verdict: Verdict) -> Iterator[Notice]:
    label = verdict.hypothesis.label
    if verdict.partial and verdict.rivals:
        message = f"{label} leaves out the levels that cannot be compared with it{stratum.where}."
        yield Notice("partial_test", message, stratum.key, label)
    elif verdict.partial and verdict.weights is not None:
        tested = np.linalg.matrix_rank(stratum.basis.design.sample_weights(verdict.weights))
        message = (
            f"Only a part of {label} can be estimated{stratum.where}, since some levels or combinations have no "
            f"samples or depend on other terms. That part is tested, with {counted(int(tested), 'degree')} of freedom."
        )
        yield Notice("partial_test", message, stratum.key, label)
    for overlap in overlaps(stratum, verdict):
        enough = min(len(group.samples) for group in verdict.groups) >= SAMPLES_TO_JUDGE_OVERLAP
        if len(verdict.groups) == 2 and (overlap.share == 0 or (enough and overlap.share < WEAK_OVERLAP)):
            pairs = zip(verdict.groups, overlap.ranges, strict=True)
            ranges = " and ".join(f"{low:g} to {high:g} for {group.name}" for group, (low, high) in pairs)
            message = (
                f"The values of {overlap.covariate} {'barely' if overlap.share else 'do not'} overlap{stratum.where}: "
                f"{ranges}. The adjusted estimate extrapolates, and holds only if the formula's shape does."
            )
            yield Notice("weak_overlap", message, stratum.key, label)
    if (factor := inflation(stratum, verdict)) > HIGH_INFLATION:
        others = [name for name in stratum.matrix.formula.variables if name not in verdict.hypothesis.variables]
        culprit = min(others, key=lambda name: inflation(stratum, verdict, name))
        message = (
            f"{label} is nearly collinear with {culprit}{stratum.where}: adjustment makes its variance "
            f"{factor:.3g} times as large. Expect wide intervals."
        )
        yield Notice("near_collinearity", message, stratum.key, label)


def variable_roles(stratum: Stratum, verdict: Verdict) -> dict[str, str]:
    """What each of the formula's variables is to a contrast: `compared`, or else a `covariate` or a `factor`."""
    numbers = covariates(stratum, verdict)
    return {
        name: "compared" if name in verdict.hypothesis.variables else "covariate" if name in numbers else "factor"
        for name in stratum.matrix.formula.variables
    }
