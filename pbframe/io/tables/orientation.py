"""Which way a wide table lies: the one rule, for cells and for samples alike."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from pbframe.io.tables.wide import GENE_HEADER


class NamedShares(NamedTuple):
    """The share of the header, and of the first column, that the metadata knows as names of cells or samples."""

    header: float
    first_column: float


def genes_are_rows(
    first_name: str, gene_column: str | None, keys: Collection[str], shares_named: Callable[[], NamedShares]
) -> bool | None:
    """True if a column is said or named to hold the genes, or else by where the metadata's names are. None if neither.

    `first_name` heads the first column, and `keys` are the columns that the user says name cells or samples.
    """
    if gene_column or (GENE_HEADER.fullmatch(first_name) and first_name not in keys):
        return True
    shares = shares_named()
    return None if shares.header == shares.first_column else shares.header > shares.first_column
