"""The one error class, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class PbframeError(Exception):
    """A fault in the user's data, design or spec. The message gives the cause and a remedy."""


def listing(items: Iterable[object], most: int = 6) -> str:
    """Name the first few items and count the rest."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def in_a_sentence(items: Iterable[object], most: int = 50) -> str:
    """As `listing`, with "and" before the last."""
    names = [str(item) for item in items]
    return f"{', '.join(names[:-1])} and {names[-1]}" if 1 < len(names) <= most else listing(names, most)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> PbframeError:
    """The error for a misspelt name, with its near matches or else the choices."""
    choices = [str(choice) for choice in known]
    folded = {choice.casefold(): choice for choice in choices}
    near = [folded[match] for match in get_close_matches(str(name).casefold()[:200], folded, n=3)]
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"Choose from: {listing(choices, 20)}."
    return PbframeError(f"There is no {kind} {name!r}{where and ' in ' + where}. {hint}")
