"""The fit of unsummed cells. What describes samples, and every plot, comes from sums of those cells in bins."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import polars as pl

from pbframe.api.cached import cached_table
from pbframe.api.check import design_notices, study_of
from pbframe.api.fit import Fit, Spec
from pbframe.api.writing import CELL_TABLES
from pbframe.data.per_cell import PerCell
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.balance import Notice
from pbframe.diagnostics.findings import unconverged
from pbframe.errors import PbframeError
from pbframe.fitting.across_strata import test_strata
from pbframe.fitting.cell_strata import fit_cell_strata, unmodelled
from pbframe.fitting.columns import notice_table
from pbframe.fitting.stratum_fit import StratumFit


def fit_of(spec: Spec, data: Pseudobulk | PerCell, executor: Executor | None) -> Fit[Spec]:
    if isinstance(data, Pseudobulk):
        return Fit.of(spec, data, executor)
    study = study_of(spec, data)
    strata = fit_cell_strata(study, data, executor)
    return CellFit(spec, study, data.summed, strata, test_strata(strata, study.hypotheses, executor), _cells=data)


def _for_sums(name: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise PbframeError(f"{name} does not apply to a cell-level fit. Ask it of a fit of the sums, cells.pseudobulk.")

    return refuse


def _needs_cells(name: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise PbframeError(f"{name} needs the cells, which a stored cell-level fit does not hold. Fit them again.")

    return refuse


@dataclass(frozen=True, eq=False, repr=False)
class _OfCells(Fit[Spec]):
    """What no cell-level fit has."""

    residuals = property(_for_sums("residuals"))
    calibrate, power, influence = map(_for_sums, ("calibrate", "power", "influence"))

    @property
    def is_per_cell(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, repr=False)
class CellFit(_OfCells[Spec]):
    """The rows of its design are cells."""

    _cells: PerCell = field(kw_only=True)

    @cached_property
    def _for_plots(self) -> "BinnedFit[Spec]":
        variables, compared = self.spec.model.mentioned, self._study.hypotheses[0].variables
        numbers = [
            name
            for name in variables
            if name in self._bulk.varying and self._study.table.frame[name].dtype.is_numeric()
        ]
        bulk = self._cells.binned(variables, min(numbers, key=lambda name: name not in compared, default=None))
        tables = {name: getattr(self, name) for name in CELL_TABLES}
        binned = BinnedFit.of_stored(self.spec, bulk, self.results, self._answers, self.check.unit)
        return replace(binned, _tables=tables, _model=self)

    @cached_table
    def notices(self) -> pl.DataFrame:
        failures = [Notice(*finding, fit.stratum.key) for fit in self._strata for finding in unconverged(fit)]
        return notice_table(self._study.table, [*design_notices(self._study, self._bulk), *failures])

    samples = property(lambda self: self._for_plots.samples)
    components = property(lambda self: self._for_plots.components)
    pseudobulk = property(lambda self: self._for_plots.pseudobulk)

    def counts(self, genes: Any = None) -> pl.DataFrame:
        return self._for_plots.counts(genes)

    def expression(self, adjust: Any = False) -> pl.LazyFrame:
        return self._for_plots.expression(adjust)

    def to_anndata(self) -> Any:
        return self._for_plots.to_anndata()


@dataclass(frozen=True, eq=False, repr=False)
class BinnedFit(_OfCells[Spec]):
    """The results of a cell-level fit over its sums in bins. Plots draw it, and `load` gives it."""

    _tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # `CELL_TABLES`
    _model: CellFit[Spec] | None = None  # none in a fit that was loaded

    @cached_property
    def _strata(self) -> list[StratumFit]:
        sums = self._bulk.sums()
        own = [sums.keep_profiles(np.isin(np.arange(len(sums.counts)), one.rows)) for one in self._study.strata]
        return [
            unmodelled(self.spec, stratum, part, part.counts.sum(axis=1).astype(float))
            for stratum, part in zip(self._study.strata, own, strict=True)
        ]

    methods = property(lambda self: self._tables["methods"].clone())
    genes = property(lambda self: self._tables["genes"].clone())
    notices = property(lambda self: self._tables["notices"].clone())
    coefficients, _has_coefficients = property(_needs_cells("coefficients")), False
    retest, gene_sets = map(_needs_cells, ("retest", "gene_sets"))

    @property
    def across(self) -> Any:
        return self._model.across if self._model else _needs_cells("across")()

    def predict(self, profiles: Any, genes: Any = None) -> pl.DataFrame:
        return (self._model.predict if self._model else _needs_cells("predict"))(profiles, genes)
