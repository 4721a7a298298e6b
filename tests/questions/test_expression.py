from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from simulate import TREATED, as_bulk, sample_table, simulated_bulk
from small_study import GENES, OBS, X, study
from typed_study import SPEC, planted, typed_bulk

import pbframe as pb

REFERENCE = Path(__file__).parents[1] / "reference"


def matrix(fit, adjust=False, column="log2_cpm"):
    return (
        fit.expression(adjust)
        .collect()
        .sort("row", maintain_order=True)[column]
        .to_numpy()
        .reshape(fit.samples.height, -1)
    )


def test_it_agrees_with_cpm_and_remove_batch_effect():
    counts = pl.read_csv(REFERENCE / "fixed_counts.tsv", separator="\t")[:, 1:].to_numpy().T
    samples = sample_table(12, batch=np.repeat(list("abc"), [3, 4, 5]), age=np.arange(1, 13) ** 2 / 10)
    spec = pb.DesignSpec("~ batch + age + condition", contrast=TREATED, normalize="library_size")
    fit, expected = (
        spec.fit(as_bulk(counts, samples)),
        pl.read_csv(REFERENCE / "expression_expected.tsv", separator="\t"),
    )
    for adjust, column in ((False, "log2_cpm"), (True, "adjusted"), (["age", "batch"], "adjusted")):
        np.testing.assert_allclose(matrix(fit, adjust)[:, :20].ravel(), expected[column], atol=1e-7)


@pytest.mark.parametrize("formula", ["~ donor + arm * condition", "~ arm * condition + (1 | donor)"])
def test_removing_donors_keeps_the_groups_that_they_are_nested_in(formula):
    samples = sample_table(24, donor=[f"d{i // 2:02}" for i in range(24)], arm=["x"] * 12 + ["y"] * 12)
    logs = np.repeat(np.random.default_rng(0).normal(0, 0.8, (12, 100)), 2, axis=0)
    fit = pb.DesignSpec(formula, contrast=pb.versus("condition", "treated", "control", arm="x")).fit(
        simulated_bulk(samples, 100, 0, logs)
    )
    before, after = (matrix(fit, adjust).reshape(2, 6, 2, -1) for adjust in (False, True))
    np.testing.assert_allclose(after.mean(axis=1), before.mean(axis=1), atol=1e-9)
    assert after.var(axis=1).mean() < 0.2 * before.var(axis=1).mean()


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize("scale", [1, 30_000])
def test_the_fraction_of_cells(layout, scale, tmp_path):
    data = study(layout(scale * X), obs=OBS.assign(condition=np.repeat(["control", "treated"], 120)))
    bulk = pb.scan_cells(data).pseudobulk("donor", by="cell_type", detected=True)
    assert bulk.sums().counts.sum() == scale * X.sum()
    fit = pb.load(SPEC.fit(bulk.regroup("donor")).write(tmp_path))
    np.testing.assert_allclose(matrix(fit, column="fraction_detected"), (X > 0).reshape(6, 40, -1).mean(axis=1))


def test_a_filter_on_the_lazy_table():
    expression = SPEC.fit(typed_bulk(genes=30)).expression()
    wanted = (pl.col("gene") == "g00003") & (pl.col("cell_type") == "B")
    assert expression.filter(wanted).collect().equals(expression.collect().filter(wanted))
    assert expression.head(5).collect().equals(expression.collect().head(5))


def test_symbols_stand_for_genes():
    var = pd.DataFrame({"feature_name": pd.Categorical(GENES)}, index=[f"ENSG{number:011}" for number in range(60)])
    data = study(var=var, obs=OBS.assign(condition=np.repeat(["control", "treated"], 120)))
    fit = SPEC.fit(pb.scan_cells(data).pseudobulk("donor", by="cell_type"))
    assert fit.results.columns[2:4] == fit.across.specific.columns[2:4] == ["gene", "feature_name"]
    assert fit.results["feature_name"].to_list() == GENES * 2
    assert fit.counts("G007").equals(fit.counts("ENSG00000000007"))
    assert set(fit.predict({"condition": ["treated"]}, "G007")["gene"]) == {"ENSG00000000007"}
    assert set(fit.gene_sets({"set": GENES[:20]})["leading_genes"].explode()) <= set(GENES)
    by_symbol = study(obs=data.obs)
    fit.annotate(by_symbol)
    assert set(by_symbol.uns["rank_genes_groups"]["names"]["B"]) == set(GENES)


def test_predict_averages_over_the_donors():
    donors = [f"d{i // 2}" for i in range(12)]
    fit = pb.DesignSpec("~ donor + condition", contrast=TREATED).fit(simulated_bulk(sample_table(12, donor=donors), 30))
    each = fit.predict(pl.DataFrame({"donor": donors[::2], "condition": "treated"}))["expected_count"].log().to_numpy()
    np.testing.assert_allclose(
        fit.predict({"condition": ["treated"]})["expected_count"].log(), each.reshape(6, -1).mean(axis=0)
    )


def test_to_anndata_can_be_saved(tmp_path):
    fit = SPEC.fit(typed_bulk(genes=30))
    fit.to_anndata().write_h5ad(tmp_path / "fit.h5ad")
    data = anndata.read_h5ad(tmp_path / "fit.h5ad")
    np.testing.assert_allclose(data.layers["log2_cpm"], matrix(fit), rtol=1e-6)
    np.testing.assert_allclose(data.uns["results"]["p_value"], fit.results["p_value"])
    assert (data.X.sum(axis=1) == data.obs["library_size"]).all()


def test_annotate_ranks_each_group():
    fit = SPEC.fit(typed_bulk(planted([2, 0, 0, 0], genes=60, each=1), genes=60))
    data = anndata.AnnData(np.zeros((1, 59)), var=pd.DataFrame(index=fit.results["gene"][:59].to_list()))
    fit.annotate(data)
    ranked = data.uns["rank_genes_groups"]
    assert (ranked["params"]["groupby"], ranked["names"].dtype.names, len(ranked["names"])) == (
        "cell_type",
        tuple("ABCD"),
        59,
    )
    assert (ranked["names"]["A"][0], ranked["pvals_adj"]["A"][0]) == fit.results["gene", "p_adj"].row(0)


def test_notices_without_strata_have_no_metadata():
    assert SPEC.fit(simulated_bulk(sample_table(4), 30)).notices.columns == ["contrast", "kind", "message"]
