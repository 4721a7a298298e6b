"""The NB mixed model of single cells, whose every contrast is judged by how it varies between units."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from pbframe.design.model_matrix.basis import codes_of
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.settings import Settings
from pbframe.design.strata import Stratum
from pbframe.design.verdicts import Verdict
from pbframe.methods.estimates import Estimates
from pbframe.methods.observations import Observations
from pbframe.methods.protocol import Description, Method, Statistics
from pbframe.methods.unit_errors import UnitErrors, effective_genes
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.combining import SumVariance
from pbframe.numerics.layout import Combinations
from pbframe.numerics.single_cells.cell_design import CellDesign
from pbframe.numerics.single_cells.cell_errors import ContrastErrors, contrast_errors
from pbframe.numerics.single_cells.cell_fit import CellFits, fit_cells
from pbframe.tasks import ordered_map
from pbframe.threads import concurrent_property

TYPICAL_GENES, LEAST_TYPICAL_VARIANCE = 1000, 0.005
# Units that differ much in a gene's level tend to differ in its slopes, by about this share of that variance.
SLOPE_VARIANCE = 0.2
GENES_FOR_CENTRING = 200
SLIGHT_SHIFT, CLEAR_SHIFT = 0.4, 0.8  # in deviations of the genes' estimates


@dataclass(frozen=True, eq=False)
class CellObservations(Observations):
    """The stratum's rows and exposure are its cells', and `counts` their sums by sample."""

    cell_counts: Any = field(kw_only=True)  # called once: CSC arrays of the cells x some genes, all genes in turn


def pieces_of(stratum: Stratum) -> Ints:
    """Of each cell: its unit with the level of every factor."""
    factors = (codes[stratum.rows] for coder, codes in stratum.matrix.encoded.items() if isinstance(coder, Categorical))
    return codes_of(stratum.units, *factors)


def _fit_block(design: CellDesign, has_random_units: bool, place: Ints, counts: Any) -> CellFits:
    """`place` is each cell's among those of the design."""
    in_order = type(counts)((counts.data, place[counts.indices], counts.indptr), counts.shape)
    return fit_cells(design, has_random_units, in_order)


@dataclass(frozen=True, eq=False)
class CellModel(Method):
    """What is kept of the cells is each piece's score and information, from which any contrast can be tested."""

    design: CellDesign
    fits: CellFits
    pieces: Ints  # of each cell

    @classmethod
    def fit(cls, data: Observations, settings: Settings, executor: Executor | None) -> Self:
        assert isinstance(data, CellObservations)
        stratum, basis, pieces = data.stratum, data.stratum.basis.design, pieces_of(data.stratum)
        order = np.argsort(pieces, kind="stable")
        columns = np.hstack([basis.indicators(np.arange(basis.levels)), basis.dense])[order] * _scales(stratum)
        design = CellDesign.of(columns, pieces[order], stratum.units[order], data.exposure.offset[order, 0])
        task = partial(_fit_block, design, not stratum.is_paired, np.argsort(order))
        blocks = ordered_map(task, data.cell_counts(), executor, "Fitting cells")
        fits = CellFits._make(map(np.concatenate, zip(*blocks, strict=True)))
        converged = fits.converged & np.isfinite(fits.coefficients).all(axis=1)
        return cls(data, settings, converged, design, CellFits._make(map(np.nan_to_num, fits)), pieces)

    def _rows(self, weights: Combinations) -> Floats:
        rows = [weights.written_out(row, self.data.stratum.basis.design.levels) for row in range(weights.size)]
        return np.array(rows) * _scales(self.data.stratum)

    def _errors(self, weights: Combinations) -> ContrastErrors:
        return contrast_errors(self.design, self.fits, self._rows(weights))

    def _centred_errors(self, weights: Combinations) -> ContrastErrors:
        """Abundant genes that rise take counts from all the others. A shift that most genes share is taken for that."""
        rows = self._rows(weights)
        if self.settings.offset or len(self.converged) < GENES_FOR_CENTRING:
            return self._errors(weights)
        shifts = np.array([_shared_shift(values) for values in rows @ self.fits.coefficients[self._abundant].T])
        is_difference = np.abs(rows @ self.design.constant) < 1e-6 * np.linalg.norm(rows, axis=1)
        coefficients = self.fits.coefficients - np.linalg.pinv(rows) @ (shifts * is_difference)
        return contrast_errors(self.design, self.fits._replace(coefficients=coefficients), rows)

    @concurrent_property
    def _abundant(self) -> Flags:
        return self.data.abundance >= np.sort(self.data.abundance)[-TYPICAL_GENES:][0]

    @concurrent_property
    def _typical_unit_variance(self) -> float:
        return max(float(np.median(self.fits.unit_variance[self._abundant])), LEAST_TYPICAL_VARIANCE)

    @concurrent_property
    def _clear_unit_variance(self) -> Floats:
        """Each gene's, less twice the error that it would have at zero: in a sparse gene it is mostly noise."""
        error = np.sqrt(2 / np.square(self.design.by_unit(self.fits.information[:, :, 0, 0])).sum(axis=1))
        return np.maximum(self.fits.unit_variance - 2 * error, 0)

    def _unit_errors(self, errors: ContrastErrors) -> UnitErrors:
        expected = errors.counting + self._typical_unit_variance * errors.per_unit_variance
        expected += SLOPE_VARIANCE * self._clear_unit_variance * errors.per_piece_variance
        return UnitErrors(errors.by_unit.T, errors.df, expected, errors.counting, np.zeros(len(expected)))

    def _moderated(self, errors: ContrastErrors) -> tuple[Floats, Floats]:
        by_unit, df, expected, counting, _ = self._unit_errors(errors)
        variance = SumVariance(np.square(by_unit).sum(axis=0), df, expected, counting)
        return variance.moderated(effective_genes(by_unit, counting, df), knows_counting=True)

    def unit_errors(self, weights: Combinations, executor: Executor | None, *, tamed: bool) -> UnitErrors:
        return self._unit_errors(self._errors(weights))

    def estimates(self, combinations: Combinations, executor: Executor | None) -> Estimates:
        errors = list(ordered_map(self._errors, [combinations.row(row) for row in range(combinations.size)]))
        variance, df = np.array([self._moderated(one) for one in errors]).transpose(1, 0, 2)
        return Estimates(np.array([one.estimate for one in errors]), variance, df)

    def statistics(
        self, verdicts: Sequence[Verdict], null_values: Sequence[float], executor: Executor | None
    ) -> Iterator[Statistics]:
        for verdict in verdicts:
            assert verdict.weights is not None
            errors = self._centred_errors(verdict.weights)
            variance, df = self._moderated(errors)
            chi_squares = {
                value: np.square(errors.estimate - value) / (variance * errors.towards_null)
                for value in {0, *null_values}
            }
            rank = np.linalg.matrix_rank(self.data.stratum.basis.design.sample_weights(verdict.weights))
            yield Statistics(
                verdict,
                errors.estimate,
                np.sqrt(variance),
                self._has_empty_group(verdict),
                self.converged,
                chi_squares,
                int(rank),
                df,
            )

    def _has_empty_group(self, verdict: Verdict) -> Flags:
        totals = [self.fits.totals[:, np.unique(self.pieces[group.samples])].sum(axis=1) for group in verdict.groups]
        return (np.array(totals) == 0).any(axis=0) if totals else np.zeros(len(self.converged), bool)

    def describe(self) -> Description:
        stratum = self.data.stratum
        return Description(
            f"Each gene's count in each cell was fitted by a negative binomial model with {stratum.terms_in_words}.",
            f"P-values came from t or F statistics. Their variance came from how the comparison varied from one "
            f"{stratum.all_units.name} to the next (a sandwich estimator with a leverage correction and Satterthwaite "
            "degrees of freedom), moderated across genes."
            + " Any clear shift that most genes shared was removed."
            * (not self.settings.offset),
        )

    def describe_unit_scores(self, verdicts: Sequence[Verdict]) -> str:
        return ""

    def gene_columns(self) -> dict[str, Floats]:
        """It has no residuals."""
        own = {"dispersion_raw": self.fits.dispersion, "dispersion": self.fits.dispersion}
        return own if self.data.stratum.is_paired else own | {"unit_variance": self.fits.unit_variance}


def _shared_shift(estimates: Floats) -> float:
    """Their centre, less the changed genes. It fades to zero where it is slight beside their spread."""
    near = estimates
    for _ in range(4):
        centre = np.median(near)
        spread = 1.4826 * np.median(np.abs(near - centre)) + 1e-12
        near = estimates[np.abs(estimates - centre) <= 2.5 * spread]
    return float(centre * np.interp(abs(centre) / spread, [SLIGHT_SHIFT, CLEAR_SHIFT], [0, 1]))


def _scales(stratum: Stratum) -> Floats:
    """What gives each column of the stratum's basis a mean square of one."""
    squares = np.concatenate([stratum.basis.sizes, np.ones(stratum.basis.design.dense.shape[1])])
    return np.sqrt(len(stratum.rows) / squares)
