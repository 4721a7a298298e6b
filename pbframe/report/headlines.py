"""Plain sentences: what was compared, in how many donors, and what was found where."""

from collections.abc import Sequence

import polars as pl

from pbframe.design.settings import FDR
from pbframe.errors import counted, in_a_sentence
from pbframe.io.frames import free_name
from pbframe.report.headings import noun
from pbframe.report.views import ContrastView, FitView

NAMED_COMPARISONS, NAMED_GENES, NAMED_LEVELS = 3, 3, 12


def is_slope(view: ContrastView) -> bool:
    compared = view.variables("compared")
    return len(compared) == 1 and compared[0] in view.stratum.whole.numeric_variables and view.groups.height < 2


def comparison(view: ContrastView) -> str:
    """Such as "stim against ctrl"."""
    levels, compared = view.groups["level"].to_list(), [noun(name) for name in view.variables("compared")]
    if view.is_marker or not compared:
        return view.label
    if len(compared) == 1 and len(levels) == 2 and None not in levels and not view.joint:
        return f"{levels[0]} against {levels[1]}"
    if len(compared) == 1 and (view.joint or is_slope(view)):
        return f"any difference by {compared[0]}" if view.joint else f"the trend with {compared[0]}"
    if len(levels) == 2 and None not in levels and not view.joint:
        return f"({levels[0]}) against ({levels[1]})"
    return f"“{view.label}” ({'a joint test' if view.joint else 'a contrast'} of {' by '.join(compared)})"


def what_counts(whole: FitView) -> list[str]:
    """What else a reader must know of the question, if it is not simply whether anything changes."""
    spec, sentences = whole.fit.spec, []
    if any(view.is_marker for view in whole.strata[0].contrasts[:NAMED_LEVELS]):
        sentences.append(
            "A marker is higher in one level than in each of the others. Its p-value is the largest of the one-sided "
            "tests against them, and its fold change is against the closest one."
        )
    if spec.alternative != "two-sided" or spec.min_log2_fc:
        change = {"two-sided": "a change", "greater": "an increase", "less": "a decrease"}[spec.alternative]
        size = f" of more than {2**spec.min_log2_fc:.3g}-fold" * bool(spec.min_log2_fc)
        sentences.append(f"Only {change}{size} was looked for, and counts as a discovery.")
    slopes = [view for view in whole.strata[0].contrasts[:NAMED_LEVELS] if is_slope(view) and not view.joint]
    if slopes:
        name = noun(slopes[0].variables("compared")[0])
        sentences.append(f"A trend's fold change is for one unit of {name}, unless the comparison states another step.")
    return sentences


def what_was_compared(whole: FitView) -> str:
    """One sentence. A stratum may lack a group, so each contrast is described where it is tested."""
    views = {view.label: view for view in sorted(whole.contrasts, key=lambda view: bool(view.tested))}
    described = [views[view.label] for view in whole.strata[0].contrasts[: 5 * NAMED_LEVELS]]
    reference = whole.fit.pseudobulk.reference
    measure = f"number of cells, relative to {reference}," if reference else "share of the cells"
    what = "Gene expression" if whole.fit.feature == "gene" else f"Each {noun(whole.fit.feature)}'s {measure}"
    where = f", separately in each of {counted(len(whole.strata), whole.stratum_noun)}" * bool(whole.fit.stratum_keys)
    phrases = [comparison(view) for view in described]
    if all(view.is_marker for view in described):
        return f"Markers were sought for each {noun(described[0].variables('compared')[0])}{where}."
    by = {tuple(view.variables("compared")) for view in described}
    pairs = [view.groups["level"].to_list() for view in described if view.groups.height == 2 and not view.joint]
    if len(by) == 1 and len(variables := by.pop()) == 1 and len(pairs) == len(described) and all(map(all, pairs)):
        variable, references = noun(variables[0]), {reference for _, reference in pairs}
        if len(views) == 1:
            return f"{what} was compared by {variable}, {phrases[0]}{where}."
        if len(references) == 1:
            levels = in_a_sentence([level for level, _ in pairs] + [""] * (len(views) - len(pairs)), NAMED_LEVELS)
            return f"{what} was compared by {variable}{where}: each of {levels} against {references.pop()}."
    return f"{what} was tested for {in_a_sentence(phrases + [''] * (len(views) - len(phrases)), NAMED_LEVELS)}{where}."


def _span(numbers: Sequence[int]) -> str:
    return f"{min(numbers):,}" if min(numbers) == max(numbers) else f"{min(numbers):,} to {max(numbers):,}"


def replicates(views: Sequence[ContrastView]) -> str:
    """Such as "3 to 4 patients against 4", for tested comparisons."""
    unit, sizes = views[0].stratum.whole.unit_noun, [view.groups["n_units"].to_list() for view in views]
    if min(map(len, sizes)) < 2:
        return f"{_span([view.stratum.samples['unit'].n_unique() for view in views])} {unit}s"
    if all(len(pair) == 2 for pair in sizes):
        firsts, seconds = zip(*sizes, strict=True)
        if firsts == seconds and all(view.is_within_units for view in views):
            return f"{_span(firsts)} {unit}s, each compared with itself"
        return f"{_span(firsts)} {unit}{'s' * (max(firsts) > 1)} against {_span(seconds)}"
    return f"{_span([size for some in sizes for size in some])} {unit}s in each group"


def who_was_studied(whole: FitView) -> str:
    fit, tested = whole.fit, [view for view in whole.contrasts if view.tested]
    units = fit.check.units[free_name("unit", fit.stratum_keys)].n_unique()
    samples = fit.check.samples[list(fit.pseudobulk.sample_keys)].n_unique()
    if samples == fit.check.samples.height:  # each stratum has names of its own for the same samples
        samples = max(stratum.samples.height for stratum in whole.strata)
    samples = units if fit.is_per_cell else samples  # its rows are bins
    source = f"{counted(samples, 'sample')} of " if samples > units else ""
    sentence = f"The data come from {source}{counted(units, whole.unit_noun)}."
    if not tested:
        return sentence
    rests = f"{'The' if len(tested) == 1 else 'Each tested'} comparison rests on {replicates(tested)}."
    return " ".join([sentence, rests, *what_counts(whole)])


def outcome(view: ContrastView) -> str:
    """What one comparison found, as a clause."""
    feature, summary = noun(view.stratum.whole.fit.feature), view.summary
    if view.is_marker:
        return f"{view.discoveries:,} of {counted(view.tested, f'tested {feature}')} pass as markers"
    if not view.discoveries:
        return f"none of {counted(view.tested, f'tested {feature}')} clearly changes"
    directions = "" if view.joint else f" ({summary['n_up']:,} up, {summary['n_down']:,} down)"
    verb = "changes" if view.discoveries == 1 else "change"
    return f"{view.discoveries:,} of {counted(view.tested, f'tested {feature}')} {verb}{directions}"


def what_was_found(whole: FitView) -> list[str]:
    tested = sorted((view for view in whole.contrasts if view.tested), key=lambda view: -view.discoveries)
    if not tested:
        return ["No gene could be tested. The notices say why."]
    sentences, found = [], [view for view in tested if view.discoveries]
    for view in found[:NAMED_COMPARISONS] or tested[:1] * (len(tested) == 1):
        places = [f"in {view.stratum.name}"] * bool(view.stratum.key)
        places += [f"for {comparison(view)}"] * (len(view.stratum.contrasts) > 1)
        genes = in_a_sentence(view.results.filter(pl.col("p_adj") < FDR)["gene"].head(NAMED_GENES))
        strongest = f", most clearly {genes}" if view.discoveries > NAMED_GENES else f": {genes}" if genes else ""
        sentence = f"{', '.join([*places, outcome(view)])}{strongest}."
        sentences.append(sentence[0].upper() + sentence[1:])
    if len(tested) > 1 and not found:
        sentences.append(f"Nothing clearly changes in any of the {len(tested):,} tested comparisons.")
    elif len(tested) > 1:
        overall = int((whole.fit.results["p_adj_global"] < FDR).sum())
        sentences.append(
            f"In all, {len(found):,} of the {len(tested):,} tested comparisons found a change, with "
            f"{sum(view.discoveries for view in found):,} discoveries. "
            f"Adjusting over all of them at once gives {overall:,}."
        )
    if untested := len(whole.contrasts) - len(tested):
        sentences.append(f"{counted(untested, 'comparison')} could not be tested.")
    return sentences
