from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from polars.testing import assert_frame_equal
from scipy import sparse

import pbframe as pb
from pbframe.cli import main
from pbframe.data import cell_entries

ROOT = Path(__file__).parents[2]
CONTRASTS = {"group": pb.versus("group", "b", "a", state=0), "slopes": pb.coef("group[T.b]:state")}
SPEC = pb.DesignSpec("~ group * state + (1 | donor)", contrast=CONTRASTS)


def study(genes=300, donors=12, slope_deviation=0.0, planted=0, seed=0):
    """The first `planted` genes have a steeper slope in group b."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(donors), rng.integers(20, 120, donors))
    state, in_b = rng.normal(size=len(donor)), donor % 2
    slopes = rng.normal(0, slope_deviation, (donors, genes))[donor] + 0.6 * np.outer(in_b, np.arange(genes) < planted)
    logs = rng.normal(0, 1, genes) + rng.normal(0, 0.3, (donors, genes))[donor] + slopes * state[:, None]
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(logs + rng.normal(0, 0.3, (len(donor), 1)))))
    columns = {"donor": [f"d{one}" for one in donor], "group": np.array(["a", "b"])[in_b], "state": state}
    obs = pd.DataFrame(columns | {"kind": rng.choice(["x", "y"], len(donor))}).rename(index=str)
    return AnnData(sparse.csr_matrix(counts), obs, pd.DataFrame(index=[f"g{gene}" for gene in range(genes)]))


@pytest.fixture(scope="module")
def cells():
    return study(planted=15)


@pytest.fixture(scope="module")
def fit(cells):
    return SPEC.fit(pb.scan_cells(cells).per_cell("donor"))


def test_coefficients_agree_with_glmmtmb():
    table, expected = (pl.read_csv(ROOT / "tests" / "reference" / name) for name in ("cells.csv", "cells_glmmtmb.csv"))
    counts = table.select("^g\\d+$")
    obs = table.drop(counts.columns).to_pandas().rename(index=str)
    data = pb.scan_cells(AnnData(counts.to_numpy(), obs, pd.DataFrame(index=counts.columns))).per_cell("donor")
    found = replace(SPEC, offset="log_size").fit(data)
    assert ((found.coefficients["estimate"] - expected["estimate"]) / expected["std_error"]).abs().max() < 0.1
    np.testing.assert_allclose(found.genes["dispersion"], expected["dispersion"].gather_every(4), rtol=0.05)


def test_planted_slopes_are_found(fit):
    slopes = fit.results.filter(contrast="slopes")
    called = (slopes["p_adj"] < 0.05).to_numpy()
    assert called[:15].sum() >= 13 and called[15:].sum() <= 2
    assert slopes["log2_fc"][:15].mean() == pytest.approx(0.55 / np.log(2), abs=0.1)


@pytest.mark.parametrize("slope_deviation", [0, 0.3])
def test_donors_own_slopes_are_no_interaction(slope_deviation):
    data = pb.scan_cells(study(1500, slope_deviation=slope_deviation)).per_cell("donor")
    contrasts = CONTRASTS | {"joint": [CONTRASTS["group"], CONTRASTS["slopes"]]}
    results = replace(SPEC, contrast=contrasts).fit(data).results
    rates = dict(results.group_by("contrast").agg((pl.col("p_value") < 0.05).mean()).rows())
    assert 0.03 < rates["group"] < 0.07 and 0.03 < rates["slopes"] < 0.07 and 0.02 < rates["joint"] < 0.07


def test_storage_blocks_and_executor_change_nothing(cells, fit, tmp_path, monkeypatch):
    monkeypatch.setattr(cell_entries, "MOST_ENTRIES", 30_000)
    shuffled = cells[np.random.default_rng(0).permutation(cells.n_obs)].copy()
    for name, matrix in (("csc", shuffled.X.tocsc()), ("dense", shuffled.X.toarray())):
        AnnData(matrix, shuffled.obs, shuffled.var).write_h5ad(tmp_path / f"{name}.h5ad")
        assert_frame_equal(SPEC.fit(pb.scan_cells(tmp_path / f"{name}.h5ad").per_cell("donor")).results, fit.results)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = SPEC.fit(pb.scan_cells(tmp_path / "csc.h5ad").per_cell("donor"), executor=pool)
    assert_frame_equal(found.results, fit.results)


def test_a_stratum_is_fitted_as_if_alone_and_fewer_genes_keep_their_estimates(cells, fit):
    scanned = pb.scan_cells(cells)
    both = SPEC.fit(scanned.per_cell("donor", by="kind"))
    alone = SPEC.fit(scanned.filter(kind="y").per_cell("donor"))
    assert_frame_equal(both.results.filter(kind="y").drop("kind", "p_adj_global"), alone.results.drop("p_adj_global"))
    assert (both.across.average.filter(contrast="slopes")["p_adj"][:15] < 0.05).sum() >= 12
    few = SPEC.fit(scanned.per_cell("donor").filter_genes(pl.col("gene").is_in(["g3", "g200"])))
    among_all = fit.coefficients.filter(pl.col("gene").is_in(["g3", "g200"]))
    np.testing.assert_allclose(few.coefficients["estimate"], among_all["estimate"])


def test_sparse_genes_small_donors_and_a_missing_state(cells):
    counts, obs = cells.X.toarray(), cells.obs.copy()
    counts[:, 20], counts[obs["group"] == "a", 21] = 0, 0
    obs.loc[obs["donor"] == "d3", "state"] = 0.5
    obs.loc[obs["donor"].isin(["d0", "d1"]), "kind"] = "x"
    kept = ((obs["donor"] != "d5") | ~obs["donor"].duplicated()).to_numpy()
    data = pb.scan_cells(AnnData(counts[kept], obs[kept], cells.var)).per_cell("donor", min_cells=1)
    results = SPEC.fit(data).results.filter(contrast="group")
    assert results["status"][20:22].to_list() == ["low_count", "zero_group"] and results["p_adj"][21] < 0.05
    assert results["p_value"].null_count() == 1
    paired = pb.DesignSpec("~ donor + kind + bs(state, df=4)", contrast=pb.versus("kind", "y", "x")).fit(data)
    assert paired.check.groups["n_units"][0] == 9 and paired.summary["n_discoveries"].item() <= 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "~ group * state"}, r"cells do not replicate. Add \(1 \| donor\)"),
        ({"formula": "~ group * state + (1 | donor) + (1 | kind)"}, "Write kind as a fixed factor"),
        ({"formula": "~ donor + group * state", "contrast": CONTRASTS["group"]}, "donor"),
        ({"formula": "~ group * stat + (1 | donor)"}, "Did you mean 'state'"),
        ({"test": "ql", "normalize": "tmm"}, "takes no test, normalize"),
    ],
)
def test_refusals(cells, changes, message):
    with pytest.raises(pb.PbframeError, match=message):
        replace(SPEC, **changes).check(pb.scan_cells(cells).per_cell("donor"))


def test_the_check_says_what_is_not_needed(cells):
    data = pb.scan_cells(cells).per_cell("donor")
    plain = pb.DesignSpec("~ group + (1 | donor)", contrast=pb.versus("group", "b", "a"))
    assert "the sums answer the same question faster" in str(plain.check(data).notices["message"].to_list())
    sloped = replace(SPEC, formula="~ group * state + (1 + state | donor)")
    assert "neither fitted nor needed" in sloped.check(data).notices["message"].item()
    assert SPEC.check(data).notices.is_empty()


def test_each_donors_trend_is_drawn_beside_the_curve(fit):
    rows = pl.DataFrame(fit.plot.gene("g0", contrast="slopes").data["values"], infer_schema_length=None)
    points, curve = rows.drop_nulls("count"), rows.drop_nulls("fitted").filter(series="b")
    assert points["unit"].n_unique() == 12 and points.height > 50
    observed = points.filter(series="b")
    expected = np.interp(observed["x"], curve["x"], curve["fitted"] / curve["size"]) * observed["size"]
    assert observed["count"].sum() == pytest.approx(expected.sum(), rel=0.25)
    assert fit.samples["pc1"].null_count() == 0
    for ask in (fit.influence, fit.calibrate, fit.power, fit.plot.residuals, lambda: fit.residuals):
        with pytest.raises(pb.PbframeError, match="does not apply to a cell-level fit"):
            ask()


def test_a_retest_needs_no_second_pass(fit):
    turned = fit.retest(pb.versus("group", "a", "b", state=0))
    np.testing.assert_allclose(turned.results["p_value"], fit.results.filter(contrast="group")["p_value"])
    assert fit.gene_sets({"planted": [f"g{gene}" for gene in range(15)]})["p_value"][1] < 1e-4


def test_a_spec_file_runs_and_its_folder_opens(tmp_path):
    spec = ROOT / "specs" / "per_cell.toml"
    assert main(["run", str(spec), "--out", str(tmp_path / "out"), "--format", "csv"]) == 0
    fitted, loaded = pb.run(tmp_path / "out" / "spec.resolved.toml"), pb.load(tmp_path / "out")
    assert_frame_equal(loaded.results, fitted.results)
    assert "count in each cell" in loaded.report(tmp_path / "again.html").read_text("utf-8")
    assert_frame_equal(pb.load(loaded.write(tmp_path / "copy")).genes, fitted.genes)
    with pytest.raises(pb.PbframeError, match="needs the cells"):
        loaded.retest(min_log2_fc=1)


def test_bins_keep_the_cells_depths_and_design(cells, tmp_path):
    totals, state = np.asarray(cells.X.sum(axis=1)).ravel(), cells.obs["state"]
    data = pb.scan_cells(cells).with_columns(depth=pl.Series(np.log(totals / 100))).per_cell("donor")
    ends = pb.cond(state=state.max()) - pb.cond(state=state.min())
    spec = pb.DesignSpec("~ bs(state, df=4) + (1 | donor)", contrast=ends, offset="depth")
    fit = spec.fit(data.filter_genes(pl.col("gene").is_in(["g1", "g2", "g3"])))
    assert fit.samples["library_size"].sum() == totals.sum()
    assert fit.samples["offset"].exp().sum() == pytest.approx(totals.sum() / 100)
    rows = pl.DataFrame(fit.plot.gene("g1").data["values"], infer_schema_length=None)
    drawn = rows.select(pl.col("count").sum() / pl.col("size").filter(pl.col("count") >= 0).sum()).item()
    assert (rows["fitted"] / rows["size"]).median() == pytest.approx(drawn, rel=0.25)
    loaded = pb.load(fit.write(tmp_path / "out"))
    assert_frame_equal(loaded.check.strata, fit.check.strata)
    assert loaded.report(tmp_path / "report.html").is_file() and "cell-level" in repr(loaded)


def test_a_stratum_answers_a_later_contrast_though_not_the_first(cells):
    data = pb.scan_cells(cells).filter((pl.col("kind") == "x") | (pl.col("group") == "a")).per_cell("donor", "kind")
    formula, slope = "~ group + state + (1 | donor)", pb.coef("state")
    first = pb.DesignSpec(formula, contrast=pb.versus("group", "b", "a")).fit(data)
    assert first.summary["status"].to_list() == ["ok", "not_estimable"]
    assert_frame_equal(first.retest(slope).results, pb.DesignSpec(formula, contrast=slope).fit(data).results)
