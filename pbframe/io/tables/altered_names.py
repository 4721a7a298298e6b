"""Match sample names that an aligner, R or Seurat changed, if all were changed in the same way."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from pbframe.io.tables.wide import NORMALISED

_MOST_WORDS = 24


def altered_rows(names: Sequence[str], sheet: Sequence[str | None]) -> list[int | None]:
    """For each name, the row of the sheet whose words it holds amid the same other words. Only if one to one."""
    nothing: list[int | None] = [None] * len(names)
    row_of = {_words(name): row for row, name in enumerate(sheet) if name}
    if len(row_of) < len(set(sheet) - {None}):
        return nothing
    by_change: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for place, name in enumerate(names):
        words = () if NORMALISED.search(name) else _words(name)[-_MOST_WORDS:]
        for start, stop in combinations(range(len(words) + 1), 2):
            # R puts an X before a leading digit, and Seurat a g.
            spellings = (words[start:stop], (re.sub(r"^[xg](?=\d)", "", words[start]), *words[start + 1 : stop]))
            for own in filter(row_of.__contains__, spellings):
                by_change[_around(words[:start], own), _around(words[stop:], own)][place] = row_of[own]
    most = max(map(len, by_change.values()), default=0)
    best = [found for found in by_change.values() if len(found) == most]
    if most < 2 or any(found != best[0] for found in best) or len(set(best[0].values())) < most:
        return nothing
    return [best[0].get(place) for place in range(len(names))]


def _words(name: str) -> tuple[str, ...]:
    """R turns other signs into dots, and Seurat underscores into dashes."""
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def _around(words: tuple[str, ...], own: tuple[str, ...]) -> str:
    """Without the name, which a path repeats, and without the numbers that a sequencer adds, as in _S12_L001."""
    return re.sub(r" (s|l)\d+(?= )", r" \1", f" {' '.join(words)} ".replace(f" {' '.join(own)} ", " * "))
