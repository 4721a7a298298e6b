"""A fit's notices, gathered by kind, with those that bear most on the results first."""

from dataclasses import dataclass, field

import polars as pl

from pbframe.errors import counted
from pbframe.io.frames import free_name
from pbframe.report.page import ReportTable
from pbframe.report.views import FitView

MOST_REFITS, MOST_CONTRASTS = 6, 50
SUSPECTS = "A few samples stand apart from the rest"
UNTESTED = "Some comparisons could not be tested"
# In order of weight. These can change what was found.
WEIGHTY = {
    "coinciding_column": "Something else differs between the compared groups",
    "dispersion_boundary": "The samples may not be independent",
    "one_unit": "Too few replicates to trust the test",
    "two_units": "Too few replicates to trust the test",
    "normalisation": "The normalisation is in doubt",
    "offset": "The normalisation is in doubt",
    "outlier_sample": SUSPECTS,
    "dominant_unit": SUSPECTS,
    "weak_overlap": "The groups are hard to adjust",
    "near_collinearity": "The groups are hard to adjust",
    "residual_structure": "The model leaves a pattern unexplained",
    "hidden_factor": "The model leaves a pattern unexplained",
    "excess_zeros": "There are more zeros than expected",
    "noisy_group": "One group is noisier than the others",
}
# These say what was left out, or how the data were read.
LESSER = {
    "not_estimable": UNTESTED,
    "too_few_samples": UNTESTED,
    "partial_test": "Only a part of a test could be made",
    "few_genes": "Few genes could be tested",
    "not_converged": "Some genes could not be fitted",
    "incomplete_pairs": "Some samples have no partner",
    "absent_level": "The model was adapted to the samples at hand",
    "deficient_design": "The model was adapted to the samples at hand",
    "no_repeats": "The model was adapted to the samples at hand",
    "data": "How the data were read",
}


@dataclass(frozen=True)
class NoticeGroup:
    """Notices of one sort."""

    title: str
    is_weighty: bool
    messages: list[str]
    evidence: list[ReportTable] = field(default_factory=list)


def notice_groups(whole: FitView) -> list[NoticeGroup]:
    fit, titles = whole.fit, WEIGHTY | LESSER
    messages: dict[str, list[str]] = {title: [] for title in titles.values()}
    for kind, message in fit.notices.select(free_name(name, fit.stratum_keys) for name in ("kind", "message")).rows():
        messages.setdefault(titles.get(kind, "Other remarks"), []).append(message)
    return [
        NoticeGroup(title, title in WEIGHTY.values(), list(dict.fromkeys(some)), _evidence(whole, title))
        for title, some in messages.items()
        if some
    ]


def _evidence(whole: FitView, title: str) -> list[ReportTable]:
    if title != SUSPECTS:
        return []
    ranked = sorted((view for view in whole.contrasts if view.tested), key=lambda view: -view.discoveries)
    labels = list(dict.fromkeys(view.label for view in ranked))
    if (refits := whole.fit.influence(labels[:MOST_CONTRASTS], suspects=MOST_REFITS)).is_empty():
        return []
    keys = [key for key in (*whole.fit.stratum_keys, "contrast") if whole.fit.summary[key].n_unique() > 1]
    numbers = ["n_discoveries", "n_discoveries_without", "n_lost", "n_gained", "log2_fc_correlation"]
    rows = refits.select(*keys, "left_out", *numbers).sort(pl.col("n_lost"), descending=True, nulls_last=True)
    note = (
        f"Each row repeats the analysis without one {whole.unit_noun}; it is empty where too few would be left. "
        f"At most {counted(MOST_REFITS, 'suspect')} are tried, the most extreme first."
    )
    if len(labels) > MOST_CONTRASTS:
        note += f" They are tried in the {MOST_CONTRASTS} contrasts with the most discoveries."
    return [ReportTable("The results without them", rows, note)]
