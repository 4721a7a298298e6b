"""What weakens a design that can still be fitted: absent levels, few units, poor overlap, near-collinearity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbframe.design.coding import Numeric
from pbframe.design.formula import variables_of
from pbframe.design.strata import Stratum, Verdict
from pbframe.errors import counted, listing

HIGH_INFLATION = 10.0
WEAK_OVERLAP = 0.25  # of the samples, within the range that both groups reach
SAMPLES_TO_JUDGE_OVERLAP = 6  # in each group; fewer overlap weakly by chance


@dataclass(frozen=True)
class Notice:
    kind: str
    message: str
    key: dict[str, Any]  # of the stratum; empty for the whole data set
    contrast: str | None = None


@dataclass(frozen=True)
class Overlap:
    covariate: str
    ranges: list[tuple[float, float]]  # one for each group
    share: float


def covariates(stratum: Stratum, verdict: Verdict) -> list[str]:
    """The numbers that the contrast is adjusted for."""
    matrix = stratum.matrix
    numeric = variables_of(tuple(coder.factor for coder in matrix.coders.values() if isinstance(coder, Numeric)))
    return [name for name in numeric if name not in verdict.question.variables and matrix.values[name].dtype != object]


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
    paired = {stratum.all_units.name} if stratum.is_paired else set()
    return stratum.inflation(verdict, paired | {beside} if beside else paired)


def stratum_notices(stratum: Stratum, verdicts: Sequence[Verdict]) -> Iterator[Notice]:
    if not any(verdict.ok for verdict in verdicts):
        return
    if absences := stratum.explainer.absences():
        message = f"There is no sample with {absences}{stratum.where}. It is fitted with the levels that it has."
        yield Notice("absent_level", message, stratum.key)
    dependencies = stratum.explainer.dependencies if stratum.basis.null_space.size else []
    # A lost reference level makes the other levels sum to one, which the notice above covers.
    if faults := [found.fault(stratum.where) for found in dependencies if len(found.variables) > 1 or not absences]:
        more = f" There are {len(faults) - 2} more such dependencies." * (len(faults) > 2)
        message = f"{' '.join(faults[:2])}{more} Contrasts that do not depend on this are still answered."
        yield Notice("deficient_design", message, stratum.key)
    if stratum.matrix.formula.group and not stratum.repeats:
        message = f"No {stratum.all_units.name} repeats{stratum.where}, so the dispersion holds all of its variance."
        yield Notice("no_repeats", message, stratum.key)
    if stratum.is_paired and (lone := int(np.count_nonzero(stratum.unit_sizes == 1))):
        message = (
            f"{counted(lone, 'sample')}{stratum.where} cannot inform a comparison within {stratum.all_units.name}: "
        )
        names = stratum.matrix.table.labels(stratum.rows[stratum.unit_sizes[stratum.units] == 1])
        yield Notice("incomplete_pairs", f"{message}{listing(names)} lack a partner.", stratum.key)
    if pairs := [v for v in verdicts if v.ok and min((group.units for group in v.groups), default=3) == 2]:
        message = (
            f"A group has only two of {stratum.all_units.name}{stratum.where}, for "
            f"{listing(verdict.question.label for verdict in pairs)}. No test is calibrated there; treat hits as leads."
        )
        yield Notice("two_units", message, stratum.key, pairs[0].question.label if len(pairs) == 1 else None)
    for verdict in verdicts:
        if verdict.ok:
            yield from _contrast_notices(stratum, verdict)


def _contrast_notices(stratum: Stratum, verdict: Verdict) -> Iterator[Notice]:
    label = verdict.question.label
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
        others = [name for name in stratum.matrix.formula.variables if name not in verdict.question.variables]
        culprit = min(others, key=lambda name: inflation(stratum, verdict, name))
        message = (
            f"{label} is nearly collinear with {culprit}{stratum.where}: adjustment makes its variance "
            f"{factor:.3g} times as large. Expect wide intervals."
        )
        yield Notice("near_collinearity", message, stratum.key, label)
