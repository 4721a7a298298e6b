import numpy as np
import polars as pl
import pytest
from typed_study import TYPES, called, typed_bulk, typed_samples

import pbframe as pb

MARKERS = pb.DesignSpec("~ donor + cell_type", contrast=pb.markers("cell_type"))
BASELINE = np.zeros((4, 600))
BASELINE[0, :30] = BASELINE[1:3, 30:60] = 2  # markers of A, and genes that B and C share


@pytest.fixture(scope="module")
def fit():
    return MARKERS.fit(typed_bulk(baseline=BASELINE).regroup(sample=["donor", "cell_type"]))


def test_a_gene_marks_at_most_one_level(fit):
    found = called(fit.results).reshape(4, -1)
    assert fit.summary["contrast"].to_list() == [f"cell_type: {kind} vs every other" for kind in TYPES]
    assert found[0, :30].all()
    assert found.sum() <= 33
    assert ((fit.results["p_value"] < 0.5).to_numpy().reshape(4, -1).sum(axis=0) <= 1).all()


def test_it_is_the_weakest_of_the_one_sided_comparisons(fit):
    pairs = fit.retest({kind: pb.versus("cell_type", "B", kind) for kind in "ACD"}, alternative="greater").results
    ours = fit.results.filter(contrast="cell_type: B vs every other")
    np.testing.assert_allclose(ours["p_value"], pairs["p_value"].to_numpy().reshape(3, -1).max(axis=0), rtol=1e-3)
    np.testing.assert_allclose(ours["log2_fc"], pairs["log2_fc"].to_numpy().reshape(3, -1).min(axis=0), atol=1e-6)


def test_a_level_of_one_donor_is_announced_and_spares_the_others():
    samples = typed_samples().filter((pl.col("cell_type") != "D") | (pl.col("donor") == "d00"))
    fit = MARKERS.fit(typed_bulk(baseline=BASELINE, samples=samples).regroup(sample=["donor", "cell_type"]))
    assert fit.summary["status"].to_list() == ["ok", "ok", "ok", "too_few_samples"]
    assert "partial_test" in fit.notices["kind"]


def test_markers_survive_a_spec_file(fit):
    assert pb.DesignSpec.from_toml(fit.spec.to_toml()) == fit.spec


def test_regroup_adds_counts_and_cells():
    bulk = typed_bulk(genes=5)
    whole = bulk.regroup(sample="donor")
    assert (whole.stratum_keys, whole.samples["n_cells"].to_list()) == ((), [200] * 12)
    assert np.array_equal(whole.sums().counts, bulk.sums().counts.reshape(12, 4, 5).sum(axis=1))
    again = bulk.regroup(sample=["cell_type", "donor"]).regroup(by="cell_type")
    assert np.array_equal(again.sums().counts, bulk.sums().counts)


def test_textbook_markers(shared):
    cells = pb.scan_cells(shared / "cells/kang_muscat.h5ad")
    found = MARKERS.fit(cells.pseudobulk(["donor", "cell_type"])).results.filter(pl.col("p_adj") < 0.05)
    marks = {gene: label for label, gene in found["contrast", "gene"].rows()}
    textbook = {
        "CD79A": "B cells",
        "MS4A1": "B cells",
        "S100A9": "CD14+",
        "S100A8": "CD14+",
        "CCL2": "CD14+",
        "FCGR3A": "FCGR3A+",
        "CCL5": "CD8",
        "NKG7": "CD8",
    }
    present = {gene: kind for gene, kind in textbook.items() if gene in cells.genes["gene"]}
    assert len(present) > 2
    assert {gene: kind for gene, kind in present.items() if kind not in marks.get(gene, "")} == {}
    shuffled = cells.with_columns(pl.col("cell_type").shuffle(0)).pseudobulk(["donor", "cell_type"])
    assert not called(MARKERS.fit(shuffled).results).any()
