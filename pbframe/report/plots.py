"""`fit.plot`: choose strata and contrasts, and hand their frames to the charts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pbframe.design.settings import FDR
from pbframe.errors import PbframeError
from pbframe.report import gene_figures
from pbframe.report.arguments import check_components, known, listed, rate, stratum_names
from pbframe.report.charts import effect_charts, gene_charts, overview_charts, planning_charts, residual_charts
from pbframe.report.charts.altair_charts import Chart, side_by_side
from pbframe.report.charts.figure import Figure
from pbframe.report.charts.gene_charts import Labels
from pbframe.report.charts.thinning import Budget
from pbframe.report.panels import MOST_POINTS, facets, table_facets
from pbframe.report.public_tables import FitTables
from pbframe.report.views import LABELS, ContrastView, FitView, StratumView, named_summary


class Plots:
    """The charts of `fit.plot`. Each is an Altair chart, whose `save` writes PNG, SVG or PDF.

    `stratum` is a value of the stratum's column, or for several columns a tuple or a dict. `contrast` is a label of
    `fit.summary`. Both take a list. Left out, they give a panel each, up to the twelve with the most discoveries.
    `label` is how many top discoveries to name, or a list of genes. `shrunk` draws `log2_fc_shrunk`.
    """

    def __init__(self, fit: FitTables) -> None:
        self._fit, self._whole = fit, FitView(fit)
        self._views = self._whole.strata

    def volcano(self, stratum: Any = None, contrast: Any = None, *, label: Labels = LABELS, fdr: float = FDR) -> Chart:
        """Each gene's −log10 p-value against its log2 fold change. Discoveries at the rate `fdr` are coloured."""
        labels, fdr = self._labels(label), rate(fdr)
        return self._by_contrast(
            stratum,
            contrast,
            lambda view, budget: _saying_what(view, gene_charts.volcano(view.results, fdr, labels, budget)),
        )

    def ma(
        self,
        stratum: Any = None,
        contrast: Any = None,
        *,
        label: Labels = 5,
        fdr: float = FDR,
        shrunk: bool = False,
    ) -> Chart:
        """Each gene's log2 fold change against its abundance."""
        labels, fdr = self._labels(label), rate(fdr)
        return self._by_contrast(
            stratum,
            contrast,
            lambda view, budget: _saying_what(view, gene_charts.ma(view.results, fdr, labels, budget, shrunk)),
        )

    def p_values(self, stratum: Any = None, contrast: Any = None) -> Chart:
        """The histogram of p-values, which is flat where nothing changes."""
        return self._by_contrast(stratum, contrast, lambda view, _: [view.p_values()])

    def dispersion(self, stratum: Any = None) -> Chart:
        """Each gene's own and final NB dispersion, and their trend, against abundance."""
        return facets(self._strata(stratum), stratum is not None, lambda view, budget: [view.dispersion(budget)])

    def pca(self, stratum: Any = None, *, color: str | None = None, components: Sequence[int] = (1, 2)) -> Chart:
        """The samples on two principal components, coloured by a column of `fit.samples`."""
        check_components(components, self._fit.components["component"].n_unique())
        colour = self._whole.sample_colour(color)
        return facets(
            self._strata(stratum), stratum is not None, lambda view, _: [view.pca(colour, components)], tested=False
        )

    def residuals(self, stratum: Any = None, *, kind: str = "sample") -> Chart:
        """Quantile residuals by `sample`, against the normal distribution (`qq`), or against `fitted` counts."""
        kinds: dict[str, Callable[[StratumView, Budget], list[Figure]]] = {
            "sample": lambda view, _: [residual_charts.by_sample(view.residuals, view.samples["sample"])],
            "qq": lambda view, _: [residual_charts.against_normal(view.residuals)],
            "fitted": lambda view, budget: [residual_charts.against_fitted(view.residuals, budget)],
        }
        draw = kinds[known("kind", [kind], list(kinds))[0]]
        return facets(
            self._strata(stratum),
            stratum is not None,
            lambda view, budget: draw(view, budget) if view.residuals.height else [],
        )

    def balance(self, stratum: Any = None, contrast: Any = None) -> Chart:
        """The samples of each compared group, by the levels of the formula's other factors."""
        return self._by_contrast(stratum, contrast, lambda view, _: [view.balance()], tested=False)

    def overlap(self, stratum: Any = None, contrast: Any = None) -> Chart:
        """Each numeric covariate in each compared group."""
        if self._fit.check.overlap.is_empty():
            raise PbframeError(
                "No contrast compares groups adjusted for a numeric covariate, so there is no overlap to draw. "
                "fit.plot.balance() draws the factors."
            )
        return self._by_contrast(stratum, contrast, lambda view, _: view.overlap())

    def gene(self, gene: Any, stratum: Any = None, contrast: Any = None, *, x: str | None = None) -> Chart:
        """Genes by sample, across the contrast's groups or the column `x`, with the fitted curve along a number."""
        genes, views = self._whole.places(gene), self._contrasts(stratum, contrast)
        notes = []
        if contrast is None and len(labels := dict.fromkeys(view.label for view in views)) > 1:
            strongest = _strongest_contrast(views, genes)
            views = [view for view in views if view.label == strongest]
            notes.append(f"Of {len(labels):,} contrasts, this has the smallest p-value. Choose another with contrast=.")
        return facets(
            views,
            stratum is not None,
            lambda view, _: [gene_figures.by_sample(view, one, x) for one in genes],
            tested=False,
            notes=notes,
        )

    def hits(self, stratum: Any = None, contrast: Any = None) -> Chart:
        """The number of discoveries in each stratum and contrast."""
        return side_by_side([overview_charts.hits(named_summary(self._contrasts(stratum, contrast)), FDR)])

    def fold_changes(
        self, genes: Any = None, stratum: Any = None, contrast: Any = None, *, shrunk: bool = False
    ) -> Chart:
        """A heat map of the fold changes of genes, by default the strongest, across strata and contrasts."""
        places = None if genes is None else self._whole.places(genes)
        figure = gene_figures.fold_changes(self._contrasts(stratum, contrast), places, shrunk)
        if figure is None:
            raise PbframeError("Joint tests and untested contrasts have no fold change. Use fit.plot.hits().")
        return side_by_side([figure])

    def effects(self, gene: Any, stratum: Any = None, contrast: Any = None) -> Chart:
        """A gene's log2 fold change with its 95% interval, in each stratum and contrast."""
        views = self._contrasts(stratum, contrast)
        return side_by_side([gene_figures.effects(views, place) for place in self._whole.places(gene)])

    def between(self, a: Any, b: Any, contrast: Any = None, *, label: int = 10) -> Chart:
        """Every gene's effect in stratum `a` against that in `b`. Colour marks those that differ."""
        tests, firsts, seconds = (
            self._fit.across.between(a, b),
            self._contrasts(a, contrast),
            self._contrasts(b, contrast),
        )

        def draw(one: ContrastView, other: ContrastView) -> list[Figure]:
            test = tests.filter(contrast=one.label).select("p_value", "p_adj")
            both = test.with_columns(one.rows["gene"], x=one.rows["log2_fc"], y=other.rows["log2_fc"]).drop_nulls()
            names, budget = (one.stratum.name, other.stratum.name), Budget(MOST_POINTS // len(firsts))
            return (
                [effect_charts.between(both.sort("p_value"), names, label, budget).within(one.label)]
                if both.height
                else []
            )

        if not (figures := [figure for pair in zip(firsts, seconds, strict=True) for figure in draw(*pair)]):
            raise PbframeError(f"No gene has an effect in both {a} and {b}. fit.summary shows what was tested.")
        return side_by_side(figures)

    def heatmap(self, genes: Any = None, stratum: Any = None, contrast: Any = None, *, adjust: Any = False) -> Chart:
        """A heat map of genes by sample, each scaled to its own mean. `adjust` removes terms as in `Fit.expression`."""
        places = None if genes is None else self._whole.places(genes)
        return self._by_contrast(
            stratum, contrast, lambda view, _: [gene_figures.heatmap(view, places, adjust)], tested=places is None
        )

    def markers(self, genes: Any = 4, stratum: Any = None) -> Chart:
        """A dot plot of genes by the compared factor's levels. A number takes so many markers of each level."""
        places = int(genes) if isinstance(genes, int | np.integer) else self._whole.places(genes)
        return facets(
            self._strata(stratum), stratum is not None, lambda view, _: [gene_figures.markers(view.contrasts, places)]
        )

    def proportions(self, contrast: Any = None, *, x: str | None = None) -> Chart:
        """Each cell type's share of each sample's cells, for a fit of `bulk.abundance()`."""
        if self._fit.feature == "gene":
            raise PbframeError("This fit is of genes. Draw proportions from spec.fit(bulk.abundance()).")
        return self.gene(self._whole.genes["gene"], None, contrast, x=x)

    def power(self, units: Any = (3, 5, 10, 20, 40), log2_fc: Any = (0.5, 1), cells: Any = None, **more: Any) -> Chart:
        """`fit.power` against the number of donors, with a line for each size of change and number of cells."""
        return table_facets(self._fit.power(units, log2_fc, cells, **more), "log2_fc", planning_charts.power)

    def __repr__(self) -> str:
        return f"Plots: {', '.join(name for name in vars(Plots) if not name.startswith('_'))}"

    def _strata(self, asked: Any) -> list[StratumView]:
        if asked is None:
            return self._views
        keys = self._fit.stratum_keys
        if not keys:
            raise PbframeError(f"This fit has no strata, so stratum={asked!r} chooses nothing. Leave it out.")
        names = stratum_names(asked, keys)
        views = {view.name: view for view in self._views}
        return [views[name] for name in known("stratum", names, list(views))]

    def _contrasts(self, stratum: Any, asked: Any) -> list[ContrastView]:
        labels = [view.label for view in self._views[0].contrasts]
        wanted = labels if asked is None else [getattr(one, "label", one) for one in listed(asked)]
        chosen = known("contrast", wanted, labels)
        by_label = [{contrast.label: contrast for contrast in view.contrasts} for view in self._strata(stratum)]
        return [contrasts[label] for contrasts in by_label for label in chosen]

    def _by_contrast(
        self, stratum: Any, contrast: Any, draw: Callable[[ContrastView, Budget], list[Figure]], tested: bool = True
    ) -> Chart:
        named = (stratum is not None or len(self._views) == 1) and (
            contrast is not None or len(self._views[0].contrasts) == 1
        )
        return facets(self._contrasts(stratum, contrast), named, draw, tested)

    def _labels(self, label: Any) -> Labels:
        if isinstance(label, int | np.integer):
            return int(label)
        return (
            self._whole.gene_names.gather(self._whole.places(label)).to_list()
            if label is not None and listed(label)
            else 0
        )


def _strongest_contrast(views: Sequence[ContrastView], genes: list[int]) -> str:
    return min(views, key=lambda view: min(view.rows[genes]["p_value"].fill_null(2))).label


def _saying_what(view: ContrastView, figure: Figure) -> list[Figure]:
    """A panel that is named for its stratum alone would not say which way a fold change runs."""
    return [figure if view.label in view.name else replace(figure, notes=[f"{view.label}.", *figure.notes])]
