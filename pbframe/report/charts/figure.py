"""A figure is a chart template without data, the frame that it draws, and what its reader must be told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pbframe.report.charts.vega_lite import Spec


@dataclass(frozen=True)
class Template:
    """Equal templates give equal charts, so a page builds each once. Fields have fixed names, never the user's."""

    build: Callable[..., Spec]
    options: tuple[Any, ...] = ()

    def spec(self) -> Spec:
        return self.build(*self.options)


@dataclass(frozen=True, eq=False)
class Figure:
    """One panel of a chart."""

    title: str
    template: Template
    data: pl.DataFrame
    notes: Sequence[str] = ()
    panel: str = ""  # tells it from others of its kind

    def within(self, panel: str) -> "Figure":
        return replace(self, panel=joined(panel, self.panel))


def joined(*labels: str) -> str:
    return " · ".join(label for label in labels if label)
