"""Which threads do the work, and what the user is told meanwhile."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from simulate import TREATED, sample_table, simulated_bulk
from threadpoolctl import threadpool_info

import pbframe as pb
from pbframe import progress, tasks, threads
from pbframe.buffers import Buffers
from pbframe.cli import main

STRATIFIED = Path(__file__).parents[1] / "specs" / "stratified.toml"
VARIABLES = ("PBFRAME_THREADS", "SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS")


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def workers(monkeypatch):
    """The threads that ran a task."""
    seen, run = set(), tasks._run
    monkeypatch.setattr(tasks, "_run", lambda *given: (seen.add(threading.current_thread().name), run(*given))[1])
    return seen


@pytest.mark.parametrize(
    ("values", "count"), [(("3", "5", "7"), 3), (("", "5", "7"), 5), (("", "", "7,2"), 7), (("", "many", " 7"), 7)]
)
def test_the_first_variable_that_is_set_decides(values, count, monkeypatch):
    for name, value in zip(VARIABLES, values, strict=True):
        monkeypatch.setenv(name, value)
    assert threads.default_thread_count() == count


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_bad_number_of_threads_is_refused(value, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        main(["run", str(STRATIFIED), f"--threads={value}"])
    assert "no number of threads" in capsys.readouterr().err
    monkeypatch.setenv("PBFRAME_THREADS", value)
    with pytest.raises(pb.PbframeError, match="PBFRAME_THREADS"):
        pb.run(STRATIFIED)


def test_the_users_pool_does_all_the_work_and_its_limit_outlasts_it(workers, tmp_path, monkeypatch):
    monkeypatch.setenv("PBFRAME_THREADS", "4")
    with ThreadPoolExecutor(1, "theirs") as pool:
        fit = pb.run(STRATIFIED, executor=pool)
    fit.report(tmp_path / "report.html"), fit.write(tmp_path / "out"), fit.across.average, fit.calibrate(2)
    assert "theirs_0" in workers and not any(name.startswith("pbframe") for name in workers)
    assert_frame_equal(pb.run(STRATIFIED).results, fit.results, check_exact=True)
    assert any(name.startswith("pbframe") for name in workers)


def test_the_command_limits_the_libraries_too(tmp_path):
    script = (
        "import json, threading, threadpoolctl; from pbframe.cli import main; main(); import polars;"
        "own = [thread for thread in threading.enumerate() if thread.name.startswith('pbframe')];"
        "pools = {pool['num_threads'] for pool in threadpoolctl.threadpool_info()};"
        "print(json.dumps([len(own), polars.thread_pool_size(), *pools]))"
    )
    command = [sys.executable, "-c", script, "run", STRATIFIED, "--out", tmp_path, "--threads", "1"]
    said = subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | {VARIABLES[0]: "4"})
    assert json.loads(said.stdout.splitlines()[-1]) == [0, 1, 1]


def test_blas_is_serial_inside_a_task_and_as_it_was_afterwards():
    def sizes(_=None):
        return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]

    before = sizes()
    with threads.using(threads.Threads(2)):
        assert list(tasks.ordered_map(sizes, range(2))) == [[1] * len(before)] * 2
    with ThreadPoolExecutor(2) as pool:  # two analyses at once, which end in any order
        list(pool.map(lambda _: pb.run(STRATIFIED), range(4)))
    assert sizes() == before


@pytest.mark.parametrize("size", [1, 2, 3])
def test_tasks_may_map_tasks_on_a_pool_that_is_full(size):
    def row(first):
        return sum(tasks.ordered_map(lambda second: first * second, range(20)))

    with ThreadPoolExecutor(size) as pool:
        assert list(tasks.ordered_map(row, range(20), pool)) == [190 * first for first in range(20)]


def test_a_report_of_many_large_strata_does_not_wait_for_itself(tmp_path, monkeypatch):
    """Each stratum's residuals are several blocks, and polars asks for them from a thread of its own."""
    monkeypatch.setenv("PBFRAME_THREADS", "2")
    bulk = simulated_bulk(sample_table(3600, kind=np.arange(3600) // 900), genes=70, by="kind")
    assert pb.DesignSpec("~ condition", contrast=TREATED).fit(bulk).report(tmp_path / "report.html").stat().st_size


def test_a_log_hears_of_long_work_only(monkeypatch, capsys):
    assert list(progress.with_progress(range(3), "Fitting", 3)) == [0, 1, 2] and not capsys.readouterr().err
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", -1)
    assert list(progress.with_progress(range(3), "Fitting", 3)) == [0, 1, 2]
    assert capsys.readouterr().err == "pbframe: Fitting: 1 of 3 done\n"


def test_a_buffer_is_reused_only_once_no_view_of_it_is_left():
    buffers = Buffers(size=800, most=2)
    view = buffers.array((10, 10))[3:]
    address = view.ctypes.data - 240
    other = buffers.array((10, 10))
    assert not np.shares_memory(view, other)
    del view
    assert buffers.array((90,)).ctypes.data == address
