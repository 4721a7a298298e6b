"""Choose which strata and contrasts get a panel, and tell the reader which did not."""

from collections.abc import Callable, Sequence

import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.report.charts.altair_charts import Chart, side_by_side
from pbframe.report.charts.figure import Figure, joined
from pbframe.report.charts.thinning import Budget
from pbframe.report.ranking import View, most_discoveries

MOST_PANELS, MOST_POINTS = 12, 30_000


def facets(
    views: Sequence[View],
    named: bool,
    draw: Callable[[View, Budget], list[Figure]],
    tested: bool = True,
    notes: Sequence[str] = (),
) -> Chart:
    """A panel for each view. Unless the user `named` them all, only those with the most discoveries."""
    usable, notes = [view for view in views if not (tested and view.untested)], list(notes)
    if not usable:
        raise PbframeError(f"There is nothing to draw for {views[0].name or 'this fit'}. {views[0].untested}")
    if len(usable) < len(views):
        notes.append(f"Not tested, so not drawn: {listing(view.name for view in views if view.untested)}.")
    drawn = usable if named else most_discoveries(usable, MOST_PANELS)
    if len(drawn) < len(usable):
        notes.append(
            f"Of {len(usable):,} panels, the {len(drawn)} with the most discoveries are drawn. Name others to see them."
        )
    figures = [figure.within(view.name) for view in drawn for figure in draw(view, Budget(MOST_POINTS // len(drawn)))]
    if not figures:
        raise PbframeError(
            f"This plot does not apply to {listing(view.name for view in drawn)}. Choose another contrast."
        )
    return side_by_side(figures, notes)


def table_facets(table: pl.DataFrame, first: str, draw: Callable[[pl.DataFrame], Figure]) -> Chart:
    """A panel for each value of the keys, which are the table's columns before `first`."""
    keys = table.columns[: table.get_column_index(first)]
    parts = table.partition_by(keys, as_dict=True) if keys else {(): table}
    figures = [draw(rows).within(joined(*map(str, key))) for key, rows in parts.items()]
    drawn, notes = [figure for figure in figures if figure.data.height], []
    if not drawn:
        raise PbframeError("The table has no numbers to draw. Its status column says why.")
    if len(drawn) < len(figures):
        notes.append(f"No numbers for {listing(figure.panel for figure in figures if not figure.data.height)}.")
    if len(drawn) > MOST_PANELS:
        notes.append(f"Of {len(drawn):,} panels, the first {MOST_PANELS} are drawn. Filter the table to see others.")
    return side_by_side(drawn[:MOST_PANELS], notes)
