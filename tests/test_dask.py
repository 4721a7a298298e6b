"""A cluster of two worker processes on loopback gives the local results."""

import os
import threading
import time
from concurrent.futures import CancelledError, Executor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pbframe as pb
from pbframe import tasks
from pbframe.cli import main
from pbframe.specfile.cluster import dask_executor

distributed = pytest.importorskip("distributed")

SPECS = Path(__file__).parents[1] / "specs"


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_as_local(results, spec):
    assert_frame_equal(results, pb.run(spec).results, rel_tol=1e-9, abs_tol=0)


def test_the_scheduler_option(client, tmp_path):
    spec = SPECS / "stratified.toml"
    assert main(["run", str(spec), "--out", str(tmp_path), "--scheduler", client.scheduler.address]) == 0
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 3
    assert_as_local(pl.read_parquet(tmp_path / "results.parquet"), spec)


def test_a_cluster_that_gives_up_is_a_users_error(client):
    with pytest.raises(pb.PbframeError, match="gave up the work"), dask_executor(client.scheduler.address):
        raise CancelledError


def test_a_random_intercept(client):
    spec = SPECS / "random_intercept.toml"
    assert_as_local(pb.run(spec, executor=client.get_executor()).results, spec)


class Fatal(Executor):
    """The first worker to run the third task ends its own process inside it. Each attempt logs its process."""

    def __init__(self, executor, log):
        self.executor, self.log, self.submitted, self.lock = executor, log, 0, threading.Lock()

    def submit(self, task, item):
        log = self.log

        def attempt(item):
            first = not log.exists()
            with log.open("a") as file:
                print(os.getpid(), file=file)
            result = task(item)
            if first:
                os._exit(1)
            return result

        with self.lock:
            self.submitted += 1
            return self.executor.submit(attempt if self.submitted == 3 else task, item)


def test_a_worker_that_ends_in_the_middle_of_a_task(client, tmp_path):
    spec, log, workers = SPECS / "stratified.toml", tmp_path / "attempts", set(client.run(os.getpid).values())
    fit = pb.run(spec, executor=Fatal(client.get_executor(pure=False), log))
    ended, *later = map(int, log.read_text().split())
    assert ended in workers
    assert later
    assert ended not in later
    assert_as_local(fit.results, spec)


def test_the_death_of_the_last_worker_ends_the_wait(monkeypatch):
    monkeypatch.setattr(tasks, "RESTART_SECONDS", 1)
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}, "processes": False}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", protocol="tcp", **options
        ) as cluster,
        distributed.Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        executor = client.get_executor(pure=False)
        assert list(tasks.ordered_map(abs, [-1], executor)) == [1]
        cluster.scale(0)
        while client.nthreads():
            time.sleep(0.05)
        with pytest.raises(pb.PbframeError, match="lost its last worker"):
            list(tasks.ordered_map(abs, [-2], executor))
