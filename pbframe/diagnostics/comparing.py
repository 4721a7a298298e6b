"""The results of two fits side by side."""

from collections.abc import Sequence

import polars as pl

from pbframe.design.settings import FDR
from pbframe.errors import PbframeError, listing

COMPARED = ("log2_fc", "std_error", "p_value", "p_adj", "status")
Change = pl.Enum(["both", "neither", "lost", "gained", "reversed"])


def compare(results: pl.DataFrame, other: pl.DataFrame, stratum_keys: Sequence[str]) -> pl.DataFrame:
    labels = [one["contrast"].unique(maintain_order=True) for one in (results, other)]
    if not set(labels[0]) & set(labels[1]):
        raise PbframeError(
            f"The fits share no contrast: {' against '.join(map(listing, labels))}. Give them the same name."
        )
    keys = [*stratum_keys, "contrast", "gene"]
    ours, theirs = (one[[*keys, *COMPARED]] for one in (results, other))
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
