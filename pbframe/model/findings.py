"""Notices from the counts: reasons to doubt a stratum's results, each with its evidence."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from pbframe.design.balance import Notice
from pbframe.design.basis import Basis
from pbframe.design.strata import Verdict
from pbframe.design.variables import as_array
from pbframe.errors import counted, listing
from pbframe.model.diagnostics import FEWEST_GENES, VARIABLE_GENES, Diagnosis
from pbframe.model.offsets import exposure_doubts
from pbframe.numerics.arrays import Floats, dot
from pbframe.numerics.components import leading_components
from pbframe.numerics.layout import level_sums
from pbframe.numerics.moderation import GENES_FOR_A_PRIOR
from pbframe.numerics.scaling import norm_factors
from pbframe.numerics.trend import GENES_FOR_A_TREND

WELL_EXPRESSED = 20  # mean count
BOUNDARY_SHARE = 0.45  # about half for Poisson counts, and far less with biological variation
EXTREME_RESIDUAL, DOMINANT_SHARE = 4.5, 0.5
MOST_LEVELS, STRUCTURE_COMPONENTS, RANDOM_DIRECTIONS = 30, 10, 200
STRUCTURE_RATIO, STRUCTURE_CHANCE = 1.5, 0.01
ZERO_EXCESS = 1.2
NORMALISER_SHIFT = 0.1  # natural log: about a tenth

Finding = tuple[str, str]  # kind and message


def findings(diagnosis: Diagnosis, verdicts: Sequence[Verdict]) -> Iterator[Notice]:
    fit = diagnosis.fit
    if not any(verdict.ok for verdict in verdicts):
        return
    found = [*_about_genes(diagnosis)]
    if diagnosis.residuals is not None and len(diagnosis.genes) >= FEWEST_GENES:
        for examine in (_boundary, _outliers, _dominant_unit, _structure, _zeros):
            found += examine(diagnosis)
        found += _normalisers(diagnosis, [verdict for verdict in verdicts if verdict.ok])
    yield from (Notice(kind, message, fit.stratum.key) for kind, message in found)


def _about_genes(diagnosis: Diagnosis) -> Iterator[Finding]:
    fit = diagnosis.fit
    where, exposure, tested = fit.stratum.where, fit.exposure, len(fit.exposure.tested)
    doubts = exposure_doubts(fit.spec.offset, exposure.offset, exposure.library_size, len(fit.gene_names), where)
    yield from (("offset", message) for message in doubts)
    if not tested:
        yield "few_genes", f"No gene passes the expression filter{where}, so nothing is tested. Lower min_count."
    elif tested < GENES_FOR_A_TREND and fit.spec.dispersion == "shrunk":
        lacking = "nothing is borrowed between genes" if tested < GENES_FOR_A_PRIOR else "the dispersion has no trend"
        yield "few_genes", f"With {counted(tested, 'tested gene')}{where}, {lacking}."
    if fit.model and (failed := int(np.count_nonzero(~fit.model.converged))):
        yield "not_converged", f"The fit of {counted(failed, 'gene')}{where} did not converge, so they have no result."


def _boundary(diagnosis: Diagnosis) -> Iterator[Finding]:
    fit = diagnosis.fit
    assert fit.count_model is not None
    columns, rich = fit.count_model.columns, fit.exposure.counts.mean(axis=0) >= WELL_EXPRESSED
    at_zero = (columns["dispersion_raw"] + columns.get("unit_variance_raw", 0))[rich] == 0
    estimated = fit.spec.dispersion in ("shrunk", "cox_reid", "mle", "moments") and fit.stratum.basis.residual_df > 1
    if estimated and len(at_zero) >= FEWEST_GENES and at_zero.mean() > BOUNDARY_SHARE:
        yield "dispersion_boundary", (
            f"{at_zero.mean():.0%} of {len(at_zero):,} well-expressed genes have a dispersion of zero"
            f"{fit.stratum.where}. The samples vary no more than counting does: are they biological replicates?"
        )  # fmt: skip


def _outliers(diagnosis: Diagnosis) -> Iterator[Finding]:
    stratum, scale = diagnosis.fit.stratum, diagnosis.residual_scale
    if len(places := np.flatnonzero(diagnosis.outlier)):
        places = places[np.argsort(-scale[places])]
        sizes = zip(stratum.matrix.table.labels(stratum.rows[places]), scale[places] / np.nanmedian(scale), strict=True)
        yield "outlier_sample", (
            f"Residuals are far larger than the typical sample's{stratum.where} for "
            f"{listing(f'{name} ({ratio:.1f} times)' for name, ratio in sizes)}. "
            "Check the labels and quality, and see fit.influence()."
        )  # fmt: skip


def _dominant_unit(diagnosis: Diagnosis) -> Iterator[Finding]:
    fit, residuals = diagnosis.fit, diagnosis.residuals
    assert fit.count_model is not None and residuals is not None
    stratum, own, share = fit.stratum, residuals.genes.dispersion, 1 / residuals.observed.mean(axis=0)
    by_unit = (
        level_sums(stratum.units, len(stratum.unit_sizes), diagnosis.deletion_squares) / stratum.unit_sizes[:, None]
    )
    if stratum.is_mixed:
        # An extreme unit inflates its gene's variance, so it is judged by the typical one and by the other units.
        typical = np.median(1 / residuals.genes.level_precision + own + share)
        effects = np.square(residuals.genes.coefficients.levels) / typical
        by_unit = np.maximum(by_unit, effects / np.maximum(np.median(effects, axis=0), 1))
    extreme = by_unit.max(axis=0) > EXTREME_RESIDUAL**2
    leads = np.bincount(by_unit.argmax(axis=0)[extreme], minlength=1)
    if leads.max() >= max(10, 0.005 * len(extreme)) and leads.max() > DOMINANT_SHARE * leads.sum() and len(by_unit) > 3:
        units = stratum.all_units
        name = units.labels[units.codes[stratum.rows[stratum.units == leads.argmax()][0]]]
        yield "dominant_unit", (
            f"{units.name} {name} is the extreme one in {leads.max():,} of the {leads.sum():,} abundant genes "
            f"that have one{stratum.where}. See fit.influence() for the results without it."
        )  # fmt: skip


def _candidate(column: pl.Series) -> Floats | None:
    """A metadata column as model columns, unless it is constant or names nearly every sample."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration) or column.n_unique() < 2:
        return None
    few = column.n_unique() <= min(MOST_LEVELS, len(column) // 2)
    if column.dtype.is_numeric() and not (few and column.dtype.is_integer()):
        values = as_array(column).astype(float)
        return (
            np.where(np.isfinite(values), values, np.median(values[np.isfinite(values)]))[:, None]
            if np.isfinite(values).any()
            else None
        )
    return column.cast(pl.String).to_dummies().to_numpy().astype(float) if few else None


def _structure(diagnosis: Diagnosis) -> Iterator[Finding]:
    stratum = diagnosis.fit.stratum
    basis, table, df = stratum.basis, stratum.matrix.table, stratum.basis.residual_df
    modelled = {*stratum.matrix.formula.variables, stratum.all_units.name}
    frame = table.frame[stratum.rows]
    candidates = {c.name: found for c in frame if c.name not in modelled and (found := _candidate(c)) is not None}
    if not candidates:
        return
    assert diagnosis.residuals is not None
    residuals = basis.residuals(diagnosis.residuals.deviance[:, :: max(1, len(diagnosis.genes) // VARIABLE_GENES)])
    residuals /= np.sqrt(dot(residuals, residuals) * residuals.shape[1]) + 1e-300
    scores = leading_components(residuals, STRUCTURE_COMPONENTS)
    for name, columns in candidates.items():
        lengths = np.linalg.norm(columns, axis=0)
        left = basis.residuals(columns / np.where(lengths > 0, lengths, 1))
        directions = Basis.of(np.full(len(left), -1), left[:, np.linalg.norm(left, axis=0) > 1e-8]).design.dense
        count, share = directions.shape[1], np.square(directions.T @ residuals).sum()
        if 0 < count < df and share > STRUCTURE_RATIO * count / df and _beyond_chance(basis, directions, scores):
            yield "residual_structure", (
                f"{name} is not in the formula, but explains {share:.0%} of the residual variance{stratum.where}, "
                f"where chance gives {count / df:.0%}. Add it to the formula, unless the condition changes it."
            )  # fmt: skip


def _beyond_chance(basis: Basis, directions: Floats, scores: Floats) -> bool:
    """Genes are correlated, so the yardstick is how well random directions line up with the residuals' components."""
    samples, count = directions.shape
    random = basis.residuals(np.random.default_rng(0).normal(size=(samples, RANDOM_DIRECTIONS * count)))
    spans = np.linalg.qr(random.reshape(samples, RANDOM_DIRECTIONS, count).transpose(1, 0, 2))[0]
    by_chance = np.square(spans.transpose(0, 2, 1) @ scores).sum(axis=(1, 2))
    return bool(np.mean(by_chance >= np.square(directions.T @ scores).sum()) <= STRUCTURE_CHANCE)


def _zeros(diagnosis: Diagnosis) -> Iterator[Finding]:
    assert diagnosis.residuals is not None
    observed, chance = diagnosis.residuals.observed == 0, diagnosis.residuals.chance_of_zero
    seen, expected = int(observed.sum()), float(chance.sum())
    if seen > ZERO_EXCESS * expected + 5 * np.sqrt(expected) and seen - expected > max(10, 0.002 * observed.size):
        yield "excess_zeros", (
            f"The {len(diagnosis.genes):,} most abundant genes hold {seen:,} zeros{diagnosis.fit.stratum.where}, where "
            f"the model expects {expected:,.0f}. Look for failed samples, or a subgroup in which genes are off."
        )  # fmt: skip


def _normalisers(diagnosis: Diagnosis, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    fit = diagnosis.fit
    exposure, single = fit.exposure, [verdict for verdict in verdicts if not verdict.question.joint]
    if fit.spec.offset is not None or not single:
        return
    # The most abundant quarter has no zeros to bias it where depths differ.
    abundance = exposure.abundance[exposure.tested[diagnosis.genes]]
    rich = diagnosis.genes[abundance >= np.quantile(exposure.abundance[exposure.tested], 0.75)]
    others = {
        f'normalize="{method}"': norm_factors(method, exposure.counts[:, diagnosis.genes], exposure.library_size)
        for method in ("tmm", "median_ratio")
        if method != fit.spec.normalize
    }
    if len(rich) >= 10 * FEWEST_GENES:
        others["a higher min_count"] = norm_factors("median_ratio", exposure.counts[:, rich], exposure.library_size)
    changes, moved = np.log(exposure.norm_factor / np.array(list(others.values()))), []
    for verdict in single:
        assert verdict.weights is not None
        shifts = changes @ fit.stratum.basis.design.directions(verdict.weights)[:, 0]
        if abs(shifts[largest := np.abs(shifts).argmax()]) > NORMALISER_SHIFT:
            moved.append(
                (abs(shifts[largest]), verdict.question.label, list(others)[largest], shifts[largest] / np.log(2))
            )
    if moved:
        _, label, other, shift = max(moved)
        yield "normalisation", (
            f"With {other}, every log2 fold change of {label}{fit.stratum.where} would move by about {shift:+.2f}"
            f"{f', and {len(moved) - 1} other contrasts move too' * (len(moved) > 1)}. Many genes change one way, or "
            "the groups differ in depth. Trust only larger changes (min_log2_fc), and see fit.compare()."
        )  # fmt: skip
