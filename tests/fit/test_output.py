import csv
import math
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb
from pbframe.io.output import formats

LABELS = ["=1+1", "+IFN", "-/-", "@x", "\t=1", "'=1", "SEPT2", "001", "-", "{=A1}", "<r>&</r>", "mailto:a"]


@pytest.fixture(scope="module")
def fit():
    return pb.DesignSpec("~ condition", contrast=TREATED).fit(simulated_bulk(sample_table(6), genes=40))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("format", ["parquet", "csv", "xlsx"])
def test_every_format_holds_the_results(fit, format, tmp_path):
    folder = fit.write(tmp_path / "new [1]" / "out", format)
    tables = ["results", "summary", "coefficients", "genes", "samples", "notices", "dropped", "contrasts"]
    stored = [] if format == "parquet" else ["results.stored.parquet"]
    assert set(contents(folder)) == {"run.json", "sums.parquet", *stored, *(f"{table}.{format}" for table in tables)}
    read = {"parquet": pl.read_parquet, "csv": pl.read_csv, "xlsx": pl.read_excel}[format]
    found = read((folder / f"results.{format}").read_bytes()).cast(fit.results.schema)
    assert_frame_equal(found, fit.results, rel_tol=1e-15, abs_tol=0)


def test_only_its_own_files_are_replaced_or_removed(fit, tmp_path):
    fit.write(tmp_path, "csv")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "genes.csv").write_text("edited")
    before = contents(tmp_path)
    with pytest.raises(pb.PbframeError, match="genes.csv, which pbframe did not write or which changed"):
        fit.write(tmp_path, "csv")
    assert contents(tmp_path) == before
    fit.write(tmp_path)
    left = {name: data for name, data in contents(tmp_path).items() if not name.endswith((".parquet", ".json"))}
    assert left == {"notes.txt": b"mine", "genes.csv": b"edited"}


@pytest.mark.parametrize("name", ["results.parquet", "run.json"])
def test_a_file_of_the_same_name_is_kept(fit, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(pb.PbframeError, match=name):
        fit.write(tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


def test_bad_destinations(fit, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pb.PbframeError, match="not a folder"):
        fit.write(tmp_path / "file" / "out")
    with pytest.raises(pb.PbframeError, match="Did you mean 'xlsx'"):
        fit.write(tmp_path, "xls")
    (tmp_path / ".pbframe-previous").mkdir()
    with pytest.raises(pb.PbframeError, match="Another run"):
        fit.write(tmp_path)


def test_a_full_disk_leaves_the_previous_output(fit, tmp_path, monkeypatch):
    def fail(table, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    before = contents(fit.write(tmp_path))
    monkeypatch.setitem(formats.WRITERS, "parquet", fail)
    with pytest.raises(pb.PbframeError, match="No space"):
        fit.write(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("step", [0, 4, 8, 9, 17])
def test_an_interruption_of_the_exchange_is_undone(fit, tmp_path, monkeypatch, step, moved):
    before, move, steps = contents(fit.write(tmp_path, "csv")), Path.replace, iter(range(100))

    def interrupted(source, target):
        now = next(steps) == step
        if moved or not now:
            move(source, target)
        if now:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.write(tmp_path)
    assert contents(tmp_path) == before


def test_csv_holds_no_formula(tmp_path):
    formats.write_csv(pl.DataFrame({"=name": LABELS, "p": -1e-300, "list": [[1]] * 12}), tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == ["'=name", "p", "list"]
    assert [row[0] for row in rows] == [f"'{label}" for label in LABELS[:6]] + LABELS[6:]
    assert {(float(row[1]), row[2]) for row in rows} == {(-1e-300, "[1]")}


def test_xlsx_keeps_text_tiny_numbers_and_rows_beyond_a_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "SHEET_ROWS", 6)
    table = pl.DataFrame({"=name": LABELS, "p": [1e-300] * 10 + [None, math.inf], "id": 2**60 + 1})
    formats.write_xlsx(table, tmp_path / "t.xlsx")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book.sheetnames == ["t", "t 2", "t 3"]
    rows = [row for sheet in book for row in sheet.iter_rows(min_row=2)]
    assert [(row[0].value, row[0].data_type) for row in rows] == [(label, "s") for label in LABELS]
    assert [row[1].value for row in rows] == [1e-300] * 10 + [None, "inf"]
    assert (rows[0][1].number_format, rows[0][2].value, book["t 3"]["A1"].data_type) == ("General", str(2**60 + 1), "s")


def test_xlsx_refuses_text_that_it_would_cut(tmp_path):
    with pytest.raises(pb.PbframeError, match="'note' is too long"):
        formats.write_xlsx(pl.DataFrame({"note": ["x" * 40_000]}), tmp_path / "t.xlsx")
