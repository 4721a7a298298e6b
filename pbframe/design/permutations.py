"""Permute a contrast's labels as its design allows: whole units, or samples within units."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import exp, lgamma

import numpy as np

from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict, judge
from pbframe.errors import PbframeError, listing
from pbframe.numerics.arrays import Ints

ATTEMPTS_PER_PERMUTATION = 50


class Shuffler:
    """Draws other labellings of one contrast's samples, under which it has no effect."""

    def __init__(self, stratum: Stratum, verdict: Verdict) -> None:
        self._stratum, self._verdict, hypothesis = stratum, verdict, verdict.hypothesis
        patterns = hypothesis.patterns
        tested = [name for name in sorted(hypothesis.variables) if len({p.get(name) for p in patterns}) != 1]
        if not tested:
            raise PbframeError(f"{hypothesis.label} compares no groups, so it has no labels to permute.")
        self._samples = np.unique(np.concatenate([group.samples for group in verdict.groups]))
        self._units = np.unique(stratum.units[self._samples], return_inverse=True)[1]
        self._leaders = np.unique(self._units, return_index=True)[1]
        values = {name: stratum.matrix.values[name][stratum.rows[self._samples]] for name in tested}
        self._codes = {name: np.unique(column, return_inverse=True)[1] for name, column in values.items()}
        self._between = [
            name for name, codes in self._codes.items() if (codes == codes[self._leaders][self._units]).all()
        ]
        self._within = [name for name in tested if name not in self._between]

    @property
    def scheme(self) -> str:
        unit = self._stratum.all_units.name
        kinds = ((self._between, "between"), (self._within, "within"))
        return "; ".join(f"{listing(names)} {kind} {unit}" for names, kind in kinds if names)

    def _labels(self, names: list[str], sources: dict[str, Ints] | None = None) -> list[tuple[int, ...]]:
        columns = [self._codes[name] if sources is None else self._codes[name][sources[name]] for name in names]
        return list(zip(*(column.tolist() for column in columns), strict=True)) or [()] * len(self._samples)

    @property
    def distinct(self) -> float:
        """The labellings other than the real one. Those that only rename the groups count once."""
        between, within = self._labels(self._between), self._labels(self._within)
        sets = [Counter(between[place] for place in self._leaders)]
        sets += [
            Counter(within[place] for place in np.flatnonzero(self._units == unit))
            for unit in range(len(self._leaders))
        ]
        log_count = sum(lgamma(found.total() + 1) - sum(lgamma(size + 1) for size in found.values()) for found in sets)
        renamings = sum(
            self._log_renamings(names, part) for names, part in ((self._between, sets[:1]), (self._within, sets[1:]))
        )
        return float(round(exp(min(log_count - renamings, 600))) - 1)

    def _log_renamings(self, names: list[str], sets: list[Counter]) -> float:
        """Levels that occur equally often in every set can swap names."""
        if len(names) != 1 or not self._is_symmetric(names[0]):
            return 0.0
        alike = Counter(tuple(found[level] for found in sets) for level in set().union(*sets))
        return sum(lgamma(size + 1) for size in alike.values())

    def _is_symmetric(self, name: str) -> bool:
        """Whether the test is the same when the variable's levels swap names."""
        hypothesis = self._verdict.hypothesis
        is_factor = self._stratum.matrix.values[name].dtype == object or len(self._verdict.groups) > 1
        return self._codes[name].max() == 1 or (hypothesis.joint and not hypothesis.patterns and is_factor)

    @property
    def is_interaction(self) -> bool:
        return len(self._codes) > 1

    def draw(self, count: int, random: np.random.Generator) -> Iterator[Stratum]:
        """Up to `count` distinct relabelled strata in which the contrast can be tested."""
        seen, drawn = {self._partition(None)}, 0
        in_units = np.argsort(self._units, kind="stable")
        for _ in range(ATTEMPTS_PER_PERMUTATION * count):
            within = np.empty_like(in_units)
            within[in_units] = np.lexsort((random.random(len(in_units)), self._units))
            sources = dict.fromkeys(self._between, random.permutation(self._leaders)[self._units])
            sources |= dict.fromkeys(self._within, within)
            if (partition := self._partition(sources)) in seen:
                continue
            seen.add(partition)
            stratum = self._relabelled(sources)
            if judge(stratum, self._verdict.hypothesis).ok:
                yield stratum
                if (drawn := drawn + 1) == count:
                    return

    def _partition(self, sources: dict[str, Ints] | None) -> tuple[tuple[int, ...], ...]:
        """The labelling, with levels numbered as they first appear where their names do not matter."""
        columns = []
        for name, codes in self._codes.items():
            labels = (codes if sources is None else codes[sources[name]]).tolist()
            first_seen = {label: place for place, label in enumerate(dict.fromkeys(labels))}
            columns.append(tuple(map(first_seen.__getitem__, labels) if self._is_symmetric(name) else labels))
        return tuple(columns)

    def _relabelled(self, sources: dict[str, Ints]) -> Stratum:
        matrix, rows = self._stratum.matrix, self._stratum.rows[self._samples]
        values = {name: column.copy() for name, column in matrix.values.items()}
        for name, source in sources.items():
            values[name][rows] = matrix.values[name][rows[source]]
        return replace(self._stratum, matrix=matrix.with_values(values))

    def resemblance(self, stratum: Stratum) -> float:
        """From 0 to 1, how much of a real effect these labels keep."""
        verdict = judge(stratum, self._verdict.hypothesis)
        assert verdict.weights is not None and self._verdict.weights is not None
        real, permuted = (
            np.linalg.qr(owner.basis.design.sample_weights(weights))[0]
            for owner, weights in ((self._stratum, self._verdict.weights), (stratum, verdict.weights))
        )
        return round(float(np.sqrt(np.square(real.T @ permuted).sum() / real.shape[1])), 12)
