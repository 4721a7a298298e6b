import hashlib
import json
import shutil
import tomllib

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pbframe as pb
from pbframe.specfile import fingerprints
from pbframe.specfile.run import run_to_folder


def test_the_resolved_spec_reruns_onto_its_own_folder_after_a_move(study, tmp_path):
    first = run_to_folder(study / "cells.toml", study / "out", "parquet")
    out = shutil.move(study, tmp_path / "moved") / "out"
    text = (out / "spec.resolved.toml").read_text()
    assert tomllib.loads(text)["design"].items() >= {"unit": "donor", "alternative": "two-sided"}.items()
    assert tomllib.loads(text)["cells"].items() >= {"counts": "../cells.csv", "fractional": False}.items()
    run_to_folder(out / "spec.resolved.toml", out, "parquet")
    assert_frame_equal(pl.read_parquet(out / "results.parquet"), first.results, check_exact=True)
    assert (out / "spec.resolved.toml").read_text() == text
    record = json.loads((out / "run.json").read_text())
    assert {*record["files"], "run.json"} == {file.name for file in out.iterdir()}
    assert (record["version"], record["packages"]["polars"]) == (2, pl.__version__)
    digests = {hashlib.sha256((out.parent / name).read_bytes()).hexdigest() for name in ("cells.csv", "donors.csv")}
    assert {source["sha256"] for source in record["inputs"]} == digests


def test_the_resolved_spec_keeps_numbered_ids_as_factors(study):
    samples = pl.read_csv(study / "samples.csv").with_columns(
        donor=pl.Series([1, 1, 2, 2, 3, 3, 4, 4]), patient=pl.Series([1, 2, 2, 3, 3, 1, 1, 1])
    )
    samples.write_csv(study / "samples.csv")
    (study / "ids.toml").write_text(
        'version = 1\npseudobulk = { counts = "counts.csv", samples = "samples.csv" }\n'
        """design = { formula = "~ donor + patient + condition", contrast = 'term("condition")' }"""
    )
    first = run_to_folder(study / "ids.toml", study / "out", "parquet")
    assert_frame_equal(pb.run(study / "out" / "spec.resolved.toml").results, first.results, check_exact=True)


def test_the_destination_is_checked_before_the_data_is_opened(study):
    (study / "counts.csv").write_text("")
    (study / "report.html").write_text("mine")
    with pytest.raises(pb.PbframeError, match="report.html, which pbframe did not write"):
        run_to_folder(study / "samples.toml", study, "parquet")


def test_large_files_and_folders_are_sampled_to_their_last_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "PIECE_BYTES", 4)
    seen = set()
    for last in (b"a", b"b"):
        (tmp_path / "large").write_bytes(bytes(10_000) + last)
        seen |= {fingerprints.fingerprint(path)["sampled_sha256"] for path in (tmp_path, tmp_path / "large")}
    assert len(seen) == 4
