"""The outcome of a fit. Each table is computed when it is first asked for."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from pbframe.model import comparing, fitting, prediction, refitting, tables
from pbframe.model.check import Check
from pbframe.model.columns import notice_table, stacked
from pbframe.model.diagnostics import Diagnosis
from pbframe.model.findings import findings
from pbframe.model.plan import Plan
from pbframe.model.residuals import lazy_residuals
from pbframe.model.spec import DesignSpec
from pbframe.model.stratum_fit import StratumFit
from pbframe.tasks import ordered_map

if TYPE_CHECKING:
    from pbframe.model.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    check: Check
    _strata: list[StratumFit]
    _results: pl.DataFrame

    @classmethod
    def of(cls, check: Check, executor: Executor | None) -> "Fit":
        strata = fitting.fit_strata(check._plan, executor)
        return cls(check, strata, fitting.test_strata(strata, check._plan.verdicts, executor))

    @property
    def _plan(self) -> Plan:
        return self.check._plan

    @property
    def spec(self) -> DesignSpec:
        return self._plan.spec

    @property
    def sample_keys(self) -> tuple[str, ...]:
        return self._plan.table.sample_keys

    @property
    def stratum_keys(self) -> tuple[str, ...]:
        return self._plan.table.stratum_keys

    @property
    def results(self) -> pl.DataFrame:
        """A row for each stratum, contrast and gene, untested ones too."""
        return self._results.clone()

    @cached_property
    def summary(self) -> pl.DataFrame:
        """A row for each stratum and contrast, with its discoveries at a 5% false discovery rate."""
        return tables.summary(self._results, self.check.contrasts, self.stratum_keys)

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """Each tested gene's coefficients on the natural log scale; null where one is not estimable."""
        return stacked(map(prediction.coefficients, self._strata))

    @cached_property
    def _diagnoses(self) -> list[Diagnosis]:
        return list(ordered_map(Diagnosis.of, self._strata, label="Diagnosing strata"))

    @cached_property
    def genes(self) -> pl.DataFrame:
        """A row for each stratum and gene: annotation, dispersions and goodness of fit."""
        return stacked(tables.genes(fit, self._plan.bulk.genes) for fit in self._strata)

    @cached_property
    def samples(self) -> pl.DataFrame:
        """A row for each profile: its size, offset, principal components and outlier score, then its metadata."""
        return tables.samples(self._plan, self._diagnoses)

    @cached_property
    def components(self) -> pl.DataFrame:
        """The share of each stratum's variance that each principal component of `samples` holds."""
        return stacked(map(tables.components, self._diagnoses))

    @cached_property
    def notices(self) -> pl.DataFrame:
        """What the design check and the diagnostics found, each with its evidence."""
        found = [
            notice for pair in zip(self._diagnoses, self._plan.verdicts, strict=True) for notice in findings(*pair)
        ]
        return notice_table(self._plan.table, [*self._plan.notices, *found])

    @property
    def residuals(self) -> pl.LazyFrame:
        """A row for each profile and tested gene. Filter it by gene or stratum before collecting."""
        return lazy_residuals(self._strata)

    def test(self, contrast: Any, executor: Executor | None = None) -> pl.DataFrame:
        """Rows like those of `results` for another contrast, from the same dispersions and coefficients."""
        checked = replace(self.spec, contrast=contrast)
        return fitting.test_strata(self._strata, self._plan.judge(checked.contrast), executor)

    def predict(self, profiles: Any, genes: Any = None) -> pl.DataFrame:
        """Expected counts with 95% intervals, for each row of a frame of the formula's variables."""
        return prediction.predict(self._plan, self._strata, profiles, genes)

    def influence(
        self, contrast: Any = None, *, by_gene: bool = False, executor: Executor | None = None
    ) -> pl.DataFrame:
        """Each contrast with one unit left out at a time. `contrast` picks some by label."""
        return refitting.influence(self._plan, self._strata, contrast, by_gene, executor)

    def calibrate(
        self, permutations: int = 20, *, seed: int = 0, contrast: Any = None, executor: Executor | None = None
    ) -> pl.DataFrame:
        """Discoveries and p-values under labels permuted as the design allows. Permutation 0 has the real labels."""
        return refitting.calibrate(self._plan, self._strata, contrast, permutations, seed, executor)

    def compare(self, other: "Fit") -> pl.DataFrame:
        """This fit's results beside another's, with what moved."""
        return comparing.compare(self, other)

    @property
    def plot(self) -> "Plots":
        from pbframe.model.plots import Plots

        return Plots(self)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one HTML file that works offline."""
        from pbframe.model.reporting import write_report

        return write_report(self, path)

    def write(self, folder: str | PathLike[str], format: str = "parquet") -> Path:
        """Write the tables as `parquet`, `csv` or `xlsx`. A failed write leaves what was there."""
        from pbframe.model.output import write_fit

        return write_fit(self, folder, format)

    def __repr__(self) -> str:
        return tables.page(self).text()

    def _repr_html_(self) -> str:
        return tables.page(self).html()
