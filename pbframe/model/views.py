"""A fit's strata and contrasts as the frames and figures that plots and the report draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from pbframe.design.balance import covariates, overlaps
from pbframe.design.groups import EVERYONE
from pbframe.design.strata import Verdict
from pbframe.errors import PbframeError
from pbframe.model.columns import COMPONENTS, FDR, frame_of
from pbframe.model.residuals import lazy_residuals
from pbframe.model.stratum_fit import StratumFit
from pbframe.numerics.residuals import LEAST_ROOM
from pbframe.report import design_charts, gene_charts, overview_charts, sample_charts
from pbframe.report.arguments import known, stratum_name
from pbframe.report.figure import Figure, joined
from pbframe.report.panels import most_discoveries
from pbframe.report.thinning import Budget

if TYPE_CHECKING:
    from pbframe.model.fit import Fit

LABELS = 20
RESIDUALS_IN_A_STRATUM, RESIDUALS_IN_ALL, FEWEST_RESIDUAL_GENES = 12_000, 100_000, 100
LEAST_SCALED_ROOM = 0.2  # of one minus the leverage; less would magnify a quantile residual's random part
HEATMAP_GENES, HEATMAP_COLUMNS = 30, 30


@dataclass(frozen=True, eq=False)
class StratumView:
    """One stratum's share of the fit's tables."""

    fit: "Fit"
    place: int

    @property
    def own(self) -> StratumFit:
        return self.fit._strata[self.place]

    @cached_property
    def name(self) -> str:
        return stratum_name(tuple(self.own.stratum.key.values()))

    @cached_property
    def contrasts(self) -> list["ContrastView"]:
        verdicts = self.fit._plan.verdicts[self.place]
        first = self.place * len(verdicts)
        rows = self.fit.summary.slice(first, len(verdicts)).select("n_tested", "n_discoveries").iter_rows()
        return [ContrastView(self, verdicts[at], first + at, *row) for at, row in enumerate(rows)]

    @property
    def discoveries(self) -> int:
        return sum(contrast.discoveries for contrast in self.contrasts)

    @property
    def untested(self) -> str:
        """Why no contrast has a result, if none has."""
        return "" if any(contrast.tested for contrast in self.contrasts) else self.contrasts[0].untested

    @cached_property
    def samples(self) -> pl.DataFrame:
        stratum, units = self.own.stratum, self.fit._plan.units
        return self.fit.samples[stratum.rows].select(
            "library_size",
            "outlier",
            *COMPONENTS,
            size=pl.col("library_size") * pl.col("norm_factor").fill_null(1),
            sample=pl.Series(stratum.matrix.table.labels(stratum.rows)),
            unit=pl.Series(units.labels).gather(units.codes[stratum.rows]),
        )

    def column(self, name: str) -> pl.Series:
        return _column(self.fit, name).gather(self.own.stratum.rows)

    def gene_place(self, gene: str) -> int:
        return cast(int, self.own.gene_names.index_of(gene))

    def pca(self, colour: pl.Series, components: Sequence[int] = (1, 2)) -> Figure:
        x, y = (COMPONENTS[number - 1] for number in components)
        shares = self.fit.components["variance_share"].slice(self.place * len(COMPONENTS), len(COMPONENTS))
        scores = self.samples.select("sample", "outlier", "library_size", x=x, y=y)
        return sample_charts.pca(
            scores, colour.gather(self.own.stratum.rows), components, [shares[number - 1] for number in components]
        )

    def dispersion(self, budget: Budget) -> Figure:
        # These are columns of `fit.genes`, whose goodness of fit would cost another pass over the counts.
        own, exposure = self.own, self.own.exposure
        assert own.count_model is not None
        columns = {"gene": own.tested_names, "mean_log2_cpm": exposure.abundance[exposure.tested]}
        return gene_charts.dispersion(frame_of({**columns, **own.count_model.columns}), budget)

    @cached_property
    def residuals(self) -> pl.DataFrame:
        """Of genes at even steps of abundance, scaled for the variance that fitting takes from them."""
        exposure, samples = self.own.exposure, self.samples[["sample", "outlier"]]
        most = min(RESIDUALS_IN_A_STRATUM, RESIDUALS_IN_ALL // len(self.fit._strata))
        step = max(1, len(exposure.tested) // max(FEWEST_RESIDUAL_GENES, most // samples.height))
        genes = self.own.tested_names.gather(np.argsort(exposure.abundance[exposure.tested])[::step])
        query = lazy_residuals([self.own]).filter(pl.col("gene").is_in(genes.to_list()))
        found = query.select("gene", "fitted", "quantile", "leverage").collect()
        room = 1 - pl.col("leverage")
        found = found.hstack(samples[np.arange(found.height) % samples.height])
        found = found.with_columns(residual=pl.col("quantile") / room.clip(LEAST_SCALED_ROOM).sqrt())
        return found.filter(room > LEAST_ROOM, pl.col("residual").is_finite())


@dataclass(frozen=True, eq=False)
class ContrastView:
    """One contrast in one stratum."""

    stratum: StratumView
    verdict: Verdict
    place: int  # in `fit.summary`
    tested: int
    discoveries: int

    @property
    def label(self) -> str:
        return self.verdict.question.label

    @property
    def name(self) -> str:
        """What tells it from the fit's others."""
        alone = len(self.stratum.contrasts) == 1 and len(self.stratum.fit._strata) > 1
        return self.stratum.name if alone else joined(self.stratum.name, self.label)

    @property
    def untested(self) -> str:
        where = self.stratum.own.stratum.where
        return "" if self.tested else self.verdict.reason or f"No gene could be tested{where}; see fit.notices."

    @property
    def rows(self) -> pl.DataFrame:
        genes = len(self.stratum.own.gene_names)
        return self.stratum.fit._results.slice(self.place * genes, genes)

    @cached_property
    def results(self) -> pl.DataFrame:
        """The tested genes, strongest first."""
        return self.rows[gene_charts.COLUMNS].drop_nulls("p_value").sort("p_value", maintain_order=True)

    @cached_property
    def members(self) -> tuple[np.ndarray, pl.Series]:
        """The compared samples' places in the stratum and their groups, the reference first."""
        groups = self.verdict.groups[:: 1 if self.verdict.question.joint else -1]
        if not groups:
            everyone = np.arange(len(self.stratum.own.stratum.rows))
            return everyone, pl.Series("", [EVERYONE] * len(everyone))
        names = pl.Series("", [group.name for group in groups for _ in group.samples], pl.String)
        variable, *others = self.verdict.question.variables or ("",)
        if not others:
            names = names.str.strip_prefix(f"{variable} = ").alias(variable)
        return np.concatenate([group.samples for group in groups]), names

    def p_values(self) -> Figure:
        return gene_charts.p_values(self.results, robust=self.stratum.fit.spec.test == "robust_ql")

    def balance(self) -> Figure:
        (places, groups), stratum = self.members, self.stratum.own.stratum
        skipped = {*self.verdict.question.variables, *covariates(stratum, self.verdict)}
        factors = [name for name in stratum.matrix.formula.variables if name not in skipped]
        return design_charts.balance(groups, [self._metadata(name).gather(places) for name in factors])

    def overlap(self) -> list[Figure]:
        places, groups = self.members
        names = self.stratum.samples["sample"].gather(places)
        return [
            design_charts.overlap(groups, names, self._metadata(found.covariate).gather(places), found.share)
            for found in overlaps(self.stratum.own.stratum, self.verdict)
        ]

    def gene(self, gene: str, x: str | None = None) -> Figure:
        stratum, (places, across) = self.stratum, self.members
        varied = [name for name in stratum.fit.spec.model.variables if name in self.verdict.question.variables]
        if x is not None or (varied and across.n_unique() < 2):
            across = self._metadata(varied[0]) if x is None else stratum.column(x)
            places = across.arg_sort().to_numpy()
            across = across.gather(places)
        at = stratum.gene_place(gene)
        counts = stratum.fit._plan.bulk.sums().counts[stratum.own.stratum.rows[places], at]
        samples = stratum.samples[places].with_columns(count=counts)
        cpm = (1e6 * pl.col("count") / pl.col("size")).fill_nan(0)
        figure = sample_charts.expression(gene, samples.select("sample", "unit", "outlier", "count", cpm=cpm), across)
        return replace(figure, notes=[_outcome(self.rows[at].row(0, named=True)), *figure.notes])

    def _metadata(self, name: str) -> pl.Series:
        return self.stratum.fit._plan.table.frame[name].gather(self.stratum.own.stratum.rows)


def stratum_views(fit: "Fit") -> list[StratumView]:
    return [StratumView(fit, place) for place in range(len(fit._strata))]


def named_summary(views: Sequence[ContrastView]) -> pl.DataFrame:
    rows = views[0].stratum.fit.summary[[view.place for view in views]]
    return rows.select("n_tested", "n_discoveries", "n_up", "n_down", name=pl.Series([view.name for view in views]))


def heatmap(views: Sequence[ContrastView], genes: Sequence[str] | None = None) -> Figure | None:
    single = [view for view in views if view.tested and not view.verdict.question.joint]
    if not single:
        return None
    drawn, notes = most_discoveries(single, HEATMAP_COLUMNS), []
    if len(drawn) < len(single):
        notes.append(f"Of {len(single):,} columns, the {len(drawn)} with the most discoveries are drawn.")
    if genes is None:
        best = pl.concat(view.results.select("gene", rank=pl.int_range(pl.len())).head(HEATMAP_GENES) for view in drawn)
        chosen = best.sort("rank", maintain_order=True)["gene"].unique(maintain_order=True).head(HEATMAP_GENES)
        genes = best.filter(pl.col("gene").is_in(chosen.to_list()))["gene"].unique(maintain_order=True).to_list()
        notes.append("The genes are those with the smallest p-values in each column.")
    places = [drawn[0].stratum.gene_place(gene) for gene in genes]
    cells = pl.concat(view.rows.select(pl.all().gather(places), name=pl.lit(view.name)) for view in drawn)
    figure = overview_charts.fold_changes(cells, FDR)
    return replace(figure, notes=[*figure.notes, *notes])


def sample_colour(fit: "Fit", name: str | None = None) -> pl.Series:
    """By default, the first variable that colours can show, of those compared and then of the formula's others."""
    if name is not None:
        return sample_charts.as_colour(_column(fit, name))
    compared = fit._plan.verdicts[0][0].question.variables
    names = sorted(fit.spec.model.variables, key=lambda name: name not in compared)
    columns = [*(fit._plan.table.frame[name] for name in names), fit.samples["library_size"].cast(pl.Float64)]
    return sample_charts.as_colour(next(filter(sample_charts.fits_palette, columns)))


def _outcome(result: Mapping[str, Any]) -> str:
    if result["p_value"] is None:
        return f"Not tested ({result['status']})."
    change = "" if result["log2_fc"] is None else f"log2_fc = {result['log2_fc']:.2f}, "
    return f"{change}p_adj = {result['p_adj']:.2g}."


def _column(fit: "Fit", name: str) -> pl.Series:
    column = fit.samples[known("sample column", [name], fit.samples.columns)[0]]
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        raise PbframeError(f"{name} holds {column.dtype}, which cannot be drawn. Choose a column of text or numbers.")
    return column
