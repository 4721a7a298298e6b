"""Sample-level counts in a long table, which may carry metadata on its samples and genes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pbframe.errors import PbframeError, counted, listing
from pbframe.io.counts import require_room
from pbframe.io.gene_names import gene_table
from pbframe.io.keys import carry, group, labels
from pbframe.io.tables.count_columns import stack_counts
from pbframe.io.tables.grid import Table
from pbframe.io.tables.opening import as_metadata
from pbframe.io.tables.wide import CountMatrix


def pivot_counts(
    table: Table, gene: int, count: int, keys: Sequence[str], fractional: bool
) -> tuple[CountMatrix, dict[str, list[str]]]:
    """The counts by unit and gene, and the columns that describe neither. `keys` are known to tell units apart."""
    names = table.text(gene).alias("gene")
    unnamed = (names.fill_null("") == "").arg_true()
    if len(unnamed):
        raise PbframeError(f"Row {unnamed[0] + 1:,} of {table.label} has no gene. Name its gene, or remove the row.")
    values = stack_counts(table.pick([count]), fractional, lambda _, row: f"gene {names[row]!r} in row {row + 1}")[0]
    metadata = as_metadata(table.pick([at for at in range(len(table.names)) if at not in (gene, count)]), keys)
    genes, gene_codes = group(names.to_frame())
    units, codes = group(metadata[list(keys)])
    constant, varying = carry(metadata.drop(keys), codes, units)
    annotation, _ = carry([metadata[name] for name in varying], gene_codes, genes)
    if _repeats(codes, gene_codes, units.height, genes.height):
        # Several libraries share the keys. What else describes them tells them apart.
        finer = [name for name in varying if _describes_libraries(metadata[name], gene_codes)]
        units, codes = group(metadata[[*keys, *finer]])
        if _repeats(codes, gene_codes, units.height, genes.height):
            raise _repeated_row(
                metadata[list(keys)].hstack([names]), codes.astype(np.int64) * genes.height + gene_codes
            )
        constant, varying = carry(metadata.drop(units.columns), codes, units)
    counts = np.zeros((units.height, genes.height), values.dtype)
    counts[codes, gene_codes] = values
    absent = counts.size - len(values)
    notice = (
        f"{table.label} spells out zeros, yet lacks {counted(absent, 'row')} of sample and gene, taken as zeros too."
    )
    notices = (notice,) if absent and not values.all() else ()
    return CountMatrix(
        units.hstack(constant), gene_table(genes["gene"], pl.DataFrame(annotation)), counts, notices
    ), varying


def _describes_libraries(column: pl.Series, gene_codes: np.ndarray) -> bool:
    """Not a measurement, a row number, or an id that tells apart the few genes which share a name."""
    if column.dtype.is_float():
        return False
    pairs = pl.DataFrame({"value": column, "gene": gene_codes}).unique()
    values_per_gene = np.bincount(pairs["gene"].to_numpy())
    return bool(np.median(values_per_gene) > 1) and (len(values_per_gene) == 1 or pairs["value"].is_duplicated().any())


def _repeats(codes: np.ndarray, gene_codes: np.ndarray, units: int, genes: int) -> bool:
    require_room(units, genes)
    seen = np.zeros((units, genes), bool)
    seen[codes, gene_codes] = True
    return int(np.count_nonzero(seen)) < len(codes)


def _repeated_row(keys: pl.DataFrame, pairs: np.ndarray) -> PbframeError:
    repeated = keys.filter(pl.Series(pairs).is_duplicated()).unique(maintain_order=True).head(3)
    return PbframeError(
        f"The counts have more than one row for {listing(keys.columns)} = {listing(labels(repeated))}. Give genes "
        "unique names, add the column that tells the rows apart to sample or by, or sum the rows first."
    )
