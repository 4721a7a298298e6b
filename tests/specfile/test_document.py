import math
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import pbframe as pb
from pbframe.specfile import schema
from pbframe.specfile.document import SpecFile

STORED = Path(__file__).parents[1] / "stored" / "spec_v1"
TEXTS = [(STORED / name).read_text() for name in ("samples.toml", "cells.toml")]


def edited(study, *changes, name="samples.toml"):
    text = (study / name).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (study / "edited.toml").write_text(text, encoding="utf-8")
    return study / "edited.toml"


def test_version_1_specs_equal_their_python_calls():
    bulk = pb.read_pseudobulk(STORED / "counts.csv", STORED / "samples.csv").filter_genes(pl.col("gene") != "MT-1")
    options = {"normalize": "library_size", "test": "lrt", "dispersion": 0.05, "min_count": 5}
    expected = pb.DesignSpec("~ donor + condition", contrast=pb.versus("condition", "stim", "ctrl"), **options).fit(
        bulk
    )
    for name in ("samples.toml", "cells.toml"):
        fit = pb.run(STORED / name)
        assert_frame_equal(fit.results.drop("contrast"), expected.results.drop("contrast"))
        assert fit.samples["decades"].unique().sort().to_list() == pytest.approx([3.1, 4.5, 5.2, 6.8])
    assert set(fit.samples["mito"]) == {3}
    assert fit.results.sort("p_value")["gene"][0] == "g0"


def test_all_faults_come_at_once_with_their_keys(study):
    changes = [
        ("sample = ", "sampel = "),
        ("fractional = false", 'fractional = "no"\nmin_cells = 3\ntest = "ql"'),
        ("table =", "tabel ="),
        ('"lrt"', '"ltr"'),
        ("counts.csv", "absent.csv"),
        ("decades > 3", "decades >"),
        ("dispersion = 0.05", "dispersion = true"),
    ]
    with pytest.raises(pb.PbframeError) as caught:
        pb.run(edited(study, *changes))
    faults = dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])
    expected = {
        "pseudobulk.sampel": "Did you mean 'sample'",
        "pseudobulk.fractional": "true or false",
        "pseudobulk.min_cells": "for summing cells",
        "pseudobulk.test": "belongs under [design]",
        "pseudobulk.join.tabel": "Did you mean 'table'",
        "pseudobulk.join.table": "required",
        "pseudobulk.counts": "absent.csv does not exist",
        "pseudobulk.filter": "as SQL",
        "design.test": "Did you mean 'lrt'",
        "design.dispersion": "a number or one of",
    }
    assert faults.keys() == expected.keys()
    assert all(expected[key] in message for key, message in faults.items()), faults


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "Upgrade"),
        ("version = 1", "", "version = 1"),
        ("[design]", "[desing]", "Did you mean 'design'"),
        ('"counts.csv"', r'"C:\Users\me\counts.csv"', "forward slashes"),
        ('"counts.csv"', r'"data\table.csv"', "forward slashes"),
        ('"counts.csv"', r"'data\absent.csv'", "forward slashes"),
        ('"counts.csv"', "“counts.csv”", "curly"),
        ('"library"', "library", "between quotes"),
        ("false", "False", "lower case"),
        ("min_count = 5", "min_count = -5", "min_count"),
        ("~ donor + condition", "~ __import__('os').getpid()", "design.formula"),
        ('versus("condition", "stim", "ctrl")', 'open("x", "w")', "design.contrast"),
        ("log(library_size)", "exec('1')", "exec"),
        ("decades > 3", "decade > 3", "Did you mean 'decades'"),
        ("decades > 3", "condition IN ('ctrl', 'stimm')", "Did you mean 'stim'"),
        ("decades > 3", "condition > 3", "filter failed"),
        pytest.param("[design]", "#" * 10**6 + "\n[design]", "limit", id="too long"),
    ],
)
def test_a_fault_names_its_cause(study, old, new, message):
    with pytest.raises(pb.PbframeError, match=message):
        pb.run(edited(study, (old, new)))


def test_narrow_integers_do_not_wrap_and_booleans_are_not_text(study):
    ages = pl.read_csv(study / "donors.csv").with_columns(pl.col("age").cast(pl.UInt8), smoker=pl.col("age") > 50)
    ages.write_parquet(study / "donors.parquet")
    changes = ("donors.csv", "donors.parquet"), ("age / 10", "age * age - 1000")
    samples = SpecFile.read(edited(study, *changes, ("decades > 3", "smoker = false"))).pseudobulk().samples
    assert set(samples["decades"]) == {-39, 1025}
    with pytest.raises(pb.PbframeError, match="without quotes"):
        pb.run(edited(study, *changes, ("decades > 3", "smoker != 'True'")))


def test_a_spec_saved_on_windows(study):
    path = study / "windows.toml"
    path.write_text(TEXTS[0], encoding="utf-8-sig", newline="\r\n")
    assert SpecFile.read(path) == SpecFile.read(study / "samples.toml")
    for encoding in ("utf-16", "cp1252"):
        path.write_text(f"# Größe\n{TEXTS[0]}", encoding=encoding)
        with pytest.raises(pb.PbframeError, match="UTF-8"):
            pb.run(path)


def test_lists_and_tables_of_count_files(study):
    counts = pl.read_csv(study / "counts.csv")
    files = {name: f"{name}.txt" for name in counts.columns[1:]}
    for name, file in files.items():
        counts["gene", name].write_csv(study / file, separator="\t", include_header=False)
    expected = SpecFile.read(study / "samples.toml").pseudobulk().sums().counts[:, :11]
    for given_files in (files, list(files.values())):
        tables = {"pseudobulk": {"counts": given_files, "samples": "samples.csv"}}
        design = {"formula": "~ condition", "contrast": 'term("condition")'}
        spec = SpecFile.parse(tomli_w.dumps({"version": 1, **tables, "design": design}), study)
        assert (spec.pseudobulk().sums().counts[:, :11] == expected).all()


def test_the_json_schema_is_current():
    stored = Path(__file__).parents[2] / "docs" / "spec.schema.json"
    remedy = "Run: python -m pbframe.specfile.schema > docs/spec.schema.json"
    assert stored.read_text() == schema.json_schema() + "\n", remedy


def assert_opens_or_is_refused(text):
    with suppress(pb.PbframeError):
        spec = SpecFile.parse(text, STORED)
        assert spec.design.check(spec.pseudobulk()).contrasts.height


@settings(max_examples=3 * settings().max_examples)
@given(
    st.sampled_from(TEXTS), st.integers(0, 700), st.integers(0, 12), st.text("\"'\\[]{}=,.#\n\0 01ae-(~é", max_size=4)
)
def test_damaged_text_raises_only_pbframe_errors(text, start, length, inserted):
    assert_opens_or_is_refused(text[:start] + inserted + text[start + length :])


WORDS = st.sampled_from(["", "donor", "age", "*", "^.*$", "counts.csv", ".", "~nobody", "AVG(age)", "1", "\0"])
VALUES = st.recursive(
    WORDS | st.booleans() | st.integers() | st.sampled_from([math.nan, math.inf, 0.5]) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=6 * settings().max_examples)
@given(st.sampled_from(TEXTS), st.data(), VALUES)
def test_any_value_under_any_key_raises_only_pbframe_errors(text, data, value):
    spec = SpecFile.parse(text, STORED).tables
    document = spec.model_dump(exclude_unset=True, context=STORED)
    table = data.draw(st.sampled_from([name for name in document if name != "version"]))
    document[table][data.draw(st.sampled_from(list(type(getattr(spec, table)).model_fields)))] = value
    assert_opens_or_is_refused(tomli_w.dumps(document))
