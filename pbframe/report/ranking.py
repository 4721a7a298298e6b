"""Rank strata and contrasts, where not all can be drawn."""

from collections.abc import Sequence
from typing import Protocol, TypeVar


class Panel(Protocol):
    """A stratum or a contrast that could get a panel."""

    @property
    def name(self) -> str: ...

    @property
    def discoveries(self) -> int: ...

    @property
    def untested(self) -> str:
        """Why it has no result; empty if it has one."""


View = TypeVar("View", bound=Panel)


def most_discoveries(views: Sequence[View], most: int) -> list[View]:
    """In their own order."""
    best = sorted(views, key=lambda view: (-view.discoveries, bool(view.untested)))[:most]
    return sorted(best, key=views.index)
