"""What every method takes and gives. Nothing outside this package knows which one it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pbframe.design.settings import Settings
from pbframe.design.verdicts import Verdict
from pbframe.methods.count_model import CountModel, fit_count_model
from pbframe.methods.estimates import Estimates
from pbframe.methods.observations import Observations
from pbframe.methods.unit_errors import UnitErrors, errors_of_model
from pbframe.methods.working_fit import WorkingModel
from pbframe.numerics import inference
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import Combinations
from pbframe.numerics.small_counts import moment_table
from pbframe.threads import concurrent_property


class Significance(NamedTuple):
    """For each gene, a signed t or z, or for a joint test an F or a chi-square; and its p-value."""

    statistic: Floats
    p_value: Floats


@dataclass(frozen=True, eq=False)
class Statistics:
    """One contrast's test of each gene, before it becomes a p-value."""

    verdict: Verdict
    estimate: Floats  # natural log; of the first row in a joint test
    std_error: Floats
    unbounded: Flags  # the maximum lies at infinity, as for a group of zeros
    converged: Flags
    chi_squares: Mapping[float, Floats]  # at each null value of the contrast, already divided by the gene's scale
    df_num: int
    df_den: Floats  # infinite where the scale is taken as known

    @property
    def is_usable(self) -> Flags:
        numbers = np.isnan(self.df_den), *map(np.isnan, self.chi_squares.values())
        return self.converged & np.isfinite(self.estimate) & ~np.logical_or.reduce(numbers)

    def significance(self, settings: Settings, genes: slice | np.ndarray = slice(None)) -> Significance:
        df_den, estimate = self.df_den[genes], self.estimate[genes]
        if self.verdict.hypothesis.joint:
            statistic = self.chi_squares[0][genes] / (1 if np.isinf(self.df_den).all() else self.df_num)
            return Significance(statistic, inference.joint_p_value(statistic, self.df_num, df_den))
        one_tailed = settings.threshold > 0 or settings.alternative != "two-sided"
        signed_roots = {}
        for null_value, chi_square in self.chi_squares.items():
            root, zeros = np.sqrt(chi_square[genes]), self.unbounded[genes] & one_tailed
            root[zeros] = inference.root_for_zeros(chi_square[genes][zeros])
            signed_roots[null_value] = np.copysign(root, estimate - null_value)
        return Significance(
            *inference.p_value(signed_roots, estimate, df_den, settings.alternative, settings.threshold)
        )

    def inflated(self, factor: float) -> Self:
        """With the estimates' variances multiplied."""
        chi_squares = {value: chi_square / factor for value, chi_square in self.chi_squares.items()}
        return (
            self if factor == 1 else replace(self, chi_squares=chi_squares, std_error=self.std_error * np.sqrt(factor))
        )

    def influential(self, settings: Settings, found: Significance, p_adjusted: Floats, gene_weights: Floats) -> Ints:
        """The genes that would be discoveries but for a guard against extreme samples. Most tests have none."""
        return np.empty(0, dtype=np.int64)


class Description(NamedTuple):
    """How a method was applied, in whole sentences for a methods paragraph."""

    model: str
    test: str


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """A model fitted to one stratum's genes, and its test. Subclass it, and add a line to `registry.TESTS`."""

    data: Observations
    settings: Settings
    converged: Flags

    @classmethod
    @abstractmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self: ...

    @abstractmethod
    def estimates(self, combinations: Combinations, executor: Executor | None) -> Estimates: ...

    @abstractmethod
    def statistics(
        self, verdicts: Sequence[Verdict], null_values: Sequence[float], executor: Executor | None
    ) -> Iterator[Statistics]:
        """Test each contrast at each null value, on the natural log scale."""

    @abstractmethod
    def describe(self) -> Description: ...

    def describe_unit_scores(self, verdicts: Sequence[Verdict]) -> str:
        """What every method does for the contrasts whose verdicts ask for it."""
        if not any(verdict.ok and verdict.by_unit_scores for verdict in verdicts):
            return ""
        unit = self.data.stratum.all_units.name
        return (
            f" For comparisons within each {unit}, the variance came from how the contrast varied from one {unit} to "
            "the next (a sandwich estimator with a leverage correction and Satterthwaite degrees of freedom), "
            "moderated across genes."
        )

    def arrays(self) -> dict[str, Floats]:
        """Its own estimates for each gene, by the name of their column in `fit.genes`."""
        return {}

    def gene_columns(self) -> dict[str, Floats]:
        """All that `fit.genes` shows of the model: `arrays`, and the count model's variances and goodness of fit."""
        return {**self.count_model.arrays(), **self.arrays(), **self.count_model.goodness_of_fit()._asdict()}

    def log_expected_counts(self, rows: Combinations, executor: Executor | None) -> Estimates:
        """At these rows of the design and an offset of zero. A method that models something else overrides this."""
        return self.estimates(rows, executor)

    def unit_errors(self, weights: Combinations, executor: Executor | None, *, tamed: bool) -> UnitErrors:
        """Of one combination on the stratum's basis. `tamed` suits estimates that were shrunk for outliers."""
        return errors_of_model(self.data, self.working_model, weights, executor, tamed)

    @concurrent_property
    def count_model(self) -> CountModel:
        """An NB model with a dispersion for each gene, which residuals and other diagnostics need."""
        return fit_count_model(self.data, "shrunk", None)

    @concurrent_property
    def working_model(self) -> WorkingModel:
        """For questions that combine strata or genes, and so need each unit's part in an estimate."""
        models = self.count_model.models
        return WorkingModel.of_counts(
            models, moment_table(float(np.median(models.dispersion)), models.exposure.prior_weights)
        )
