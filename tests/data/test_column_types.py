"""Column types in which polars would give a wrong answer without a word."""

import polars as pl
import pytest

import pbframe as pb

CELLS = pl.DataFrame({"cell": list("abcdefgh"), "donor": list("wwxxyyzz"), "doublet": [True] + [False] * 7})


def scanned(**columns):
    return pb.scan_cells(CELLS.select("cell", g=1), CELLS.with_columns(**columns))


def test_one_gene_named_like_a_cell_does_not_turn_the_table():
    assert scanned().genes["gene"].to_list() == ["g"]


def test_a_boolean_is_not_compared_with_text():
    with pytest.raises(pb.PbframeError, match="doublet is true or false"):
        scanned().filter(pl.col("doublet") != "True")


def test_narrow_integers_do_not_wrap():
    cells = scanned(age=pl.lit(100, pl.Int8), visit=pl.lit(1, pl.UInt32))
    found = cells.with_columns(square=pl.col("age") * pl.col("age"), before=pl.col("visit") - 3).metadata.collect()
    assert found["square", "before"].row(0) == (10_000, -2)


@pytest.mark.parametrize(("value", "times"), [(1, 70_000), (40_000, 3), (65_535, 2), (65_536, 2)])
def test_sums_pass_the_16_bit_tallies_exactly(value, times):
    long = pl.DataFrame({"cell": range(times), "donor": "a", "gene": "g", "count": value})
    assert pb.scan_cells(long).pseudobulk("donor", min_cells=1).sums().counts.item() == value * times
