"""Compiled kernels stay current, and work wherever and however Python runs them."""

import hashlib
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb

PROBE = """
import numpy as np
from pbframe.numerics.likelihood import Dispersion, moments, _fill_moments as kernel
print(moments(np.zeros((1, 1)), Dispersion(np.zeros(1), np.ones(1)))[0].item(), sum(kernel.stats.cache_hits.values()))
"""


def probe(folder, before="", **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-c", before + PROBE], cwd=folder, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(Path(pb.__file__).parent, tmp_path / "pbframe", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_kernels_are_cached_until_a_callee_in_another_file_changes(installed):
    assert [probe(installed), probe(installed)] == [["1.0", "0"], ["1.0", "1"]]
    callee = installed / "pbframe/numerics/elementary.py"
    callee.write_text(
        callee.read_text(encoding="utf-8").replace("return (1.0 + (r +", "return (2.0 + (r +"), encoding="utf-8"
    )
    assert probe(installed) == ["2.0", "0"]


def test_kernels_run_with_no_writable_cache(installed):
    # A file in the folder's place stops even root.
    blocked = installed / "pbframe/numerics/__pycache__"
    blocked.touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(blocked))
    assert [probe(installed, **nowhere)[0] for _ in range(2)] == ["1.0", "1.0"]


def test_a_damaged_or_swapped_cache_file_only_costs_a_compile(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    probe(tmp_path, **cache)
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    other = pickle.dumps(("another signature", pickle.loads(whole[32:])[1]))
    for content in (whole[:100], whole[:-9] + bytes(9), hashlib.sha256(other).digest() + other):
        file.write_bytes(content)
        assert probe(tmp_path, **cache) == ["1.0", "0"]
    assert probe(tmp_path, **cache) == ["1.0", "1"]


def test_a_full_cache_only_costs_a_compile(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))"
    assert probe(tmp_path, limit, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == ["1.0", "0"]
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_during_the_first_compile_is_quiet(tmp_path, sent, code):
    spec = Path(__file__).parents[2] / "specs/groups.toml"
    command, cache = [sys.executable, "-m", "pbframe", "run", spec], {"NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | cache, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not any(tmp_path.rglob("*.nbc")):
            time.sleep(0.05)
        run.send_signal(sent)
        assert ("Traceback" in run.communicate()[1], run.returncode) == (False, code)


FORKED = """
import multiprocessing, polars as pl, pbframe as pb
def work():
    from pbframe.io import forks
    forks.PROBE_SECONDS = 2
    try:
        print(pb.read_pseudobulk(pl.DataFrame({"gene": ["A", "B"], "s1": [1, 2]})).samples.height, flush=True)
    except pb.PbframeError as error:
        print("spawn" in str(error), flush=True)
for _ in range(2):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    pl.read_csv(b"a\\n1\\n2\\n").group_by("a").len()
"""


def test_a_fork_is_refused_only_once_the_parent_has_used_polars():
    assert subprocess.run([sys.executable, "-c", FORKED], capture_output=True).stdout.split() == [b"1", b"True"]


def test_concurrent_fits_agree():
    bulk, spec = simulated_bulk(sample_table(60), 2000), pb.DesignSpec("~ condition", contrast=TREATED)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: spec.fit(bulk).results, range(4))
    assert all(first.equals(other) for other in others)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_in_a_forked_child_and_polars_is_refused_there():
    bulk, spec = simulated_bulk(sample_table(60), 2000), pb.DesignSpec("~ condition", contrast=TREATED)
    expected = spec.fit(bulk).results
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert spec.fit(bulk, executor=pool).results.equals(expected)
        with pytest.raises(pb.PbframeError, match="spawn"):
            pool.submit(pb.read_pseudobulk, "counts.tsv").result(timeout=60)
