"""The fit of unsummed cells. What describes samples, and every plot, comes from sums of those cells in bins."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import polars as pl

from pbframe.api.cached import cached_table
from pbframe.api.check import Check, design_notices, sample_table_of, study_of
from pbframe.api.fit import Fit, Spec
from pbframe.api.fit_tables import without_symbols
from pbframe.api.thread_limits import within_thread_limit
from pbframe.api.writing import CELL_TABLES, CHECK_TABLES
from pbframe.data.per_cell import BIN_DEPTHS, PerCell
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.balance import Notice
from pbframe.design.language.formula import parse_formula
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.design.strata import Stratum
from pbframe.design.study import Study, split_strata
from pbframe.design.units import Units
from pbframe.diagnostics.findings import unconverged
from pbframe.errors import PbframeError
from pbframe.fitting.across_strata import test_strata
from pbframe.fitting.cell_strata import fit_cell_strata, unmodelled
from pbframe.fitting.columns import notice_table
from pbframe.fitting.preparation import Depths
from pbframe.fitting.stratum_fit import StratumFit

Tables = Mapping[str, pl.DataFrame]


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


@within_thread_limit
@dataclass(frozen=True, eq=False, repr=False)
class CellFit(_OfCells[Spec]):
    """The rows of its design are cells."""

    _cells: PerCell = field(kw_only=True)

    @cached_property
    def _for_plots(self) -> "BinnedFit[Spec]":
        variables, compared, cells = (
            self.spec.model.mentioned,
            self._study.hypotheses[0].variables,
            self._study.table.frame,
        )
        numbers = [name for name in variables if name in self._bulk.varying and cells[name].dtype.is_numeric()]
        depths = np.empty((2, cells.height))
        for fit in self._strata:
            depths[:, fit.stratum.rows] = fit.depths.library_size, fit.depths.offset
        along = min(numbers, key=lambda name: name not in compared, default=None)
        bulk, rows = self._cells.binned(variables, along, pl.DataFrame(dict(zip(BIN_DEPTHS, depths, strict=True))))
        tables = {name: attrgetter(name)(self) for name in CELL_TABLES}
        members = tables["check.members"]
        tables["check.members"] = members.with_columns(row=rows.gather(members["row"])).unique(maintain_order=True)
        return replace(
            BinnedFit.over(bulk, self.spec, self.check.unit, self.results, self._answers, tables), _model=self
        )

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

    @classmethod
    def over(
        cls, bulk: Pseudobulk, spec: Spec, unit: str, results: pl.DataFrame, answers: Tables, tables: Tables
    ) -> "BinnedFit[Spec]":
        """The design was that of the cells, so the bins get none: their study only knows the strata and the units."""
        table = sample_table_of(bulk)
        matrix, units = ModelMatrix(parse_formula("~ 1"), table, ()), Units.of(table, unit)
        strata = [Stratum(matrix, key, rows, units, np.empty((matrix.size, 0))) for key, rows in split_strata(table)]
        study = Study(spec, matrix, units, None, strata, [])
        return cls(spec, study, bulk, None, without_symbols(results, bulk), answers, _tables=tables)

    @cached_property
    def check(self) -> Check:
        check = Check(self._study, self._bulk)
        vars(check).update(
            {name: self._tables[f"check.{name}"].clone() for name in CHECK_TABLES}, markers=self._markers
        )
        return check

    @property
    def _markers(self) -> frozenset[str]:
        return self._model.check.markers if self._model else frozenset()

    @cached_property
    def _strata(self) -> list[StratumFit]:
        sums, (size, offset) = self._bulk.sums(), self._bulk.samples[list(BIN_DEPTHS)].to_numpy().T
        return [
            unmodelled(self.spec, one, sums.of_profiles(one.rows), Depths.given(offset[one.rows], size[one.rows]))
            for one in self._study.strata
        ]

    def expression(self, adjust: Any = False) -> pl.LazyFrame:
        return _for_sums("adjust")() if adjust else super().expression()

    methods = property(lambda self: self._tables["methods"].clone())
    genes = property(lambda self: self._tables["genes"].clone())
    notices = property(lambda self: self._tables["notices"].clone())
    coefficients = property(_needs_cells("coefficients"))
    test, retest, gene_sets, annotate = map(_needs_cells, ("test", "retest", "gene_sets", "annotate"))

    def _written_coefficients(self) -> None:
        return None

    @property
    def across(self) -> Any:
        return self._model.across if self._model else _needs_cells("across")()

    def predict(self, profiles: Any, genes: Any = None) -> pl.DataFrame:
        return (self._model.predict if self._model else _needs_cells("predict"))(profiles, genes)
