import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import tomli_w

from pbframe.cli import main
from pbframe.io.output import formats

SPECS = Path(__file__).parents[1] / "specs"
GROUPS = str(SPECS / "groups.toml")


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_prints_a_summary_and_writes_beside_the_user(capsys):
    assert main(["run", str(SPECS / "stratified.toml"), "--format", "csv"]) == 0
    printed = capsys.readouterr()
    assert all(text in printed.out for text in ("Discoveries", "Monocytes", "stratified_results"))
    assert not printed.err
    assert pl.read_csv("stratified_results/results.csv").height == 3 * 400
    assert "Monocytes" in Path("stratified_results/report.html").read_text(encoding="utf-8")


def test_init_then_check(capsys):
    assert main(["init", str(SPECS.parent / "examples" / "data" / "pbmc.h5ad")]) == 0
    Path("spec.toml").write_text(capsys.readouterr().out)
    assert main(["check", "spec.toml"]) == 0
    assert "3 of 3 contrasts can be tested" in capsys.readouterr().out
    assert [file.name for file in Path().iterdir()] == ["spec.toml"]


@pytest.mark.parametrize("command", ["run", "check", "init"])
def test_a_users_error_exits_with_2(command, capsys):
    assert main([command, "absent"]) == 2
    assert "absent does not exist" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["fit"], ["run"], ["run", GROUPS, "--format", "pdf"]])
def test_a_usage_error_exits_with_2(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: pbframe" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "pbframe", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "init" in done.stdout
    assert not any(name in done.stderr for name in ("polars", "numpy", "pydantic"))


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "pbframe", "check", GROUPS], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_is_quiet_and_leaves_no_file(sent, code, monkeypatch, capsys):
    def interrupt(table, path):
        path.touch()
        if sent == signal.SIGINT:
            raise KeyboardInterrupt
        signal.raise_signal(sent)

    monkeypatch.setitem(formats.WRITERS, "parquet", interrupt)
    with pytest.raises(SystemExit, match=str(code)):
        sys.exit(main(["run", GROUPS, "--out", "."]))
    assert (*capsys.readouterr(), list(Path().iterdir())) == ("", "", [])


def test_an_unreachable_scheduler(monkeypatch, capsys):
    monkeypatch.setattr("pbframe.specfile.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["run", GROUPS, "--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}"]) == 2
        assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
        assert main(["run", GROUPS, "--scheduler", "127.0.0.1:port"]) == 2
        assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert main(["run", GROUPS, "--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}"]) == 2
        assert "pbframe[dask]" in capsys.readouterr().err


def run_tables(formula, contrast, **tables):
    design = {"formula": formula, "contrast": contrast}
    Path("real.toml").write_text(tomli_w.dumps({"version": 1, **tables, "design": design}), encoding="utf-8")
    assert main(["run", "real.toml"]) == 0
    return pl.read_parquet("real_results/results.parquet"), pl.read_parquet("real_results/summary.parquet")


def test_kang_finds_the_interferon_response(shared):
    cells = {"counts": str(shared / "cells/kang_bcells.h5ad"), "filter": "multiplets = 'singlet'"}
    contrast, keys = 'versus("condition", "stim", "ctrl")', {"sample": ["donor", "condition"]}
    results, _ = run_tables("~ donor + condition", contrast, cells=cells, pseudobulk=keys)
    induced = results.filter(pl.col("p_adj") < 1e-6, pl.col("log2_fc") > 2)
    assert {"ISG15", "ISG20", "IFI6", "MX1", "IFIT3"} <= set(induced["gene"])


@pytest.mark.parametrize(
    ("study", "sample", "levels", "statuses"),
    [
        ("velmeshev_asd", "donor", '"ASD", "Control"', ["ok", "ok", "ok"]),
        ("tal1_chimera", "sample", '"Tal1_KO", "WT"', ["not_estimable", "ok", "ok"]),
    ],
)
def test_each_cell_type_is_tested_where_it_can_be(shared, study, sample, levels, statuses):
    cells, keys = {"counts": str(shared / f"cells/{study}.h5ad")}, {"sample": sample, "by": "cell_type"}
    _, summary = run_tables("~ condition", f'versus("condition", {levels})', cells=cells, pseudobulk=keys)
    assert summary["status"].to_list() == statuses
    assert (summary["n_tested"] > 100).to_list() == [status == "ok" for status in statuses]


def test_fission_answers_the_joint_test(shared):
    files = {
        "counts": str(shared / "samples/fission/counts.tsv.gz"),
        "samples": str(shared / "samples/fission/samples.tsv"),
    }
    results, _ = run_tables("~ strain * C(minute)", 'term("strain:minute")', pseudobulk=files)
    tested = results.drop_nulls("p_value")
    assert tested.height > 5000
    assert tested.filter(status="ok")["df_num"].unique().to_list() == [5]
    assert "SPBC2F12.09c" in tested.sort("p_value")["gene"][:10]


def test_init_takes_the_options_that_a_refusal_asks_for(capsys):
    Path("counts.csv").write_text("gene;s1;s2;s3;s4\nA;1,500;2;3;4\nB;5;6;7;8\nC;9;8;7;6\nD;1;1;1;1\n")
    Path("samples.csv").write_text("sample;condition\ns1;ctrl\ns2;ctrl\ns3;stim\ns4;stim\n")
    assert main(["init", "counts.csv", "samples.csv", "--decimal", ","]) == 2
    assert "fractional" in capsys.readouterr().err
    assert main(["init", "counts.csv", "samples.csv", "--decimal", ",", "--fractional"]) == 0
    Path("spec.toml").write_text(capsys.readouterr().out, encoding="utf-8")
    assert main(["check", "spec.toml"]) == 0
    assert main(["init", str(SPECS.parent / "examples/data/pbmc.h5ad"), "--layout", "long"]) == 2


def test_a_finished_fit_is_never_lost(monkeypatch, capsys, tmp_path):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pbframe.report.contents.report_text", fail)
    assert main(["run", GROUPS]) == 2
    assert "report.html is missing" in capsys.readouterr().err
    results = pl.read_parquet("groups_results/results.parquet")
    monkeypatch.setitem(formats.WRITERS, "csv", fail)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert main(["run", GROUPS, "--format", "csv"]) == 2
    assert pl.read_parquet(capsys.readouterr().err.rpartition("kept in ")[2].strip().rstrip(".")).equals(results)
