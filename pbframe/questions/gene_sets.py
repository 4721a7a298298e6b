"""Do the genes of a set change together? The units are the replicates, however the genes are correlated."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pbframe.design.verdicts import Verdict
from pbframe.errors import PbframeError, listing, unknown
from pbframe.fitting.columns import STATUS_CODE, frame_of, statuses
from pbframe.fitting.results import LN2
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.methods.unit_errors import UnitErrors
from pbframe.numerics import inference
from pbframe.numerics.across_genes.moderation import moderate
from pbframe.numerics.across_genes.trend import Smoother
from pbframe.numerics.arrays import Floats, for_genes
from pbframe.numerics.combining import SumVariance
from pbframe.numerics.layout import Combinations
from pbframe.questions.effects_by_stratum import implied_errors

NULLS = ("no_change", "other_genes")
FEWEST_MEMBERS, LEADING_GENES = 3, 10
LEAST_MATCHED = 0.1  # of the sets' genes or of the fit's, whichever are fewer
GENES_FOR_CENTRING, CHANGED_T, EFFECT_DF = 2000, 5.0, 0.8
MOST_PRIOR_DF = 20.0  # sets overlap, so they tell less of each other than their number suggests


class GeneSets(NamedTuple):
    """A collection, matched to a fit's genes."""

    table: pl.DataFrame  # `gene_set`, and `n_listed`
    members: Any  # sparse, sets x all genes
    labels: pl.Series  # each gene's symbol, or else its name

    @classmethod
    def of(cls, pairs: pl.DataFrame, genes: pl.DataFrame, null: str) -> "GeneSets":
        """`genes` holds `gene` and any symbol."""
        from scipy import sparse

        if null not in NULLS:
            raise unknown("null", null, NULLS)
        unversioned = pl.first().cast(pl.String).str.replace(r"^(ENS\w+)\.\d+$", "$1").alias("member")
        listed = pairs[["member"]].select(unversioned).to_series()
        namings = [column.to_frame().select(unversioned).to_series() for column in genes]
        distinct = listed.drop_nulls().unique(maintain_order=True)
        names = max(namings, key=lambda naming: distinct.is_in(naming.implode()).sum())
        matched = int(distinct.is_in(names.implode()).sum())
        if matched < max(LEAST_MATCHED * min(len(distinct), len(names)), 1):
            by_case = distinct.str.to_uppercase().is_in(namings[-1].str.to_uppercase().implode()).sum() > 2 * matched
            remedy = "They differ in letter case: take the collection for your species." if by_case else (
                "Use a collection with the same kind of id, or give the genes a column of symbols."
            )  # fmt: skip
            raise PbframeError(
                f"Only {matched:,} of the sets' {len(distinct):,} genes are in the fit. The sets have "
                f"{listing(distinct.head(3))}, and the fit has {listing(namings[-1].drop_nulls().head(3))}. {remedy}"
            )
        table = pairs.group_by("gene_set").agg(n_listed=pl.col("member").count().cast(pl.Int64)).sort("gene_set")
        found = pairs.with_columns(listed).unique().join(table.with_row_index("set"), on="gene_set")
        found = found.join(names.to_frame().with_row_index("gene"), on="member")
        places = found["set"].to_numpy(), found["gene"].to_numpy()
        members = sparse.csr_array((np.ones(found.height), places), (table.height, genes.height))
        return cls(table, members, genes[:, -1].cast(pl.String).fill_null(genes["gene"]))


def set_rows(sets: GeneSets, null: str, fit: StratumFit, verdict: Verdict, rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each set. `rows` are the contrast's in `fit.results`."""
    known = rows["p_value"].is_not_null().to_numpy()
    members = sets.members[:, np.flatnonzero(known)]
    sizes = np.diff(members.indptr).astype(np.int64)
    tested = (sizes >= FEWEST_MEMBERS) & (sizes <= known.sum() - (null == "other_genes") * FEWEST_MEMBERS)
    numbers, means = np.full((4, len(sizes)), np.nan), np.full(len(sizes), np.nan)
    leading = pl.Series([None] * len(sizes), dtype=pl.List(pl.String))
    if verdict.weights is not None and tested.any():
        members, rows = members[np.flatnonzero(tested)], rows.filter(known)
        parts = [
            _SetTest.of(members, null, fit, known, verdict.weights.row(row), _estimates(verdict, rows))
            for row in range(verdict.weights.size)
        ]
        p_values = np.array([part.p_value for part in parts])
        numbers[3, tested] = np.minimum(len(parts) * p_values.min(axis=0), 1)  # Bonferroni's, in a joint test
        if not verdict.hypothesis.joint:
            numbers[:3, tested] = parts[0].estimate / LN2, parts[0].statistic, parts[0].df
        strength = np.abs(rows["statistic"].to_numpy()) if verdict.hypothesis.joint else parts[0].by_gene
        found = _leading(
            members, strength, np.nan_to_num(np.sign(numbers[0, tested]), nan=1), sets.labels.filter(known)
        )
        if not verdict.hypothesis.joint and not verdict.rivals:
            means[tested] = _mean_changes(members, rows["log2_fc"].to_numpy(), null)
        leading = found.extend_constant(None, 1).gather(np.where(tested, np.cumsum(tested) - 1, len(found)))
    status = np.where(tested, STATUS_CODE["ok"], STATUS_CODE["low_count" if verdict.ok else verdict.status])
    columns = {"log2_fc": numbers[0] if verdict.rivals else means}
    columns |= dict(zip(("weighted_log2_fc", "statistic", "df_den", "p_value"), numbers, strict=True))
    adjusted = inference.benjamini_hochberg(numbers[3], np.ones(len(sizes)))
    table = frame_of(
        {"n_genes": sizes, **columns, "p_adj": adjusted, "leading_genes": leading, "status": statuses(status)}
    )
    direction = pl.when(pl.col("statistic") > 0).then(pl.lit("up")).when(pl.col("statistic") <= 0).then(pl.lit("down"))
    return sets.table.hstack(table.insert_column(1, direction.alias("direction")))


def _mean_changes(members: Any, log2_fc: Floats, null: str) -> Floats:
    """Plain means, which a reader can find again in the results. The test's own weights discount large changes."""
    sums, sizes = members @ log2_fc, np.diff(members.indptr)
    return sums / sizes - ((log2_fc.sum() - sums) / (len(log2_fc) - sizes) if null == "other_genes" else 0)


def _estimates(verdict: Verdict, rows: pl.DataFrame) -> Floats | None:
    """Each shrunk by as much as its own test doubts it. None where the results hold no estimate of these weights."""
    if verdict.hypothesis.joint or verdict.rivals:
        return None
    return LN2 * rows["log2_fc"].to_numpy() * rows["std_error"].to_numpy() / implied_errors(rows)


class _SetTest(NamedTuple):
    """Of the precision-weighted mean effect of each set."""

    estimate: Floats
    statistic: Floats
    df: Floats
    p_value: Floats
    by_gene: Floats  # each gene's own t

    @classmethod
    def of(
        cls,
        members: Any,
        null: str,
        fit: StratumFit,
        known: np.ndarray,
        weights: Combinations,
        estimates: Floats | None,
    ) -> "_SetTest":
        assert fit.method is not None
        genes = np.flatnonzero(known[fit.tested])
        errors = for_genes(fit.method.unit_errors(weights, None, tamed=True), genes)
        effects = fit.method.estimates(weights, None).value[0, genes] if estimates is None else estimates
        values = np.vstack([effects, errors.by_unit]).T  # genes x the estimate, then each unit's part in its error
        precision = 1 / (_blind_variance(effects, errors) + errors.crossed)
        if fit.settings.offset is None and len(genes) >= GENES_FOR_CENTRING:
            values = _centred_by_abundance(values, precision, errors)
        columns = precision[:, None] * np.column_stack([np.ones(len(genes)), np.sqrt(errors.crossed), values])
        sums = members @ columns
        means, information = sums[:, 1:] / sums[:, :1], sums[:, 0]
        if null == "other_genes":
            others = columns.sum(axis=0) - sums
            means -= others[:, 1:] / others[:, :1]
        crossed, estimate, own = np.square(means[:, 0]), means[:, 1], np.square(means[:, 2:]).sum(axis=1)
        # The prior, on the variance over that of independent genes, is blind to the labels too.
        df = np.full(len(own), max(np.quantile(errors.df, 0.9), 0.01))
        blind = information * (df * own + np.square(estimate)) / (df + 1)
        prior = moderate(blind, df + 1, Smoother(np.log(information)), tiered=False)
        prior_df = np.minimum(prior.prior_df, MOST_PRIOR_DF)
        variance = (df * own + prior_df * prior.trend / information) / (df + prior_df)
        statistic, df = estimate / np.sqrt(variance + crossed + 1e-300), df + prior_df
        return cls(
            estimate, statistic, df, 2 * inference.upper_tail(np.abs(statistic), df), effects * np.sqrt(precision)
        )


def _blind_variance(effects: Floats, errors: UnitErrors) -> Floats:
    """Each gene's, with its effect counted as a further residual.

    Weights from the residuals alone would favour the genes in which the donors happen to line up with the labels.
    """
    df = errors.df + EFFECT_DF
    own = (errors.df * np.square(errors.by_unit, dtype=float).sum(axis=0) + EFFECT_DF * np.square(effects)) / df
    return SumVariance(own, df, errors.expected, errors.counting).moderated(np.inf)[0]


def _centred_by_abundance(values: Floats, precision: Floats, errors: UnitErrors) -> Floats:
    """Samples differ in how they treat rare and common genes. One offset leaves that in, and a large set adds it up."""
    smooth, squares = Smoother(np.log(errors.counting)), np.square(values[:, 0])
    variance = (np.square(values[:, 1:]).sum(axis=1) + errors.expected * np.median(1 / precision / errors.expected)) / 2
    unchanged = np.square(np.maximum(1 - squares / (CHANGED_T**2 * variance), 0))
    return values - np.array([smooth(column, precision * unchanged + 1e-12) for column in values.T]).T


def _leading(members: Any, strength: Floats, signs: Floats, labels: pl.Series) -> pl.Series:
    """For each set, the genes that go furthest in its direction."""
    sets = np.repeat(np.arange(len(signs)), np.diff(members.indptr))
    pairs = pl.DataFrame(
        {"set": sets, "gene": labels.gather(members.indices), "strength": signs[sets] * strength[members.indices]}
    )
    strongest = pl.col("gene").filter(pl.col("strength") > 0).head(LEADING_GENES)
    return pairs.sort("set", -pl.col("strength"), "gene").group_by("set", maintain_order=True).agg(strongest)["gene"]
