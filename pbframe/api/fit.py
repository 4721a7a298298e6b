"""The outcome of a fit. Each table is computed when it is first asked for."""

import re
from collections.abc import Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import polars as pl

from pbframe.api import fit_tables
from pbframe.api.across_tables import Across
from pbframe.api.cached import cached_table
from pbframe.api.check import Check, design_notices, study_of
from pbframe.api.fit_tables import without_symbols
from pbframe.api.handing_over import annotate, fit_as_anndata
from pbframe.api.thread_limits import thread_limit, within_thread_limit
from pbframe.api.writing import FitFiles, file_names
from pbframe.data.display import Page
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.settings import Settings
from pbframe.design.study import Study
from pbframe.diagnostics.calibration import calibrate
from pbframe.diagnostics.comparing import compare
from pbframe.diagnostics.examination import Examination, suspect_units
from pbframe.diagnostics.influence import influence
from pbframe.diagnostics.residual_table import lazy_residuals
from pbframe.errors import PbframeError, listing
from pbframe.fitting.across_strata import by_contrast, fit_strata, test_strata
from pbframe.fitting.columns import notice_table, stacked
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.io.gene_names import gene_labels, gene_places, symbol_column
from pbframe.io.output.folder import OutputFolder
from pbframe.io.tables.gene_set_files import read_gene_sets
from pbframe.questions import prediction
from pbframe.questions.coefficient_tables import coefficient_table, coefficients_fault, written_columns
from pbframe.questions.expression import Expresser, lazy_expression
from pbframe.questions.gene_sets import GeneSets, set_rows
from pbframe.questions.power import Scenarios, power_rows
from pbframe.tasks import ordered_map

if TYPE_CHECKING:
    from pbframe.report.plots import Plots

Spec = TypeVar("Spec", bound=Settings)
Table = TypeVar("Table", pl.DataFrame, pl.LazyFrame)


@within_thread_limit
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[Spec]):
    """What `DesignSpec.fit` returns: the results, and all that can be asked of the fitted models.

    Tables are polars frames that start with the stratum's columns. Each is computed when it is first used, and editing
    one does not change the fit. An argument that takes a gene also takes its symbol.

    Attributes:
        spec: The `DesignSpec` that was fitted.
    """

    spec: Spec
    _study: Study
    _bulk: Pseudobulk
    _fitted: list[StratumFit] | None  # none in a fit that was loaded, until they are needed
    _results: pl.DataFrame
    _answers: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    _names_genes: bool = False  # whether the features' column is `gene` even if they are cell types, as plots expect
    _thread_limit: int | None = field(default_factory=thread_limit)

    @classmethod
    def of(cls, spec: Spec, bulk: Pseudobulk, executor: Executor | None) -> "Fit[Spec]":
        study = study_of(spec, bulk)
        strata = fit_strata(study, bulk.sums(executor), bulk._profiles, executor)
        return cls(spec, study, bulk, strata, test_strata(strata, study.hypotheses, executor))

    @classmethod
    def of_stored(
        cls, spec: Spec, bulk: Pseudobulk, results: pl.DataFrame, answers: Mapping[str, pl.DataFrame]
    ) -> "Fit[Spec]":
        return cls(spec, study_of(spec, bulk), bulk, None, without_symbols(results, bulk), answers)

    @cached_property
    def _strata(self) -> list[StratumFit]:
        return self._fitted or fit_strata(self._study, self._bulk.sums(), self._bulk._profiles, None)

    @cached_property
    def _genes(self) -> pl.DataFrame:
        """`gene`, and any symbol."""
        return gene_labels(self._bulk.genes)

    @cached_property
    def _against_zero(self) -> pl.DataFrame:
        """The results of two-sided tests against zero, on which further questions build."""
        if (self.spec.alternative, self.spec.min_log2_fc) == ("two-sided", 0):
            return self._results
        return self.retest(min_log2_fc=0, alternative="two-sided")._results

    @cached_property
    def _for_plots(self) -> "Fit[Spec]":
        return self if self.feature == "gene" else replace(self, _fitted=self._strata, _names_genes=True)

    def _places(self, genes: Any) -> np.ndarray:
        return np.sort(gene_places(self._bulk.genes, genes, self.feature))

    def _named(self, table: Table) -> Table:
        """With the features' column under its public name."""
        is_kept = self._names_genes or self.feature == "gene"
        return table if is_kept else table.rename({"gene": self.feature}, strict=False)

    def _with_symbols(self, results: pl.DataFrame) -> pl.DataFrame:
        if self.symbol_column is None or self.symbol_column in results.columns:
            return results.clone()
        symbols = pl.concat([self._genes[self.symbol_column]] * (results.height // self._genes.height))
        return results.clone().insert_column(results.get_column_index("gene") + 1, symbols)

    @property
    def feature(self) -> str:
        """What was counted: `gene`, or for numbers of cells the column that named their types."""
        return self._bulk.feature

    @property
    def is_per_cell(self) -> bool:
        """Whether the model is of single cells, and not of their sums."""
        return False

    @property
    def pseudobulk(self) -> Pseudobulk:
        """The sums that were fitted."""
        return self._bulk

    @cached_property
    def symbol_column(self) -> str | None:
        """The column of the gene annotation that holds symbols, if the genes are named by something else."""
        return symbol_column(self._bulk.genes)

    @cached_property
    def across(self) -> Across:
        """Questions about several strata: `average`, `specific`, `between`, `borrowed` and `ambient`."""
        return Across(self._study, partial(getattr, self, "_strata"), self._against_zero, self._genes)

    def gene_sets(self, sets: Any, *, null: str = "no_change", encoding: str | None = None) -> pl.DataFrame:
        """A row for each stratum, contrast and gene set, tested with the units as the replicates.

        Args:
            sets: A GMT file, a dict of lists, or a table of `gene_set` and `gene`. Symbols match too.
            null: `"no_change"` asks whether the set's genes change on average, and `"other_genes"` whether they change
                more than the rest.
            encoding: That of a text file, if not UTF-8.

        Columns:
            n_listed, n_genes: The set's genes, and how many of them were tested. It needs three.
            log2_fc: The plain mean of their fold changes, less that of the rest under `"other_genes"`.
            weighted_log2_fc, direction: The mean that is tested, in which precise genes count more; and its sign.
            statistic, df_den, p_value, p_adj: A t test of that mean, and its adjustment over the sets.
            leading_genes: A list of the genes that go furthest in that direction.
        """
        matched = GeneSets.of(read_gene_sets(sets, encoding), self._genes, null)
        return by_contrast(self._study, self._strata, self._against_zero, partial(set_rows, matched, null))

    @cached_property
    def check(self) -> Check:
        """The design's `Check`: what could be tested, in which groups, and what was left out."""
        return Check(self._study, self._bulk)

    @property
    def sample_keys(self) -> tuple[str, ...]:
        """The columns that identify a sample."""
        return self._bulk.sample_keys

    @property
    def stratum_keys(self) -> tuple[str, ...]:
        """The columns that identify a stratum; empty without `by`."""
        return self._bulk.stratum_keys

    @cached_table
    def results(self) -> pl.DataFrame:
        """A row for each stratum, contrast and gene, untested ones too. The columns are the same for every test.

        Columns:
            contrast, gene: An unnamed contrast is labelled with its direction. Any symbol follows the gene.
            mean_log2_cpm: The gene's abundance.
            log2_fc, fold_change, std_error: The estimate, and its error on the log2 scale. Null in a joint test.
            conf_low, conf_high: A two-sided 95% interval for `log2_fc`. It excludes zero exactly when the two-sided
                test against zero has p < 0.05.
            log2_fc_shrunk: An estimate that discounts noise, for ranking. It lies between zero and `log2_fc`.
            statistic, df_num, df_den: A signed t, or for a joint test an F. Where `df_den` is null, a z or a
                chi-square.
            p_value: Not adjusted.
            p_adj, p_adj_global: Adjusted for the false discovery rate within the stratum and contrast, and over all of
                them. Under `min_count="auto"`, genes with few counts weigh less.
            status: `ok`, `zero_group` or `influential` where there is a result. Otherwise why there is none:
                `low_count`, `rarely_detected`, `not_converged`, `not_estimable` or `too_few_samples`.
        """
        return self._named(self._with_symbols(self._results))

    @cached_table
    def summary(self) -> pl.DataFrame:
        """A row for each stratum and contrast.

        Columns:
            status: `ok`, or why the contrast could not be tested there.
            n_tested: The genes that have a p-value.
            n_discoveries, n_up, n_down: The genes with `p_adj` under 0.05; and those of them that rise, and that fall.
            n_influential: The genes that were not called because a few samples carry their change.
        """
        return fit_tables.summary(self._results, self.check.contrasts, self.stratum_keys)

    @cached_table
    def methods(self) -> pl.DataFrame:
        """A row for each stratum: how many genes passed the filter, and its model and test in words."""
        return stacked(fit_tables.methods(fit, self._study.hypotheses) for fit in self._strata)

    @cached_table
    def coefficients(self) -> pl.DataFrame:
        """Each tested gene's coefficients on the natural log scale; null where one is not estimable."""
        if fault := coefficients_fault(self._study, self._bulk.genes.height):
            raise PbframeError(f"There is no table of coefficients. {fault}")
        return self._named(coefficient_table(self._strata, np.arange(len(self._study.matrix.names))))

    def _written_coefficients(self) -> pl.DataFrame | None:
        """None where the check has said that there are too many."""
        columns = written_columns(self._study, self._bulk.genes.height)
        return None if columns is None else self._named(coefficient_table(self._strata, columns))

    @cached_property
    def _examinations(self) -> list[Examination]:
        examine = partial(Examination.of, self._study, self.feature == "gene" and not self.is_per_cell)
        return list(ordered_map(examine, self._strata, label="Diagnosing strata"))

    @cached_table
    def genes(self) -> pl.DataFrame:
        """A row for each stratum and gene: how it varies and how well it is fitted, then its annotation.

        Columns:
            dispersion_raw, dispersion_trend, dispersion: The gene's own negative-binomial dispersion, that of genes
                like it, and the final value.
            at_boundary: Whether its own is zero.
            working_dispersion, quasi_dispersion: What `ql` and `robust_ql` fit with.
            unit_variance: The variance of a single random intercept, also with `_raw` and `_trend`. Other random terms
                name their own columns.
            log_likelihood: At the final values.
            goodness_of_fit, goodness_of_fit_p: Pearson's chi-square over its degrees of freedom, and its upper tail.
                The dispersion comes from the same data, so the p-value is conservative.
            zeros_observed, zeros_expected: The number of samples with no count.
            most_influential_sample, max_cooks_distance: The sample that moves the fit most, and by how much.
        """
        return self._named(stacked(ordered_map(lambda fit: fit_tables.genes(fit, self._bulk.genes), self._strata)))

    @cached_table
    def samples(self) -> pl.DataFrame:
        """A row for each profile, with its metadata last. A metadata column with one of these names gets `_original`.

        Columns:
            n_cells, library_size, norm_factor, offset: Its size. The factor is null under an offset of your own.
            weight: Below one for a noisy sample, which then counts less. Only the default test estimates it.
            hidden_1: The first hidden factor, if any, with a standard deviation of one; and so on.
            pc1, pc2, pc3: Principal components of the log counts of the 500 most variable abundant genes.
            residual_scale: The size of its residuals in abundant genes, over the median sample's. The two of a pair
                share it.
            outlier_score, outlier: A robust z-score of the log of that, and whether it is over 3.5 with a scale over
                1.35. In a noisy group, the scale is first divided by the group's.
        """
        return fit_tables.samples(
            self._study, self._strata, self._examinations, self._bulk.sums().counts.dtype.kind == "i"
        )

    @cached_table
    def components(self) -> pl.DataFrame:
        """The share of each stratum's variance that each principal component of `samples` holds."""
        return stacked(map(fit_tables.components, self._strata, self._examinations))

    @cached_table
    def notices(self) -> pl.DataFrame:
        """What the design check and the diagnostics found, each with its evidence."""
        found = [notice for examination in self._examinations for notice in examination.notices]
        return notice_table(self._study.table, [*design_notices(self._study, self._bulk), *found])

    @property
    def residuals(self) -> pl.LazyFrame:
        """A lazy frame with a row for each profile and tested gene. Filter it by gene or stratum before collecting.

        Columns:
            observed, fitted: The count and its expected value.
            pearson, deviance, quantile: Residuals. The last are seeded, and normal under the model however small the
                counts.
            leverage, cooks_distance: How much the count could move the fit, and how much it does.
            row: The profile's row in `samples`.
        """
        return self._named(lazy_residuals(self._strata))

    def counts(self, genes: Any = None) -> pl.DataFrame:
        """The summed `count` of some genes in each profile, with any `gene_offset` and the profile's `row` in
        `samples`.
        """
        return self._named(fit_tables.counts(self._study, self._bulk.sums(), self._places(genes)))

    def test(self, contrast: Any, executor: Executor | None = None) -> pl.DataFrame:
        """A table like `results` for another contrast, without fitting again. For plots too, use `retest`."""
        return self.retest(contrast, executor=executor).results

    def retest(
        self,
        contrast: Any = None,
        *,
        min_log2_fc: float | None = None,
        alternative: Any = None,
        executor: Executor | None = None,
    ) -> "Fit[Spec]":
        """A whole new `Fit` for another contrast, threshold or direction, without fitting again.

        An argument that is not given keeps its present value. The new fit has no `answers`, since they were to the old
        question.
        """
        given = {"contrast": contrast, "min_log2_fc": min_log2_fc, "alternative": alternative}
        spec = replace(self.spec, **{name: value for name, value in given.items() if value is not None})
        study, strata = replace(self._study, settings=spec), [replace(fit, settings=spec) for fit in self._strata]
        results = test_strata(strata, study.hypotheses, executor)
        return replace(self, spec=spec, _study=study, _fitted=strata, _results=results, _answers={})

    def expression(self, adjust: Any = False) -> pl.LazyFrame:
        """A row for each profile and gene, with its normalised `log2_cpm`, and `fraction_detected` if that was counted.

        Args:
            adjust: `True` removes the effects of the terms that no contrast uses, and a list those that it names.
        """
        return self._named(
            lazy_expression(Expresser(self._study, self._bulk.sums(), adjust), self._strata, self._genes)
        )

    def power(
        self, units: Any = (3, 5, 10, 20, 40), log2_fc: Any = (0.5, 1), cells: Any = None, *, changed: float = 0.1
    ) -> pl.DataFrame:
        """For each stratum, contrast and scenario: the share of changed genes that a study like this one would find.

        Args:
            units: Numbers of donors in each compared group.
            log2_fc: Sizes of the change.
            cells: Mean numbers of cells in a profile; by default the present one.
            changed: The share of the tested genes that change.
        """
        scenarios = Scenarios.of(units, log2_fc, cells, changed)
        return by_contrast(self._study, self._strata, self._results, partial(power_rows, scenarios))

    @property
    def answers(self) -> dict[str, pl.DataFrame]:
        """The further tables that a spec file asked for or `including` added. They are written, and reported."""
        return {name: table.clone() for name, table in self._answers.items()}

    def including(self, **tables: Any) -> "Fit[Spec]":
        """The same fit with further tables among its `answers`, as in `including(gene_sets=fit.gene_sets(path))`."""
        for name, table in tables.items():
            if (
                not isinstance(table, pl.DataFrame)
                or not re.fullmatch(r"\w+", name)
                or f"{name}.parquet" in file_names("parquet")
            ):
                raise PbframeError(f"{name} must be a polars DataFrame, under a plain name that no table of a fit has.")
        other = copy(self)
        object.__setattr__(other, "_answers", {**self._answers, **tables})
        vars(other).pop("_for_plots", None)
        return other

    def to_anndata(self) -> Any:
        """An AnnData of the sums, with expression in its layers, `samples` as obs, and `genes` and `results` in uns."""
        tables = {"samples": self.samples, "genes": self.genes, "results": self.results}
        return fit_as_anndata(self._study, self._bulk, self._strata, tables)

    def annotate(self, adata: Any, contrast: Any = None, *, key: str = "rank_genes_groups") -> None:
        """Put the results in `adata.uns[key]`, where scanpy's `rank_genes_groups` plots and getters find them.

        The groups are the strata, or without strata the compared levels. `contrast` picks one of several by its label.
        """
        annotate(self._study, self._results, self._genes, adata, contrast, key)

    def predict(self, profiles: Any, genes: Any = None) -> pl.DataFrame:
        """The `expected_count` of genes, with a 95% interval for that mean, at values of the formula's variables.

        Args:
            profiles: A frame with a column for each variable. A unit that is left out is averaged over, and without the
                stratum's columns a row is predicted in every stratum. The depth comes from the columns of the spec's
                offset, from `offset` or from `library_size`, or else is the typical sample's.
            genes: Some genes; by default all.
        """
        return self._named(prediction.predict(self._study, self._strata, profiles, self._places(genes)))

    def influence(
        self,
        contrast: Any = None,
        *,
        by_gene: bool = False,
        suspects: int | None = None,
        executor: Executor | None = None,
    ) -> pl.DataFrame:
        """Does one donor drive the result? Refit with each unit `left_out`, and count the discoveries lost and gained.

        Args:
            contrast: The label of one contrast, or a list of labels; by default all.
            by_gene: Give each gene's results, and not their summary.
            suspects: Leave out only so many of the units that the notices name, the worst first.
            executor: Any `concurrent.futures.Executor`, such as Dask's. By default pbframe's own threads do the work.
        """
        chosen = None if suspects is None else suspect_units(self._strata, self._examinations, suspects)
        return self._named(influence(self._study, self._strata, contrast, by_gene, chosen, executor))

    def calibrate(
        self, permutations: int = 20, *, seed: int = 0, contrast: Any = None, executor: Executor | None = None
    ) -> pl.DataFrame:
        """Refit with the labels shuffled as the design allows, and give the discoveries and the histogram of p-values.

        Permutation 0 has the real labels. The others keep the share `resemblance` of any real effect.

        Args:
            permutations: The number of shuffles.
            seed: The same seed gives the same shuffles.
            contrast: The label of one contrast, or a list of labels; by default all.
            executor: Any `concurrent.futures.Executor`, such as Dask's. By default pbframe's own threads do the work.
        """
        return calibrate(self._study, self._strata, contrast, permutations, seed, executor)

    def compare(self, other: "Fit[Any]") -> pl.DataFrame:
        """Two fits side by side, with each gene's `change`: `both`, `neither`, `lost`, `gained` or `reversed`."""
        if not isinstance(other, Fit):
            raise PbframeError("compare takes another Fit, as in adjusted.compare(unadjusted).")
        if self.stratum_keys != other.stratum_keys:
            strata = " and ".join(listing(one.stratum_keys) or "nothing" for one in (self, other))
            raise PbframeError(f"The fits are stratified by {strata}. Compare fits with the same `by`.")
        return self._named(compare(self._results, other._results, self.stratum_keys))

    @property
    def plot(self) -> "Plots":
        """The fit's `Plots`, as in `fit.plot.volcano()`."""
        from pbframe.report.plots import Plots

        return Plots(self._for_plots)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the findings, plots and every gene to one HTML file that works offline, and return its path."""
        from pbframe.report.contents import write_report

        return write_report(self._for_plots, path)

    def write(self, folder: str | PathLike[str], format: str = "parquet") -> Path:
        """Write the tables as `parquet`, `csv` or `xlsx`, and all that `load` needs. A failed write changes nothing."""
        destination = OutputFolder.ready_for(folder, file_names(format, self._answers, self.is_per_cell))
        files = FitFiles.of(self, format)
        if files.faults:
            raise PbframeError(f"Nothing was written. {' '.join(files.faults)}")
        return destination.publish([files.writers], files.facts)

    def _page(self) -> Page:
        return fit_tables.page(
            f"{self.spec.formula} ({'cell-level' if self.is_per_cell else self.spec.test})",
            self.summary,
            self.results,
            self.notices,
            self.stratum_keys,
        )

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()
