import re
from dataclasses import replace
from html import unescape
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulate import TREATED, as_bulk, nb_counts, sample_table, simulated_bulk

import pbframe as pb

PLOTS = ("volcano", "ma", "p_values", "dispersion", "pca", "residuals", "balance", "overlap", "hits", "fold_changes")


def rows(chart):
    return pl.DataFrame(chart.data["values"], infer_schema_length=None)


def subtitle(chart):
    return " ".join(chart.title.subtitle)


def svg(chart):
    text = StringIO()
    chart.save(text, format="svg")
    return unescape(text.getvalue())


def symbols(drawing):
    """Where each point is, within its panel."""
    points = "".join(re.findall(r'class="mark-symbol role-mark.*?</g>', drawing))
    return [(float(x), float(y)) for x, y in re.findall(r"translate\(([\d.]+),([\d.]+)\)", points)]


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_is_valid_and_draws_awkward_labels_as_text(awkward, name):
    chart = getattr(awkward.plot, name)()
    assert "tooltip" in chart.to_json(validate=True)
    drawn = svg(chart)
    assert "</script><img" in drawn and "a.b[0]" in drawn
    assert "NaN" not in drawn and "undefined" not in drawn


def test_awkward_columns_can_be_chosen(awkward, hostile):
    assert 'age "y"' in svg(awkward.plot.pca(color='age "y"'))
    assert "arm[0].x" in svg(awkward.plot.gene([hostile, "constructor"], hostile, hostile, x="arm[0].x"))


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_charts_save(paired, tmp_path, suffix, start):
    paired.plot.gene("g00001").save(tmp_path / f"gene.{suffix}")
    assert (tmp_path / f"gene.{suffix}").read_bytes().startswith(start)


def test_more_genes_than_altair_allows_are_all_drawn():
    fit = pb.DesignSpec("~ condition", contrast=TREATED).fit(simulated_bulk(sample_table(6), 5_300))
    chart, tested = fit.plot.volcano(), fit.summary["n_tested"].item()
    assert tested > 5_000
    assert [len(values) for values in chart.to_dict(validate=False)["datasets"].values()] == [tested]
    assert svg(chart).count("<path") > tested


def test_volcano_and_ma_draw_the_results(paired):
    tested = paired.results.drop_nulls("p_value").sort("gene")
    volcano, ma = rows(paired.plot.volcano()).sort("gene"), rows(paired.plot.ma(shrunk=True)).sort("gene")
    np.testing.assert_allclose(volcano[["x", "y"]], np.c_[tested["log2_fc"], -np.log10(tested["p_value"])])
    np.testing.assert_allclose(ma[["x", "y"]], tested[["mean_log2_cpm", "log2_fc_shrunk"]])
    assert [(volcano["call"] == call).sum() for call in ("up", "down")] == list(paired.summary["n_up", "n_down"].row(0))
    strict = rows(paired.plot.volcano(fdr=1e-9))
    assert strict["call"].is_in(["up", "down"]).sum() == (tested["p_adj"] < 1e-9).sum()


def test_genes_are_named_by_rank_or_by_choice(paired):
    def named(label):
        return set(rows(paired.plot.volcano(label=label)).filter(pl.col("label_place") > 0)["gene"])

    assert named(1) == {paired.results.drop_nulls("p_value").sort("p_value")["gene"][0]}
    assert named(["g00200", "g00201"]) == {"g00200", "g00201"}
    assert named(0) == set()


def test_p_values_of_zero_stay_on_the_chart():
    samples = sample_table(8)
    counts = nb_counts(8, 50)
    counts[:, 0] = [10, 1_000_000] * 4
    spec = pb.DesignSpec("~ condition", contrast=TREATED, test="lrt", dispersion="poisson")
    fit = spec.fit(as_bulk(counts, samples))
    assert fit.results["p_value"][0] == 0
    chart = fit.plot.volcano()
    assert rows(chart)["y"].is_finite().all()
    assert rows(chart).filter(gene="g00000")["y"].item() == rows(chart)["y"].max()
    assert "of 0." in subtitle(chart)


def test_a_joint_test_is_drawn_against_abundance(awkward):
    chart = awkward.plot.volcano("a.b[0]", "joint")
    assert "no fold change" in subtitle(chart) and "Mean log2 CPM" in svg(chart)
    with pytest.raises(pb.PbframeError, match="no fold change"):
        awkward.plot.fold_changes(contrast="joint")


def test_the_histogram_counts_every_tested_gene(paired):
    bars = rows(paired.plot.p_values())
    assert bars["genes"].sum() == paired.summary["n_tested"].item()
    assert bars["genes"][0] == (paired.results["p_value"] < 0.05).sum()


def test_dispersion_and_pca_draw_their_frames(stratified):
    genes = stratified.genes.filter(cell_type="T").drop_nulls("dispersion")
    np.testing.assert_allclose(
        rows(stratified.plot.dispersion("T"))["final"].drop_nulls(), genes["dispersion"].clip(1e-4)
    )
    samples, points = stratified.samples.filter(cell_type="T"), rows(stratified.plot.pca("T", components=(3, 1)))
    np.testing.assert_allclose(points[["x", "y"]], samples[["pc3", "pc1"]])
    assert points["colour"].to_list() == samples["condition"].to_list()


def test_a_scrambled_sample_leads_the_residuals_and_is_named_in_the_pca():
    counts = nb_counts(12, 300)
    counts[5] = np.random.default_rng(0).permutation(counts[5])
    fit = pb.DesignSpec("~ condition", contrast=TREATED).fit(as_bulk(counts, sample_table(12)))
    assert rows(fit.plot.residuals()).select("sample", "kind").row(0) == ("s0005", "outlier")
    assert "s0005" in svg(fit.plot.pca())


def test_residuals_of_a_true_model_follow_the_normal_line(paired):
    middle = rows(paired.plot.residuals(kind="qq")).filter(pl.col("normal").abs() < 2)
    np.testing.assert_allclose(middle["residual"], middle["normal"], atol=0.25)
    assert "Fitted count" in svg(paired.plot.residuals(kind="fitted"))


def test_balance_and_overlap_agree_with_the_metadata(stratified):
    samples = stratified.samples.filter(cell_type="B")
    cells = rows(stratified.plot.balance("B"))
    assert cells.filter(level="sex = F", group="treated")["samples"].item() == 3
    assert cells.filter(level="All samples")["samples"].to_list() == [6, 6]
    points = rows(stratified.plot.overlap("B")).sort("sample")
    assert points.select("group", "value").rows() == samples.select("condition", "age").rows()


def test_a_gene_is_drawn_by_sample_with_pairs_joined(paired, stratified):
    chart = paired.plot.gene("g00001")
    points = rows(chart).sort("sample")
    observed = paired.residuals.filter(gene="g00001").collect()["observed"]
    cpm = 1e6 * observed / paired.samples["offset"].exp()
    np.testing.assert_allclose(1e6 * points["count"] / points["size"], cpm)
    heights = [y for _, y in symbols(svg(chart))]
    assert np.corrcoef(heights, np.log2(1e6 * rows(chart)["count"] / rows(chart)["size"] + 1))[0, 1] < -0.99999
    assert points["x"].to_list() == paired.samples["condition"].to_list()
    assert svg(chart).count('class="mark-line role-mark') == 6
    assert "mark-line" not in svg(stratified.plot.gene("g00001", "B"))


def test_a_slope_is_drawn_along_its_variable(stratified):
    fit = pb.DesignSpec("~ age", contrast=pb.coef("age")).fit(stratified._bulk)
    drawn = rows(fit.plot.gene("g00001", "T"))
    assert drawn.drop_nulls("count")["x"].to_list() == sorted(fit.samples.filter(cell_type="T")["age"])
    curve = drawn.drop_nulls("fitted")
    slope = fit.results.filter(cell_type="T", gene="g00001")["log2_fc"].item()
    assert np.polyfit(curve["x"], np.log2(curve["fitted"]), 1)[0] == pytest.approx(slope, rel=0.02)
    adjusted = rows(stratified.plot.gene("g00001", "B", x="age")).drop_nulls("fitted")
    assert set(adjusted["series"]) == {"control", "treated"}


def test_in_every_panel_points_stand_over_their_own_group(stratified):
    chart = stratified.plot.gene("g00001", ["B", "T"])
    drawing = svg(chart)
    ticks = re.findall(r'translate\(([\d.]+),\d+\)"[^>]*>(control|treated)<', drawing)
    places = {group: float(x) for x, group in ticks}
    across = [x for x, _ in symbols(drawing)]
    assert len(ticks) == 4 and len(across) == 24
    assert max(abs(x - places[group]) for x, group in zip(across, rows(chart)["x"], strict=True)) < 40
    assert places["treated"] - places["control"] > 100
    assert len(set(across[:12])) == 12  # no sample hides another


def test_the_dispersion_trend_is_smooth(paired):
    trend = rows(paired.plot.dispersion()).drop_nulls("trend")
    assert trend["x"].is_sorted() and trend.height > 15 and np.abs(np.diff(np.log(trend["trend"]))).max() < 0.7


def test_samples_without_a_residual_are_named(study):
    assert "fits 1 sample exactly, which leaves no residual: p12" in subtitle(study.plot.residuals("T"))


def test_symbols_name_genes_and_choose_them(study):
    assert "ISG15" in rows(study.plot.volcano("T", "dose: high vs control", label=["ENSG00000000000"]))["gene"]
    assert rows(study.plot.fold_changes(["SEPT2", "TWIN"]))["gene"].n_unique() == 3


def test_effects_and_their_differences_are_drawn(study):
    high = "dose: high vs control"
    expected = study.results.filter(feature_name="ISG15", contrast=high)
    drawn = rows(study.plot.effects("ISG15", contrast=high))
    assert drawn["name", "conf_low", "conf_high"].rows() == expected["cell_type", "conf_low", "conf_high"].rows()
    chart = study.plot.between("T", "NK", high)
    point = rows(chart).filter(gene="ISG15")
    assert point["x", "y", "call"].row(0) == (expected["log2_fc"][2], expected["log2_fc"][1], "differs")
    assert "log2 fold change in NK" in svg(chart) and "no estimate" in svg(study.plot.effects("ISG15", "T"))


def test_plots_of_a_whole_study(whole_study):
    bulk = whole_study.pseudobulk
    tiles = rows(whole_study.plot.heatmap(["G001"], "B cells", adjust=True))
    values = whole_study.expression(True).filter(gene="G001", cell_type="B cells").collect()
    assert sorted(tiles["log2_cpm"]) == sorted(values["log2_cpm"])
    assert tiles["group"].to_list() == ["ctrl"] * 8 + ["stim"] * 8

    markers = pb.DesignSpec("~ donor + cell_type", contrast=pb.markers("cell_type")).fit(
        bulk.regroup(["donor", "cell_type"])
    )
    highest = rows(markers.plot.markers(2)).filter(relative_expression=1)
    assert highest["group"].to_list() == ["B cells"] * 2 + ["Monocytes"] * 2 + ["T cells"] * 2

    shares = rows(whole_study.spec.fit(bulk.abundance()).plot.proportions())
    np.testing.assert_allclose(shares.group_by("sample").agg((pl.col("count") / pl.col("size")).sum())["count"], 1)

    variance = whole_study.answers["variance"]
    medians = rows(pb.plot.variance(variance)).filter(panel="T cells", term="donor")["median"].item()
    assert medians == pytest.approx(variance.filter(cell_type="T cells", term="donor")["share"].median())
    assert "Cells in a sample" in svg(whole_study.plot.power([4, 8], 1, [20, 200]))
    assert "condition" in svg(pb.plot.covariates(whole_study.answers["covariates"]))
    with pytest.raises(pb.PbframeError, match="bulk.abundance"):
        whole_study.plot.proportions()


def test_strata_become_facets_and_untested_ones_are_named(stratified):
    chart = stratified.plot.volcano()
    assert rows(chart)["panel"].unique(maintain_order=True).to_list() == ["B", "T"]
    assert "Not tested, so not drawn: NK" in subtitle(chart)
    assert set(rows(stratified.plot.pca())["panel"]) == {"B", "NK", "T"}
    bars = rows(stratified.plot.hits())
    assert bars.filter(name="NK")["text"].item() == "not tested"
    assert bars["total"][0] == stratified.summary["n_discoveries"].max()
    assert "Not tested" in subtitle(stratified.plot.gene("g00001", "NK"))


@pytest.mark.parametrize("stratum", ["T", ["T"], ("T",), {"cell_type": "T"}])
def test_ways_to_name_a_stratum(stratified, stratum):
    assert set(rows(stratified.plot.p_values(stratum, TREATED))["panel"]) == {"T"}


def test_a_screen_draws_its_strongest_contrasts_and_says_so(screen):
    chart = screen.plot.p_values()
    assert rows(chart)["panel"].n_unique() == 12 and "Of 40 panels, the 12" in subtitle(chart)
    assert "target: t07 vs control" in rows(chart)["panel"]
    assert rows(screen.plot.p_values(contrast=screen.summary["contrast"][:14]))["panel"].n_unique() == 14
    assert set(rows(screen.plot.gene("g00003"))["x"]) == {"control", "t07"}
    assert "The other 10" in subtitle(screen.plot.hits())
    assert rows(screen.plot.pca(color="target"))["colour"].n_unique() == 8
    cells = rows(screen.plot.fold_changes("g00003"))
    assert cells.top_k(1, by="log2_fc")["name"].item() == "target: t07 vs control"


@pytest.mark.parametrize(
    "options",
    [
        {"test": "ql"},
        {"test": "lrt"},
        {"test": "wald", "dispersion": "poisson"},
        {"test": "voom"},
        {"offset": "log(library_size)"},
        {"formula": "~ condition + (1 | donor)"},
    ],
    ids=str,
)
def test_every_kind_of_model_is_drawn(paired, payload, tmp_path, options):
    fit = replace(paired.spec, **options).fit(paired._bulk)
    figures = payload(fit.report(tmp_path / "report.html").read_text("utf-8"))["strata"][0]["figures"]
    assert len(figures) == 4
    assert all(all(figure["columns"].values()) for figure in figures)
    assert rows(fit.plot.dispersion())["gene"].count() == fit.summary["n_tested"].item()


def test_a_single_gene(tmp_path):
    samples = sample_table(8, depth=np.zeros(8))
    spec = pb.DesignSpec("~ condition", contrast=TREATED, offset="depth")
    fit = spec.fit(as_bulk([20, 95, 31, 120, 18, 80, 25, 140], samples))
    for name in ("volcano", "ma", "dispersion", "pca", "residuals"):
        assert "NaN" not in svg(getattr(fit.plot, name)())
    assert "1 of 1 tested gene changes" in fit.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("volcano", {"stratum": "b"}, "no stratum 'b'. Did you mean 'B'"),
        ("volcano", {"stratum": {"type": "B"}}, "exactly the keys cell_type"),
        ("volcano", {"stratum": []}, "at least one stratum"),
        ("volcano", {"stratum": "NK"}, "nothing to draw for NK.*treated"),
        ("volcano", {"contrast": "condition: treated vs contrl"}, "Did you mean 'condition: treated vs control'"),
        ("volcano", {"label": ["g0001x"]}, "no gene 'g0001x'"),
        ("ma", {"fdr": 5}, "between 0 and 1"),
        ("pca", {"color": "sx"}, "Did you mean 'sex'"),
        ("pca", {"components": (1, 4)}, "from 1 to 3"),
        ("residuals", {"kind": "box"}, "sample, qq, fitted"),
        ("gene", {"gene": "G00001"}, "Did you mean 'g00001'"),
        ("gene", {"gene": "g00001", "x": "ag"}, "Did you mean 'age'"),
    ],
)
def test_bad_arguments_are_explained(stratified, name, arguments, message):
    with pytest.raises(pb.PbframeError, match=message):
        getattr(stratified.plot, name)(**arguments)


def test_plots_that_do_not_apply_are_explained(paired):
    with pytest.raises(pb.PbframeError, match="no strata"):
        paired.plot.volcano("B")
    with pytest.raises(pb.PbframeError, match="numeric covariate"):
        paired.plot.overlap()


def test_a_saved_figure_says_what_was_compared_and_how_its_genes_were_chosen():
    fit = pb.run(Path(__file__).parents[2] / "specs/stratified.toml")
    assert "stim vs ctrl" in str(fit.plot.volcano("Monocytes").to_dict()["title"])
    assert "Discoveries among them: 30." in " ".join(
        fit.plot.heatmap(stratum="Monocytes").to_dict()["title"]["subtitle"]
    )
