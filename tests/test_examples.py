import runpy
import shutil
from pathlib import Path

import numpy as np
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
    "whole_study": ({"cell_type": "Monocytes"}, genes(1, 55)),
    "per_cell": ({"cell_type": "Monocytes", "contrast": "response"}, genes(1, 55)),
    "stratified": ({"cell_type": "Monocytes"}, genes(1, 55)),
}


@pytest.mark.parametrize(
    "path", sorted(set((ROOT / "specs").glob("*.toml")) - {ROOT / "specs/markers.toml"}), ids=lambda path: path.stem
)
def test_a_spec_finds_what_was_simulated(path):
    rows, changed = TRUTH[path.stem]
    found = set(pb.run(path).results.filter(pl.col("p_adj") < 0.05, **rows)["gene"])
    assert len(found & changed) >= 0.85 * len(changed)
    assert len(found - changed) <= 1 + 0.1 * len(found)  # one data set; the rate itself is tested below


@pytest.fixture(scope="module")
def replicates(tmp_path_factory):
    """Copies of the specs and the pipeline, each beside data simulated from another seed."""
    script = runpy.run_path(str(ROOT / "examples" / "make_data.py"))
    roots = [tmp_path_factory.mktemp("replicate") for _ in range(25)]
    for seed, root in enumerate(roots):
        shutil.copytree(ROOT / "specs", root / "specs")
        (data := root / "examples" / "data").mkdir(parents=True)
        shutil.copy(ROOT / "examples" / "pipeline.py", root / "examples")
        for number, name in enumerate(["pbmc", "cohort", "trial", "factorial", "screen"]):
            script[name](np.random.default_rng([seed, number, 1]), data)
        script["annotation"](data)
    return roots


def false_share(results, changed):
    found = set(results.filter(pl.col("p_adj") < 0.05)["gene"])
    return len(found - changed) / max(len(found), 1)


@pytest.mark.parametrize("name", [name for name in TRUTH if name != "whole_study"])
def test_a_spec_holds_its_false_discovery_rate(replicates, name):
    """One data set gives too few discoveries to tell 5% from 15%. These means have standard errors of 0.6% to 1%."""
    rows, changed = TRUTH[name]
    tables = [pb.run(root / "specs" / f"{name}.toml").results for root in replicates]
    if name == "screen":  # every target, since each changes only the gene that it is named after
        parts = [part for table in tables for part in table.partition_by("contrast")]
        shares = [false_share(part, {part["contrast"][0].split()[1]}) for part in parts]
    else:
        shares = [false_share(table.filter(**rows) if rows else table, changed) for table in tables]
    # Where more genes rise than fall, TMM's bias takes the long-run rate to about 6%.
    assert 0.02 < np.mean(shares) < 0.075


def test_the_pipeline_holds_its_false_discovery_rate(replicates):
    tables = [runpy.run_path(str(root / "examples" / "pipeline.py"))["differing"] for root in replicates]
    # With only 16 discoveries in a data set, this mean has a standard error of 1.2%.
    assert np.mean([false_share(table, genes(41, 55)) for table in tables]) < 0.09
    assert np.mean([len(set(table["gene"]) & genes(41, 55)) for table in tables]) > 14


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
