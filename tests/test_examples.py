import runpy
from pathlib import Path

import polars as pl
import pytest

import pbframe as pb

ROOT = Path(__file__).parents[1]


def genes(first, last):
    return {f"G{number:03}" for number in range(first, last + 1)}


# For each spec, some rows of the results and the genes that were simulated to change there.
TRUTH = {
    "groups": ({}, genes(1, 40)),
    "covariates": ({}, genes(1, 40)),
    "offset": ({}, genes(1, 40)),
    "paired": ({}, genes(1, 40)),
    "interaction": ({"contrast": "difference"}, genes(1, 20)),
    "random_intercept": ({"contrast": "arms_after"}, genes(1, 40)),
    "screen": ({"contrast": "target: G101 vs control"}, {"G101"}),
    "stratified": ({"cell_type": "Monocytes"}, genes(1, 55)),
}


@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.toml")), ids=lambda path: path.stem)
def test_a_spec_finds_what_was_simulated(path):
    rows, changed = TRUTH[path.stem]
    found = set(pb.run(path).results.filter(pl.col("p_adj") < 0.05, **rows)["gene"])
    assert len(found & changed) >= 0.85 * len(changed)
    assert len(found - changed) <= 1 + 0.2 * len(found)


def test_the_main_job_has_no_notices():
    assert pb.run(ROOT / "specs" / "stratified.toml").notices["message"].to_list() == []


def test_the_pipeline_finds_the_response_of_monocytes_alone():
    differing = runpy.run_path(str(ROOT / "examples" / "pipeline.py"))["differing"]
    assert (differing["pathway"] == "chemokine").sum() >= max(12, 0.75 * differing.height)


def test_the_script_makes_data_of_the_stored_shape(tmp_path, monkeypatch):
    """Not the same values: numpy may change its random streams between versions."""
    monkeypatch.setattr("sys.argv", ["make_data.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "make_data.py"), run_name="__main__")
    stored = ROOT / "examples" / "data"
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in stored.iterdir()}
    for file in stored.glob("*.csv"):
        assert pl.read_csv(tmp_path / file.name).shape == pl.read_csv(file).shape
