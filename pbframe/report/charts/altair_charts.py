"""Figures as the Altair charts that `fit.plot` returns."""

from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import Any

import altair as alt

from pbframe.report.charts.figure import Figure, Template, joined
from pbframe.report.charts.style import CONFIG, WIDTH
from pbframe.report.charts.vega_lite import Spec

Chart = Any  # any of Altair's top-level charts, which share no public base class
PANELS_IN_A_ROW = 3
PIXELS_PER_NOTE_LETTER = 5
OWN_SCALES = ("x", "y", "xOffset")  # of each panel; offsets that were shared would not know the width of its groups


def side_by_side(figures: Sequence[Figure], notes: Iterable[str] = ()) -> Chart:
    """One chart, with a facet for each figure. Figures of different templates go in separate rows."""
    kinds: dict[Template, list[Figure]] = {}
    for figure in figures:
        kinds.setdefault(figure.template, []).append(figure)
    first, *others = kinds.values()
    charts = [_faceted(first, notes), *(_faceted(kind, ()) for kind in others)]
    chart = alt.vconcat(*charts).resolve_scale(color="independent") if others else charts[0]
    return chart.configure(**CONFIG)


def _faceted(figures: Sequence[Figure], notes: Iterable[str]) -> Chart:
    # Rows given as values are not subject to Altair's limit of 5,000.
    rows = [
        row | {"panel": figure.panel, "panel_order": place}
        for place, figure in enumerate(figures)
        for row in figure.data.to_dicts()
    ]
    chart, title = _chart(figures[0].template.spec()).properties(data={"values": rows}), figures[0].title
    if len(figures) == 1:
        title = joined(title, figures[0].panel)
    else:
        panel = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("panel_order", op="min"))
        chart = chart.facet(panel, columns=PANELS_IN_A_ROW).resolve_scale(**dict.fromkeys(OWN_SCALES, "independent"))
    letters = min(len(figures), PANELS_IN_A_ROW) * WIDTH // PIXELS_PER_NOTE_LETTER
    lines = [line for note in (*notes, *_notes(figures)) for line in wrap(note, letters)]
    return chart.properties(title=alt.Title(title, subtitle=lines or alt.Undefined))


def _chart(spec: Spec) -> Chart:
    if "layer" in spec:
        return alt.LayerChart(**dict[str, Any](spec, layer=list(map(_chart, spec["layer"]))))
    parts = {"mark": alt.MarkDef(**spec["mark"]), "encoding": alt.FacetedEncoding(**spec["encoding"])}
    return alt.Chart(**dict[str, Any](spec, **parts))


def _notes(figures: Sequence[Figure]) -> list[str]:
    """A note that holds for only some panels names them."""
    panels: dict[str, list[str]] = {}
    for figure in figures:
        for note in figure.notes:
            panels.setdefault(note, []).append(figure.panel)
    return [note if len(some) == len(figures) else f"{', '.join(some)}: {note}" for note, some in panels.items()]
