import tomllib
from pathlib import Path

import polars as pl
import pytest
from simulate import sample_table, simulated_bulk

import pbframe as pb
from pbframe.specfile.template import starter_spec

DATA = Path(__file__).parents[2] / "examples" / "data"


def run_text(text, folder):
    (folder / "spec.toml").write_text(text, encoding="utf-8")
    return pb.run(folder / "spec.toml")


@pytest.mark.parametrize(
    ("files", "formula", "contrast"),
    [
        (["pbmc.h5ad"], "~ donor + condition", "condition: stim vs ctrl"),
        (["cohort_counts.csv", "cohort_samples.csv"], "~ diagnosis", "diagnosis: disease vs healthy"),
        (["screen_counts.csv", "screen_samples.csv"], "~ target", "target: G101 vs control"),
    ],
)
def test_the_spec_runs_as_printed(files, formula, contrast, tmp_path):
    fit = run_text(starter_spec(*(DATA / name for name in files)), tmp_path)
    assert (fit.spec.formula, fit.results["contrast"][0]) == (formula, contrast)


def test_donors_that_rarely_change_condition_get_a_random_intercept(tmp_path):
    donors = ["a", "b", "a", "b", "c", "d", "c", "d", "e", "e"]
    simulated_bulk(sample_table(10, donor=donors)).write(tmp_path / "sums.parquet")
    assert tomllib.loads(starter_spec(tmp_path / "sums.parquet"))["design"]["formula"] == "~ condition + (1 | donor)"


def test_columns_and_levels_are_listed():
    assert "cell_type: 'B cells', 'Monocytes', 'T cells'" in starter_spec(DATA / "pbmc.h5ad")


def test_counts_without_metadata_give_a_spec_to_complete():
    text = starter_spec(DATA / "cohort_counts.csv")
    assert "pbframe init DATA METADATA" in text
    assert tomllib.loads(text)["design"]["formula"] == "~ CONDITION_COLUMN"


def test_labels_stay_text(tmp_path):
    odd = "a\"\n[cells]\x7f\\'é"
    samples = sample_table(6, **{"note\nversion = 2": [odd] * 6}).with_columns(
        pl.col("condition").replace("treated", odd)
    )
    simulated_bulk(samples).write(tmp_path / "it's.parquet")
    fit = run_text(starter_spec(tmp_path / "it's.parquet"), tmp_path)
    assert fit.results["contrast"][0] == f"condition: {odd} vs control"
