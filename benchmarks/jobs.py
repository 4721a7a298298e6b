"""One measurement for speed.py, in a process of its own. Prints its result and its peak megabytes as JSON."""

import json
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from running import best
from simulated import TREATED, WORKLOADS, atlas, frames, study

import pbframe as pb

KEYS = {"sample": "donor", "by": "cell_type"}
CELL_SPEC = pb.DesignSpec("~ condition * state + (1 | donor)", contrast=pb.term("condition:state"))


def fit(workload: str | list, test: str = "robust_ql") -> float:
    """From frames in memory to results, for every gene."""
    made = study(*(WORKLOADS[workload] if isinstance(workload, str) else workload))
    spec, tables = made.spec(min_count=0, test=test), frames(made.counts, **made.columns)
    return best(lambda: spec.fit(*tables).results)


def sums(path: str, detected: bool = False) -> float:
    return best(lambda: pb.scan_cells(path).pseudobulk(**KEYS, detected=detected).collect())


def read(name: str) -> float:
    path = Path(name)
    if path.name.startswith("samples"):
        genes = {"transcripts": path.with_name("obs_genes.csv")} if path.name == "samples_salmon" else {}
        return best(lambda: pb.read_pseudobulk(path, **genes).collect())
    metadata = [path.with_name("obs.parquet")] if path.name.startswith(("10x", "cells_")) else []
    return best(lambda: pb.scan_cells(path, *metadata).pseudobulk(**KEYS).collect())


def files_to_results(files: int) -> float:
    sources = {f"file{number}": atlas() for number in range(files)}
    spec = pb.DesignSpec("~ age + condition", contrast=TREATED)
    return best(lambda: spec.fit(pb.scan_cells(sources).pseudobulk(**KEYS)).results)


def single_cells(count: int) -> float:
    import polars as pl

    cells = pb.scan_cells(atlas()).filter(pl.int_range(pl.len()) < count).per_cell("donor")
    CELL_SPEC.fit(cells.filter_genes(pl.col("gene") < "g00050"))
    return best(partial(CELL_SPEC.fit, cells), warm=True)


def fit_and_after(spec: str, folder: str) -> list[float]:
    """The seconds of a command's fit, and of all that follows it."""
    from pbframe.cli import main

    marks, real = [], pb.DesignSpec.fit

    def timed(*given: object, **named: object) -> pb.Fit:
        marks.append(time.perf_counter())
        found = real(*given, **named)
        marks.append(time.perf_counter())
        return found

    with (
        patch.object(pb.DesignSpec, "fit", timed),
        patch.object(sys, "argv", ["pbframe", "run", spec, "--out", folder]),
    ):
        assert main() == 0
    return [marks[1] - marks[0], time.perf_counter() - marks[1]]


def peak_megabytes() -> int:
    """Linux's own figure, since `getrusage` would count the memory of the process that started this one."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps([globals()[name](*arguments), peak_megabytes()]))
