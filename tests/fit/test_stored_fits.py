"""A fit reopens from its folder alone, and so do those of every released format."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulate import TREATED
from typed_study import SPEC, planted, typed_bulk

import pbframe as pb
from pbframe.cli import main
from pbframe.questions import coefficient_tables

STORED, ROOT = Path(__file__).parents[1] / "stored", Path(__file__).parents[2]


@pytest.fixture(scope="module")
def fit():
    return SPEC.fit(typed_bulk(planted([1] * 4, genes=100, each=10), genes=100))


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_everything_works_on_a_moved_folder(fit, tmp_path, format):
    sets = fit.gene_sets({"first": fit.results["gene"][:10]})
    fit.including(gene_sets=sets).write(tmp_path / "first", format)
    again = pb.load((tmp_path / "first").rename(tmp_path / "moved"))
    assert (again.spec, again._fitted) == (fit.spec, None)
    assert again.answers["gene_sets"].equals(sets)
    for table in ("results", "summary", "genes", "samples", "notices", "coefficients"):
        assert getattr(again, table).equals(getattr(fit, table))
    assert again.across.average.equals(fit.across.average)
    assert again.retest(min_log2_fc=0.5).report(tmp_path / "page.html").exists()
    assert pb.load(again.write(tmp_path / "moved")).results.equals(fit.results)


def test_retest_equals_a_new_fit(fit):
    changes = {"contrast": -TREATED, "min_log2_fc": 0.5, "alternative": "less"}
    again = fit.retest(**changes)
    assert_frame_equal(again.results, pb.DesignSpec("~ condition", **changes).fit(fit._bulk).results)
    assert again.spec.alternative == "less"
    assert_frame_equal(again.across.average[["p_value"]], fit.across.average[["p_value"]], rel_tol=1e-4)


def test_a_folder_that_cannot_be_trusted(fit, tmp_path):
    with pytest.raises(pb.PbframeError, match="has no run.json"):
        pb.load(tmp_path)
    fit.results.head().write_parquet(fit.write(tmp_path) / "results.parquet")
    with pytest.raises(pb.PbframeError, match="results.parquet is missing, or has changed"):
        pb.load(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps({**record, "version": 99}))
    with pytest.raises(pb.PbframeError, match="Upgrade"):
        pb.load(tmp_path)


def test_version_1_stays_readable_and_can_be_replaced(fit, tmp_path):
    folder = Path(shutil.copytree(STORED / "run_v1", tmp_path / "run"))
    with pytest.raises(pb.PbframeError, match="version 1.*no sums.*spec.resolved.toml"):
        pb.load(folder)
    assert pl.read_parquet(folder / "results.parquet").height
    assert pb.load(fit.write(folder)).results.equals(fit.results)


def test_version_2_opens_whole():
    fit = pb.load(STORED / "run_v2")
    assert fit.results.equals(pl.read_parquet(STORED / "run_v2/results.parquet"))
    assert (list(fit.answers), fit.symbol_column) == (["average"], "symbol")
    assert fit.expression().collect()["fraction_detected"].is_between(0, 1).all()
    assert np.corrcoef(fit.retest().results["log2_fc"], fit.results["log2_fc"])[0, 1] > 0.99


def test_a_spec_file_asks_what_python_asks(tmp_path, capsys):
    spec, out = ROOT / "specs/whole_study.toml", tmp_path / "out"
    assert main(["run", str(spec), "--out", str(out), "--format", "csv"]) == 0
    fit, answers = pb.run(spec), pb.load(out).answers
    expected = {"average": fit.across.average, "borrowed": fit.across.borrowed, "power": fit.power([4, 8, 16], 1)}
    assert set(answers) == {
        *expected,
        "specific",
        "ambient",
        "between",
        "abundance",
        "gene_sets",
        "variance",
        "covariates",
    }
    assert all(answers[name].equals(table) for name, table in expected.items())
    assert all(pl.read_csv(out / f"{name}.csv").height == table.height for name, table in answers.items())
    assert all(table.equals(answers[name]) for name, table in pb.run(out / "spec.resolved.toml").answers.items())
    (out / "report.html").unlink()
    assert main(["report", str(out)]) == main(["export", str(out), str(tmp_path / "counts.csv")]) == 0
    assert (out / "report.html").exists()
    assert np.array_equal(
        pb.read_pseudobulk(
            tmp_path / "counts.csv", tmp_path / "counts.samples.csv", sample=fit.sample_keys, by="cell_type"
        )
        .sums()
        .counts,
        fit._bulk.sums().counts,
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[across]\nbetween = [["B cells", "NK"]]', "no stratum 'NK'"),
        ("[power]\nunits = 1", "units takes"),
        ('[variance]\nformula = "~ donr"', "Did you mean 'donor'"),
        ("[gene_sets]\nnul = 1", "Did you mean 'null'"),
    ],
)
def test_check_refuses_a_faulty_question(tmp_path, capsys, table, message):
    text = (ROOT / "specs/stratified.toml").read_text().replace("../examples", (ROOT / "examples").as_posix())
    (tmp_path / "spec.toml").write_text(f"{text}\n{table}")
    assert main(["check", str(tmp_path / "spec.toml")]) == 2
    assert message in capsys.readouterr().err


def test_a_cell_level_folder_of_version_2_opens_whole(tmp_path):
    fit = pb.load(STORED / "run_v2_per_cell")
    assert fit.is_per_cell and fit.results.equals(pl.read_parquet(STORED / "run_v2_per_cell/results.parquet"))
    assert fit.genes["unit_variance"].count() and fit.check.unit == "donor" and fit.report(tmp_path / "report.html")


def test_a_folder_leaves_out_many_coefficients_that_nobody_asked_for(tmp_path, monkeypatch):
    spec = ROOT / "specs/stratified.toml"
    fit = pb.run(spec)
    assert pl.read_parquet(fit.write(tmp_path / "few") / "coefficients.parquet").equals(fit.coefficients)
    monkeypatch.setattr(coefficient_tables, "MOST_UNASKED_ROWS", 100)
    large = pb.run(spec)
    written = pl.read_parquet(large.write(tmp_path / "many") / "coefficients.parquet")
    assert_frame_equal(written, fit.coefficients.filter(~pl.col("coefficient").str.starts_with("donor")))
    assert written.height < fit.coefficients.height and large.notices["message"].str.contains("leaves out donor").any()
    assert_frame_equal(pb.load(tmp_path / "many").coefficients, fit.coefficients)
