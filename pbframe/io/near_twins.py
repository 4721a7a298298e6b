"""Refuse labels that are one level, typed in two ways."""

import re
from unicodedata import normalize

from pbframe.errors import PbframeError

_GENOTYPE = re.compile(r"(?i)(?:([a-z])[/|]?\1)+")  # AA, Aa, aa, A/a or AaBb, where case tells the alleles apart


def refuse_near_twins(name: str, levels: set[str]) -> None:
    seen: dict[str, str] = {}
    for level in sorted(levels):
        twin = seen.setdefault(normalize("NFKC", level).strip().rstrip(".,;").casefold(), level)
        if twin != level and not all(map(_GENOTYPE.fullmatch, (twin, level))):
            raise PbframeError(
                f"{name} has the levels {twin!r} and {level!r}, which differ only in case, spaces or a final stop. "
                "Spell them alike if they are one level, or rename one."
            )
