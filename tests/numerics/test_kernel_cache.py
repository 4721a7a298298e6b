"""Compiled kernels stay current, and work wherever and however Python runs them."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb

PROBE = """
import numpy as np
from pbframe.numerics.likelihood import Dispersion, moments as kernel
print(kernel(np.zeros((1, 1)), Dispersion(np.zeros(1), np.ones(1)))[0].item(), sum(kernel.stats.cache_hits.values()))
"""


def probe(folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-c", PROBE], cwd=folder, env=inherited | environment, capture_output=True, text=True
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
