import numpy as np
import polars as pl
import pytest
from simulate import TREATED, as_bulk, sample_table, simulated_bulk
from typed_study import SPEC, called

import pbframe as pb

NAMES = [f"g{i:05}" for i in range(2400)]
SETS = {f"set {number:02}": NAMES[40 * number : 40 * number + 40] for number in range(60)}


def study(seed=0, change=0.0, **columns):
    """The genes of a set move together from donor to donor. Those of the first fall with treatment."""
    logs = np.repeat(np.random.default_rng(seed).normal(0, 0.15, (16, 60)), 40, axis=1)
    logs[1::2, :40] += change
    return simulated_bulk(sample_table(16, **columns), 2400, seed, logs)


@pytest.fixture(scope="module")
def fit():
    return SPEC.fit(study(change=-0.6, donor=[f"d{i}" for i in range(16)], site=list("aabbccdd") * 2))


@pytest.mark.parametrize("null", ["no_change", "other_genes"])
def test_correlated_genes_are_not_independent_evidence(null):
    p_values = pl.concat(SPEC.fit(study(seed)).gene_sets(SETS, null=null)["p_value"] for seed in range(5))
    assert 0.015 < (p_values < 0.05).mean() < 0.085


def test_a_changed_set_is_found(fit):
    first = fit.gene_sets({**SETS, "too few": ["g00001", "unknown"]}).rows(named=True)
    assert (first[0]["direction"], first[0]["n_genes"], len(first[0]["leading_genes"])) == ("down", 40, 10)
    assert first[0]["log2_fc"] == pytest.approx(-0.6 / np.log(2), abs=0.25)
    assert [row["gene_set"] for row in first if row["p_adj"] and row["p_adj"] < 0.05] == ["set 00"]
    assert [first[-1][name] for name in ("n_listed", "n_genes", "p_value", "status")] == [2, 1, None, "low_count"]


def test_the_two_nulls_differ_where_every_gene_changes():
    samples = sample_table(12, zero=np.zeros(12))
    counts = np.random.default_rng(0).poisson(np.outer(np.tile([100, 200], 6), np.ones(400)))
    fit = pb.DesignSpec("~ condition", contrast=TREATED, offset="zero").fit(as_bulk(counts, samples))
    sets = dict(list(SETS.items())[:10])
    assert (called(fit.gene_sets(sets)).sum(), called(fit.gene_sets(sets, null="other_genes")).sum()) == (10, 0)


def test_a_file_a_dict_and_a_table_agree(fit, tmp_path):
    (tmp_path / "sets.gmt").write_text(
        "".join("\t".join([name, "", *genes]) + "\r\n\n" for name, genes in SETS.items())
    )
    long = pl.DataFrame({"source": list(SETS), "target": list(SETS.values()), "weight": 1}).explode("target")
    assert fit.gene_sets(tmp_path / "sets.gmt").equals(fit.gene_sets(SETS))
    assert fit.gene_sets(long).equals(fit.gene_sets(SETS))


@pytest.mark.parametrize(
    ("formula", "contrast"),
    [
        ("~ site + condition", pb.term("condition")),
        ("~ condition + (1 | site)", TREATED),
        ("~ donor + condition", TREATED),
        ("~ donor + condition", pb.markers("condition")),
    ],
)
def test_every_design(formula, contrast):
    donors = [f"d{i // 4 if 'donor' in formula else i}" for i in range(16)]
    logs = np.zeros((16, 400))
    logs[1::2, :40] = 0.7
    bulk = simulated_bulk(sample_table(16, donor=donors, site=list("aabbccdd") * 2), 400, 0, logs)
    found = pb.DesignSpec(formula, contrast=contrast).fit(bulk).gene_sets(dict(list(SETS.items())[:10]))
    assert found.sort("p_value")["gene_set"][0] == "set 00"
    assert called(found).any()


@pytest.mark.parametrize(
    ("genes", "message"), [(["7157", "672"], "same kind of id"), (["G00001", "G00002"], "letter case")]
)
def test_the_wrong_kind_of_id_is_refused(fit, genes, message):
    with pytest.raises(pb.PbframeError, match=message):
        fit.gene_sets({"set": genes})


def test_kang_responds_to_interferon(shared):
    bulk = (
        pb.scan_cells(shared / "cells/kang_bcells.h5ad").filter(multiplets="singlet").pseudobulk(["donor", "condition"])
    )
    fit = pb.DesignSpec("~ donor + condition", contrast=pb.versus("condition", "stim", "ctrl")).fit(bulk)
    top = fit.gene_sets(shared / "gene_sets/hallmark_v7.1.gmt").sort("p_value")["gene_set"][:2]
    assert sorted(top) == [f"HALLMARK_INTERFERON_{kind}_RESPONSE" for kind in ("ALPHA", "GAMMA")]


def test_a_sets_fold_change_is_the_mean_of_its_genes(fit):
    changes = fit.results["log2_fc"]
    assert fit.gene_sets(SETS)["log2_fc"][0] == pytest.approx(changes[:40].mean())
    assert fit.gene_sets(SETS, null="other_genes")["log2_fc"][0] == pytest.approx(
        changes[:40].mean() - changes[40:].mean()
    )


def test_the_direction_is_that_of_the_mean_that_is_tested():
    fit = SPEC.fit(simulated_bulk(sample_table(12), 600))
    table = fit.gene_sets({f"set{start}": fit.results["gene"][start::40] for start in range(40)})
    assert ((table["weighted_log2_fc"] > 0) == (table["direction"] == "up")).all()
    assert table["log2_fc"][0] == pytest.approx(fit.results["log2_fc"][::40].mean())
