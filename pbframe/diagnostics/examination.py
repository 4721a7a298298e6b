"""Examine a stratum once, and keep only the conclusions. Its residuals are as large as its counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbframe.design.balance import Notice
from pbframe.design.study import Study
from pbframe.diagnostics.diagnosis import Diagnosis
from pbframe.diagnostics.findings import findings, suspicions
from pbframe.fitting.columns import COMPONENTS
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.numerics.arrays import Floats


class Examination(NamedTuple):
    """What the tables show of one stratum's diagnosis."""

    sample_columns: dict[str, np.ndarray]  # by their names in `fit.samples`
    component_shares: Floats
    notices: list[Notice]
    suspicions: dict[int, float]  # a score for each unit that the notices name

    @classmethod
    def of(cls, study: Study, models_gene_sums: bool, fit: StratumFit) -> "Examination":
        found = Diagnosis.of(fit)
        columns = dict(zip(COMPONENTS, found.components.T, strict=True))
        columns |= {name: getattr(found, name) for name in ("residual_scale", "outlier_score", "outlier")}
        notices = list(findings(found, study)) if models_gene_sums else []  # all its doubts are about such a model
        return cls(columns, found.component_shares, notices, suspicions(found))


def suspect_units(fits: Sequence[StratumFit], examinations: Sequence[Examination], most: int) -> dict[int, set[int]]:
    """The worst of all strata; for each stratum that has one, by its first row."""
    scores = {
        (fit.stratum.rows[0], unit): score
        for fit, found in zip(fits, examinations, strict=True)
        for unit, score in found.suspicions.items()
    }
    worst = sorted(scores, key=scores.__getitem__, reverse=True)[:most]
    return {first: {unit for other, unit in worst if other == first} for first, _ in worst}
