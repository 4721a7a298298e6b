"""Notices from the counts: reasons to doubt a stratum's results, each with its evidence."""

from collections.abc import Iterator

import numpy as np

from pbframe.design.balance import Notice
from pbframe.design.model_matrix.basis import Basis
from pbframe.design.offsets import OffsetExpression, offset_doubts
from pbframe.design.study import Study
from pbframe.design.verdicts import judge_all
from pbframe.diagnostics.associations import as_model_columns
from pbframe.diagnostics.diagnosis import FEWEST_GENES, VARIABLE_GENES, Diagnosis
from pbframe.diagnostics.normalisation_doubts import normalisation_doubts
from pbframe.errors import counted, listing
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.registry import TESTS
from pbframe.numerics.across_genes.components import leading_components
from pbframe.numerics.across_genes.latent import Spectrum
from pbframe.numerics.across_genes.moderation import GENES_FOR_A_PRIOR
from pbframe.numerics.across_genes.trend import GENES_FOR_A_TREND
from pbframe.numerics.arrays import Floats, Ints, dot
from pbframe.numerics.layout import level_sums

WELL_EXPRESSED = 20  # mean count
BOUNDARY_SHARE = 0.45  # about half for Poisson counts, and far less with biological variation
EXTREME_RESIDUAL, DOMINANT_SHARE = 4.5, 0.5
STRUCTURE_COMPONENTS, RANDOM_DIRECTIONS = 10, 200
STRUCTURE_RATIO, STRUCTURE_CHANCE = 1.5, 0.01
ZERO_EXCESS = 1.2
FACTOR_SHARE, FACTOR_OVER_CHANCE = 0.25, 2.5

Finding = tuple[str, str]  # kind and message


def findings(diagnosis: Diagnosis, study: Study) -> Iterator[Notice]:
    fit = diagnosis.fit
    verdicts = judge_all(fit.stratum, study.hypotheses)
    if not any(verdict.ok for verdict in verdicts):
        return
    found = [*_about_genes(fit, study.offset)]
    if _has_residuals(diagnosis):
        for examine in (_boundary, _outliers, _dominant_unit, _structure, _zeros):
            found += examine(diagnosis)
        if "residual_structure" not in dict(found):
            found += _unexplained_factor(diagnosis)
        found += _noisy_groups(diagnosis)
        found += (("normalisation", doubt) for doubt in normalisation_doubts(diagnosis, verdicts))
    yield from (Notice(kind, message, fit.stratum.key) for kind, message in found)


def suspicions(diagnosis: Diagnosis) -> dict[int, float]:
    """The highest outlier score of each unit that has an outlier, and infinity for a dominant unit."""
    if not _has_residuals(diagnosis):
        return {}
    units, score = diagnosis.fit.stratum.units, diagnosis.outlier_score
    places = sorted(np.flatnonzero(diagnosis.outlier), key=score.__getitem__)
    scores = {int(units[place]): float(score[place]) for place in places}
    return scores if (leads := _leads(diagnosis)) is None else scores | {int(leads.argmax()): np.inf}


def _has_residuals(diagnosis: Diagnosis) -> bool:
    return diagnosis.residuals is not None and len(diagnosis.genes) >= FEWEST_GENES


def _about_genes(fit: StratumFit, offset: OffsetExpression | None) -> Iterator[Finding]:
    where, tested = fit.stratum.where, len(fit.tested)
    doubts = offset_doubts(offset, fit.depths.offset, fit.depths.library_size, len(fit.gene_names), where)
    yield from (("offset", message) for message in doubts)
    if not tested:
        yield "few_genes", f"No gene passes the expression filter{where}, so nothing is tested. See min_count."
    elif tested < GENES_FOR_A_TREND and fit.settings.dispersion == "shrunk":
        lacking = "nothing is borrowed between genes" if tested < GENES_FOR_A_PRIOR else "the dispersion has no trend"
        yield "few_genes", f"With {counted(tested, 'tested gene')}{where}, {lacking}."
    wanted, hidden = fit.settings.hidden, fit.stratum.extra_columns.shape[1]
    if tested and isinstance(wanted, int) and hidden < wanted:
        yield (
            "hidden_factor",
            f"The samples and genes{where} support only {hidden} of the {wanted} hidden factors that were asked for.",
        )
    yield from unconverged(fit)


def unconverged(fit: StratumFit) -> Iterator[Finding]:
    where = fit.stratum.where
    if fit.method and (failed := int(np.count_nonzero(~fit.method.converged))):
        yield "not_converged", f"The fit of {counted(failed, 'gene')}{where} did not converge, so they have no result."


def _boundary(diagnosis: Diagnosis) -> Iterator[Finding]:
    fit = diagnosis.fit
    assert fit.count_model is not None
    well_expressed = fit.data.counts.mean(axis=0) >= WELL_EXPRESSED
    at_zero = np.logical_and.reduce([estimate.raw == 0 for estimate in fit.count_model.variances.values()])[
        well_expressed
    ]
    estimated = (
        fit.settings.dispersion in ("shrunk", "cox_reid", "mle", "moments") and fit.stratum.basis.residual_df > 1
    )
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
            "Check their labels and quality, and whether the results stand without them."
        )  # fmt: skip


def _noisy_groups(diagnosis: Diagnosis) -> Iterator[Finding]:
    if groups := diagnosis.noisy_groups:
        fit = diagnosis.fit
        remedy = (
            "The test allows for that."
            if TESTS[fit.settings.test].weighs_samples
            else "Only the default test allows for that."
        )
        yield "noisy_group", (
            f"Residuals are larger than in the other samples{fit.stratum.where} throughout "
            f"{listing(f'{group.name} ({group.ratio:.1f} times)' for group in groups)}. {remedy}"
        )  # fmt: skip


def _unexplained_factor(diagnosis: Diagnosis) -> Iterator[Finding]:
    fit, df = diagnosis.fit, diagnosis.fit.stratum.basis.residual_df
    if fit.settings.hidden or df < 2:
        return
    spectrum = Spectrum.of(_standardised_residuals(diagnosis), df, components=1)
    share = spectrum.shares.max(initial=0)
    if spectrum.is_shared(fit.stratum.units).all() and share > max(
        FACTOR_SHARE, FACTOR_OVER_CHANCE * spectrum.largest_by_chance
    ):
        yield "hidden_factor", (
            f"One unexplained factor holds {share:.0%} of the residual variance{fit.stratum.where}, where chance gives "
            f'{spectrum.largest_by_chance:.0%}. Add it to the formula if you know it, or try hidden="auto".'
        )  # fmt: skip


def _standardised_residuals(diagnosis: Diagnosis) -> Floats:
    """Of some of the genes, which weigh the same, with squares that sum to one in all."""
    assert diagnosis.residuals is not None
    some = diagnosis.residuals.deviance[:, :: max(1, len(diagnosis.genes) // VARIABLE_GENES)]
    residuals = diagnosis.fit.stratum.basis.residuals(some)
    return residuals / (np.sqrt(dot(residuals, residuals) * residuals.shape[1]) + 1e-300)


def _leads(diagnosis: Diagnosis) -> Ints | None:
    """In how many genes each unit is the extreme one, if one unit dominates."""
    fit, stratum = diagnosis.fit, diagnosis.fit.stratum
    assert fit.count_model is not None
    by_unit = level_sums(stratum.units, len(stratum.unit_sizes), diagnosis.deletion_squares)
    by_unit /= stratum.unit_sizes[:, None]
    by_unit = np.maximum(by_unit, fit.count_model.squared_unit_effects(diagnosis.genes))
    extreme = by_unit.max(axis=0) > EXTREME_RESIDUAL**2
    leads = np.bincount(by_unit.argmax(axis=0)[extreme], minlength=1)
    dominates = leads.max() >= max(10, 0.005 * len(extreme)) and leads.max() > DOMINANT_SHARE * leads.sum()
    return leads if dominates and len(by_unit) > 3 else None


def _dominant_unit(diagnosis: Diagnosis) -> Iterator[Finding]:
    if (leads := _leads(diagnosis)) is not None:
        stratum = diagnosis.fit.stratum
        units, name = stratum.all_units, stratum.unit_label(int(leads.argmax()))
        yield "dominant_unit", (
            f"{units.name} {name} is the extreme one in {leads.max():,} of the {leads.sum():,} abundant genes "
            f"that have one{stratum.where}. Check whether the results stand without it."
        )  # fmt: skip


def _structure(diagnosis: Diagnosis) -> Iterator[Finding]:
    stratum = diagnosis.fit.stratum
    basis, table, df = stratum.basis, stratum.matrix.table, stratum.basis.residual_df
    modelled = {*stratum.matrix.formula.variables, stratum.all_units.name}
    frame = table.frame[stratum.rows]
    candidates = {c.name: found for c in frame if c.name not in modelled and (found := as_model_columns(c)) is not None}
    if not candidates:
        return
    residuals = _standardised_residuals(diagnosis)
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
