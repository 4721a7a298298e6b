"""Whether a stratum can test a contrast, from metadata alone; and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbframe.design.groups import Group
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.language.formula import quoted
from pbframe.design.model_matrix.basis import NEGLIGIBLE
from pbframe.design.strata import ROUNDING_SHARE, Stratum
from pbframe.errors import counted, listing
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations, level_sums


@dataclass(frozen=True)
class Verdict:
    """Whether one stratum can test one hypothesis, and if so with which weights and groups."""

    hypothesis: Hypothesis
    status: str = "ok"
    reason: str = ""
    weights: Combinations | None = None  # on the stratum's design
    groups: tuple[Group, ...] = ()
    between_units: bool = True
    by_unit_scores: bool = False  # whether its variance must come from the units' scores, and not from the model
    partial: bool = False  # whether a joint test was cut down to the part that can be estimated
    rivals: tuple[tuple[int, "Verdict"], ...] = ()  # those of a marker's that can be tested

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def fewest_units(self) -> int | None:
        return min((group.units for group in self.groups), default=None)


def judge(stratum: Stratum, hypothesis: Hypothesis) -> Verdict:
    if hypothesis not in stratum.memo:
        stratum.memo[hypothesis] = _judge(stratum, hypothesis)
    return stratum.memo[hypothesis]


def judge_all(stratum: Stratum, hypotheses: Sequence[Hypothesis]) -> list[Verdict]:
    return [judge(stratum, hypothesis) for hypothesis in hypotheses]


def _judge(stratum: Stratum, hypothesis: Hypothesis) -> Verdict:
    if hypothesis.rivals:
        return _judge_marker(stratum, hypothesis)
    if hypothesis.raw is None:
        return Verdict(hypothesis, "not_estimable", hypothesis.obstacle)
    weights, estimable = stratum.reduce(hypothesis.raw)
    partial = hypothesis.joint and not estimable.all()
    if partial and (part := stratum.basis.estimable_part(stratum.padded(hypothesis.raw))).size:
        weights, estimable = stratum.basis.reduce(part)
    if not estimable.all():
        groups = _groups(stratum, hypothesis, None)
        return Verdict(hypothesis, "not_estimable", _why_not_estimable(stratum, hypothesis, groups), groups=groups)
    groups = tuple(group for group in _groups(stratum, hypothesis, weights) if group.units or not partial)
    between = float(stratum.onto_units.shares(weights).max()) if stratum.repeats else 1.0
    if stratum.is_paired and between > ROUNDING_SHARE and stratum.all_units.name in stratum.matrix.formula.variables:
        return Verdict(hypothesis, "not_estimable", _needs_random_intercept(stratum), groups=groups)
    verdict = Verdict(
        hypothesis,
        weights=weights,
        groups=groups,
        between_units=_compares_units(stratum, weights, between),
        by_unit_scores=stratum.needs_unit_scores(weights),
        partial=partial,
    )
    if fault := _too_few_units(stratum, verdict) or _no_residual(stratum, verdict, between):
        return replace(verdict, status="too_few_samples", reason=f"There is no replication{stratum.where}: {fault}")
    return verdict


def _compares_units(stratum: Stratum, weights: Combinations, between: float) -> bool:
    """Within units, a unit's weights cancel. For groups at one of k visits they do not, though `between` is 1/k."""
    if between > 0.5 or between <= ROUNDING_SHARE or weights.size > 1:
        return between > 0.5
    each = _sample_weights(stratum, weights, np.arange(len(stratum.rows)))
    return bool(np.abs(np.bincount(stratum.units, each)).sum() > 0.75 * np.abs(each).sum())


def _judge_marker(stratum: Stratum, hypothesis: Hypothesis) -> Verdict:
    """Its weights, which only describe it, are those of the level against the mean of its rivals."""
    every = [(sign, judge(stratum, rival)) for sign, rival in hypothesis.rivals]
    rivals = tuple((sign, verdict) for sign, verdict in every if verdict.ok)
    if not rivals:
        return Verdict(hypothesis, every[0][1].status, f"{every[0][1].reason} No other level is compared with it.")
    parts = [verdict.weights.scaled(sign / len(rivals)) for sign, verdict in rivals if verdict.weights is not None]
    groups = {group.levels: group for sign, verdict in rivals for group in verdict.groups[::sign]}
    return replace(
        rivals[0][1],
        hypothesis=hypothesis,
        weights=Combinations.stack(parts).total(),
        groups=tuple(groups.values()),
        rivals=rivals,
        partial=len(rivals) < len(every),
    )


def _groups(stratum: Stratum, hypothesis: Hypothesis, weights: Combinations | None) -> tuple[Group, ...]:
    if hypothesis.patterns:
        members = dict(map(stratum.group_finder.of_pattern, hypothesis.patterns))
    else:
        members = stratum.group_finder.of_variables(
            hypothesis.variables, _sample_weights(stratum, weights, np.arange(len(stratum.rows)))
        )
    return tuple(
        Group(levels, samples, _count_units(stratum, samples[_informs(stratum, weights, samples)]))
        for levels, samples in members.items()
    )


def _sample_weights(stratum: Stratum, weights: Combinations | None, samples: Ints) -> Floats:
    """Each sample's weight in the estimate; in a joint test its largest, and without an estimate, one."""
    if weights is None:
        return np.ones(len(samples))
    directions = stratum.basis.scaled_sample_weights(weights, samples)
    return directions[:, 0] if weights.size == 1 else np.abs(directions).max(axis=1)


def _informs(stratum: Stratum, weights: Combinations | None, samples: Ints) -> Flags:
    return np.abs(_sample_weights(stratum, weights, samples)) > NEGLIGIBLE


def _count_units(stratum: Stratum, samples: Ints) -> int:
    return len(np.unique(stratum.units[samples])) if stratum.repeats else len(samples)


def _why_not_estimable(stratum: Stratum, hypothesis: Hypothesis, groups: tuple[Group, ...]) -> str:
    if empty := "; ".join(group.name for group in groups if not len(group.samples)):
        return f"There is no sample with {empty}{stratum.where}. Add such samples, or ask another contrast."
    assert hypothesis.raw is not None
    paired_by = stratum.all_units.name if stratum.is_paired else None
    return stratum.explainer.why_not_estimable(hypothesis.raw, set(hypothesis.variables), paired_by)


def _needs_random_intercept(stratum: Stratum) -> str:
    unit, name = stratum.all_units.name, quoted(stratum.all_units.name)
    return (
        f"The contrast compares one {unit} with another{stratum.where}, but the formula gives each {unit} its own "
        f"mean, so it would be judged against the variation within one. Write (1 | {name}) in place of {name}, "
        f"or sum by {unit}."
    )


def _too_few_units(stratum: Stratum, verdict: Verdict) -> str:
    """A joint test can bear small groups, so long as two are large enough to be compared."""
    unit, few = stratum.all_units.name, [group for group in verdict.groups if group.units < stratum.min_units]
    if not few or (verdict.hypothesis.joint and len(verdict.groups) - len(few) >= 2):
        return ""
    amounts = {0: f"no {unit} informs", 1: f"only one {unit} informs"}
    faults = (f"{amounts.get(group.units, f'only {group.units} of {unit} inform')} {group.name}" for group in few)
    if stratum.min_units != 2:
        return f"{listing(faults, 3)}, and min_units is {stratum.min_units}."
    return f"{listing(faults, 3)}. Each group needs at least two biological replicates, or min_units=1 to explore."


def _no_residual(stratum: Stratum, verdict: Verdict, between: float) -> str:
    """Why nothing is left to tell the contrast's variance, if so. `between` is its share between units."""
    weights, unit, exact = verdict.weights, stratum.all_units.name, stratum.fitted_exactly
    assert weights is not None
    add_or_remove = "Add biological replicates, or remove terms."
    if not stratum.can_be_fitted:
        size = f"{counted(stratum.basis.rank, 'column')} for {counted(len(stratum.rows), 'sample')}"
        explore = ' To explore, give test="lrt" and a number as dispersion.' if stratum.min_units == 1 else ""
        return f"the model has {size}. {add_or_remove}{explore}"
    alone = exact[_informs(stratum, weights, exact)] if len(exact) else exact
    if len(alone) and stratum.min_units > 1 and not verdict.hypothesis.joint:
        names = listing(stratum.matrix.table.labels(stratum.rows[alone]))
        return f"the contrast rests on {names}, which the model fits exactly. {add_or_remove}"
    if stratum.is_paired and between > ROUNDING_SHARE:
        return (
            f"the contrast compares one {unit} with another, and the terms give each {unit} its own mean. "
            f"Add biological replicates, or write (1 | {quoted(unit)}) in place of the terms that tell them apart."
        )
    for effects in stratum.random_terms:
        if effects.levels < len(stratum.rows) and effects.names and stratum.basis.spans(effects.whole):
            along = effects.columns[:, :, None] * stratum.basis.design.sample_weights(weights)[:, None, :]
            by_level = level_sums(effects.codes, effects.levels, along.reshape(len(along), -1))
            if np.abs(by_level).max() > NEGLIGIBLE * np.abs(along).max():
                place = f"between one {effects.term.name} and another"
                return f"the terms leave no degree of freedom {place}. {add_or_remove}"
    if verdict.by_unit_scores and stratum.replication(weights).df < 1 - NEGLIGIBLE:
        return (
            f"the terms give each {unit} its own value of the contrast, so nothing shows how that varies. If "
            f"{unit} is numbered anew within groups, give each its own name, and write (1 | {quoted(unit)}) in its "
            "place."
        )
    return ""


def stacked_weights(verdicts: Sequence[Verdict]) -> tuple[Combinations, dict[Hypothesis, slice]]:
    """The weights of testable contrasts as one set of combinations, and the rows of it that each has."""
    parts, rows, start = [], {}, 0
    for verdict in verdicts:
        assert verdict.weights is not None
        parts.append(verdict.weights)
        rows[verdict.hypothesis] = slice(start, start + verdict.weights.size)
        start += verdict.weights.size
    return Combinations.stack(parts), rows
