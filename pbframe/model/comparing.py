"""Two fits side by side."""

from typing import TYPE_CHECKING

import polars as pl

from pbframe.errors import PbframeError, listing
from pbframe.model.columns import FDR

if TYPE_CHECKING:
    from pbframe.model.fit import Fit

COMPARED = ("log2_fc", "std_error", "p_value", "p_adj", "status")
Change = pl.Enum(["both", "neither", "lost", "gained", "reversed"])


def compare(fit: "Fit", other: "Fit") -> pl.DataFrame:
    if not isinstance(other, type(fit)):
        raise PbframeError("compare takes another Fit, as in adjusted.compare(unadjusted).")
    if fit.stratum_keys != other.stratum_keys:
        strata = " and ".join(listing(one.stratum_keys) or "nothing" for one in (fit, other))
        raise PbframeError(f"The fits are stratified by {strata}. Compare fits with the same `by`.")
    labels = [one.summary["contrast"].unique(maintain_order=True) for one in (fit, other)]
    if not set(labels[0]) & set(labels[1]):
        raise PbframeError(
            f"The fits share no contrast: {' against '.join(map(listing, labels))}. Give them the same name."
        )
    keys = [*fit.stratum_keys, "contrast", "gene"]
    ours, theirs = (one.results[[*keys, *COMPARED]] for one in (fit, other))
    return with_changes(
        ours.join(theirs, on=keys, how="full", coalesce=True, suffix="_other", maintain_order="left_right")
    )


def with_changes(both: pl.DataFrame) -> pl.DataFrame:
    """`lost` is a discovery of the first fit alone, and `gained` one of the other alone."""
    first, second = ((pl.col(name) < FDR).fill_null(False) for name in ("p_adj", "p_adj_other"))
    change = (
        pl.when(first & second & (pl.col("log2_fc") * pl.col("log2_fc_other") < 0)).then(pl.lit("reversed"))
        .when(first & second).then(pl.lit("both"))
        .when(first).then(pl.lit("lost"))
        .when(second).then(pl.lit("gained"))
        .otherwise(pl.lit("neither"))
    )  # fmt: skip
    return both.with_columns(log2_fc_shift=pl.col("log2_fc_other") - pl.col("log2_fc"), change=change.cast(Change))
