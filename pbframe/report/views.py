"""A fit's strata and contrasts as the frames and figures that plots and the report draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from pbframe.design.groups import EVERYONE
from pbframe.errors import PbframeError
from pbframe.io.gene_names import gene_labels, gene_places
from pbframe.report.arguments import known, listed, stratum_name
from pbframe.report.charts import design_charts, gene_charts, sample_charts
from pbframe.report.charts.figure import Figure, joined
from pbframe.report.charts.thinning import Budget
from pbframe.report.headings import noun
from pbframe.report.public_tables import FitTables, Key, KeyedRows
from pbframe.threads import Threads, concurrent_property, using

LABELS = 20
RESIDUALS_IN_A_STRATUM, RESIDUALS_IN_ALL, FEWEST_RESIDUAL_GENES = 12_000, 100_000, 50
# Of one minus the leverage. With less than the first, a sample has no residual; scaling by less than the second would
# magnify a quantile residual's random part.
NO_RESIDUAL, LEAST_SCALED = 1e-6, 0.2


class FitView:
    """A fit's tables, each indexed by stratum, or by stratum and contrast, when it is first drawn from."""

    def __init__(self, fit: FitTables) -> None:
        self.fit, self._indexed = fit, dict[tuple[str, int], KeyedRows]()
        keys = fit.check.strata[list(fit.stratum_keys)].rows() if fit.stratum_keys else [()]
        self.strata = [StratumView(self, key) for key in keys]

    def rows(self, table: str, key: Key) -> pl.DataFrame:
        """`table` is named as users reach it from a fit, such as `check.groups`."""
        if (table, len(key)) not in self._indexed:
            keys = [*self.fit.stratum_keys, "contrast"][: len(key)]
            self._indexed[table, len(key)] = KeyedRows(attrgetter(table)(self.fit), keys)
        return self._indexed[table, len(key)][key]

    @concurrent_property
    def contrasts(self) -> list["ContrastView"]:
        return [contrast for stratum in self.strata for contrast in stratum.contrasts]

    @concurrent_property
    def residuals(self) -> pl.LazyFrame:
        with using(Threads(1)):  # strata are drawn on the pool's threads, which must not wait for each other
            return self.fit.residuals

    @property
    def stratum_noun(self) -> str:
        keys = [noun(key) for key in self.fit.stratum_keys]
        return keys[0] if len(keys) == 1 else f"{'–'.join(keys)} combination"

    @property
    def unit_noun(self) -> str:
        return noun(self.fit.check.unit)

    @concurrent_property
    def genes(self) -> pl.DataFrame:
        """`gene`, and any symbol."""
        return gene_labels(self.fit.pseudobulk.genes)

    @concurrent_property
    def gene_names(self) -> pl.Series:
        """What each gene is called on a plot: its symbol, with its id where another gene has that symbol."""
        gene, symbol = pl.col("gene"), pl.nth(-1)
        shared = symbol.is_duplicated() | (symbol.is_in(gene.implode()) & (symbol != gene))
        name = pl.when(symbol.fill_null("") == "").then(gene).when(shared).then(pl.format("{} ({})", symbol, gene))
        return self.genes.select(name.otherwise(symbol).alias("gene")).to_series()

    @concurrent_property
    def numeric_variables(self) -> set[str]:
        """Those that the formula takes as numbers."""
        model, table = self.fit.spec.model, self.fit.check.samples
        factors = {name for factor in model.factors if factor.categorical for name in factor.expression.columns}
        return {name for name in model.variables if name in table.columns and table[name].dtype.is_numeric()} - factors

    def places(self, asked: Any) -> list[int]:
        """The rows of some genes, given by name or symbol."""
        if not listed(asked):
            raise PbframeError("The list is empty. Name at least one gene.")
        return gene_places(self.fit.pseudobulk.genes, listed(asked), self.fit.feature).tolist()

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With `gene_names` in place of the genes' own."""
        if self.genes.width == 1:
            return rows
        return rows.with_columns(pl.col("gene").replace_strict(self.genes["gene"], self.gene_names))

    def column(self, name: str) -> pl.Series:
        """Of `fit.samples`."""
        column = self.fit.samples[known("sample column", [name], self.fit.samples.columns)[0]]
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
            raise PbframeError(
                f"{name} holds {column.dtype}, which cannot be drawn. Choose a column of text or numbers."
            )
        return column

    def sample_colour(self, name: str | None = None) -> pl.Series:
        """By default, the first variable that colours can show, of those compared and then of the formula's others."""
        if name is not None:
            return sample_charts.as_colour(self.column(name))
        compared = self.strata[0].contrasts[0].variables("compared")
        names = sorted(self.fit.spec.model.variables, key=lambda name: name not in compared)
        columns = [*(self.fit.check.samples[name] for name in names), self.column("library_size").cast(pl.Float64)]
        return sample_charts.as_colour(next(filter(sample_charts.fits_palette, columns)))


@dataclass(frozen=True, eq=False)
class StratumView:
    """One stratum's share of the fit's tables."""

    whole: FitView
    key: Key

    @concurrent_property
    def name(self) -> str:
        return stratum_name(self.key)

    @concurrent_property
    def contrasts(self) -> list["ContrastView"]:
        return [ContrastView(self, summary) for summary in self.whole.rows("summary", self.key).iter_rows(named=True)]

    @property
    def discoveries(self) -> int:
        return sum(contrast.discoveries for contrast in self.contrasts)

    @property
    def untested(self) -> str:
        """Why no contrast has a result, if none has."""
        return "" if any(contrast.tested for contrast in self.contrasts) else self.contrasts[0].untested

    @concurrent_property
    def samples(self) -> pl.DataFrame:
        """Its profiles, each with its `row` in `fit.samples`."""
        units = self.whole.rows("check.units", self.key)
        return self.whole.fit.samples[units["row"]].select(
            "library_size",
            "outlier",
            row=units["row"],
            size=pl.col("library_size") * pl.col("norm_factor").fill_null(1),
            sample=units["label"],
            unit=units["unit"],
        )

    def pca(self, colour: pl.Series, components: Sequence[int] = (1, 2)) -> Figure:
        shares, rows = dict(self.whole.rows("components", self.key).iter_rows()), self.samples["row"]
        x, y = (f"pc{number}" for number in components)
        scores = self.samples.select(
            "sample",
            "outlier",
            "library_size",
            x=self.whole.column(x).gather(rows),
            y=self.whole.column(y).gather(rows),
        )
        return sample_charts.pca(scores, colour.gather(rows), components, [shares[x], shares[y]])

    @concurrent_property
    def tested_genes(self) -> pl.DataFrame:
        return self.whole.rows("genes", self.key).drop_nulls("dispersion")

    def dispersion(self, budget: Budget) -> Figure:
        return gene_charts.dispersion(self.whole.named(self.tested_genes), budget)

    @concurrent_property
    def residuals(self) -> pl.DataFrame:
        """Of genes at even steps of abundance, scaled for the variance that fitting takes from them."""
        by_abundance = self.tested_genes.sort("mean_log2_cpm", maintain_order=True)["gene"]
        most = min(RESIDUALS_IN_A_STRATUM, RESIDUALS_IN_ALL // len(self.whole.strata))
        genes = by_abundance.gather_every(
            max(1, len(by_abundance) // max(FEWEST_RESIDUAL_GENES, most // self.samples.height))
        )
        here = [pl.nth(place) == value for place, value in enumerate(self.key)]
        query = self.whole.residuals.filter(pl.col("gene").is_in(genes.to_list()), *here)
        found = query.select("row", "gene", "fitted", "quantile", "leverage").collect()
        found = found.join(self.samples[["row", "sample", "outlier"]], on="row", maintain_order="left")
        one_minus_leverage = 1 - pl.col("leverage")
        found = found.with_columns(residual=pl.col("quantile") / one_minus_leverage.clip(LEAST_SCALED).sqrt())
        return self.whole.named(found.filter(one_minus_leverage > NO_RESIDUAL, pl.col("residual").is_finite()))


class Members(NamedTuple):
    """The samples that a contrast compares."""

    samples: pl.DataFrame  # rows of `StratumView.samples`
    groups: pl.Series  # each one's group; named for the variable that marks the groups, where one does


@dataclass(frozen=True, eq=False)
class ContrastView:
    """One contrast in one stratum."""

    stratum: StratumView
    summary: Mapping[str, Any]  # its row of `fit.summary`

    @property
    def label(self) -> str:
        return self.summary["contrast"]

    @property
    def tested(self) -> int:
        return self.summary["n_tested"]

    @property
    def discoveries(self) -> int:
        return self.summary["n_discoveries"]

    @property
    def name(self) -> str:
        """What tells it from the fit's others."""
        alone = len(self.stratum.contrasts) == 1 and len(self.stratum.whole.strata) > 1
        return self.stratum.name if alone else joined(self.stratum.name, self.label)

    def _rows_of(self, table: str) -> pl.DataFrame:
        return self.stratum.whole.rows(table, (*self.stratum.key, self.label))

    @concurrent_property
    def joint(self) -> bool:
        return self._rows_of("check.contrasts")["joint"].item()

    @property
    def untested(self) -> str:
        if self.tested:
            return ""
        where = f" in {self.stratum.name}" if self.stratum.key else ""
        return (
            self._rows_of("check.contrasts")["reason"].item() or f"No gene could be tested{where}; the notices say why."
        )

    @property
    def rows(self) -> pl.DataFrame:
        """Its rows of `fit.results`, each with the gene's name on plots and its `place` among the genes."""
        return self._rows_of("results").with_columns(self.stratum.whole.gene_names, place=pl.int_range(pl.len()))

    @property
    def groups(self) -> pl.DataFrame:
        """Its rows of `check.groups`."""
        return self._rows_of("check.groups")

    @property
    def is_marker(self) -> bool:
        return self.label in self.stratum.whole.fit.check.markers

    @property
    def is_within_units(self) -> bool:
        return (self._rows_of("check.contrasts")["compares"].item() or "").startswith("within")

    @concurrent_property
    def results(self) -> pl.DataFrame:
        """The tested genes, strongest first."""
        return self.rows[[*gene_charts.COLUMNS, "place"]].drop_nulls("p_value").sort("p_value", maintain_order=True)

    def variables(self, role: str) -> list[str]:
        return self._rows_of("check.variables").filter(role=role)["variable"].to_list()

    @concurrent_property
    def members(self) -> Members:
        """The reference group comes first."""
        groups, compared = self.groups, self.variables("compared")
        if groups.is_empty():
            return Members(self.stratum.samples, pl.Series("", [EVERYONE] * self.stratum.samples.height))
        groups = groups if self.joint else groups.reverse()
        members = groups.join(self._rows_of("check.members"), on="group", maintain_order="left_right")
        samples = members[["row"]].join(self.stratum.samples, on="row", maintain_order="left")
        if len(compared) == 1:
            return Members(samples, members["level"].fill_null(EVERYONE).alias(compared[0]))
        return Members(samples, members["group"].alias(""))

    def p_values(self) -> Figure:
        return gene_charts.p_values(self.results)

    def balance(self) -> Figure:
        samples, groups = self.members
        return design_charts.balance(groups, [self.metadata(name, samples) for name in self.variables("factor")])

    def overlap(self) -> list[Figure]:
        samples, groups = self.members
        shares = dict(self._rows_of("check.overlap")[["covariate", "share_in_overlap"]].iter_rows())
        return [
            design_charts.overlap(groups, samples["sample"], self.metadata(name, samples), share)
            for name, share in shares.items()
        ]

    def metadata(self, name: str, samples: pl.DataFrame) -> pl.Series:
        return self.stratum.whole.fit.check.samples[name].gather(samples["row"])


def named_summary(views: Sequence[ContrastView]) -> pl.DataFrame:
    columns = ("n_tested", "n_discoveries", "n_up", "n_down")
    return pl.DataFrame([{**{name: view.summary[name] for name in columns}, "name": view.name} for view in views])
