"""Time pbframe beside its peers in one run: `python benchmarks/speed.py PEER_PYTHON [PART ...]`.

PEER_PYTHON is the interpreter of a venv with edgepython, crest-sc, scanpy, brisc, formulaic, polars and pyarrow.
The parts are fits, sums, formats, mixed, scaling, features and start. Each measurement has a process of its own.
"""

import json
import re
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from inputs import SHARED, show, tables, workload

PEER = sys.argv[1]
JOBS = Path(__file__).with_name("jobs.py")
TOO_SLOW = {"paired": 10}  # the peer gets this fraction of the genes, and its time is multiplied
# dream cannot be installed beside the other peers. These were measured together on another machine.
DREAM_SECONDS_A_GENE, EDGEPYTHON_BESIDE_DREAM = {"pooled": 0.119, "biobank": 0.409}, 1.43


def output(*command: object, cwd: Path | None = None) -> str:
    return subprocess.run([*map(str, command)], cwd=cwd, check=True, capture_output=True, text=True).stdout


def job(*arguments: object, python: str = sys.executable) -> tuple[float, int]:
    """Seconds and peak megabytes."""
    return tuple(json.loads(output(python, JOBS, json.dumps(arguments, default=str)).splitlines()[-1]))


@cache
def peer_fit(method: str, name: str) -> float:
    folder, share = workload(name), TOO_SLOW.get(name, 1)
    if share > 1:
        lines = (folder / "counts.tsv").read_text().splitlines(keepends=True)
        whole, folder = folder, folder.parent / f"{name}_part"
        folder.mkdir(exist_ok=True)
        (folder / "counts.tsv").write_text("".join(lines[: 1 + len(lines) // share]))
        for file in ("samples.tsv", "formula.txt"):
            (folder / file).write_text((whole / file).read_text())
    repeats = 3 if name in ("small", "cohort") else 1
    return share * min(float(output(PEER, "peers.py", method, folder, cwd=SHARED / "bench")) for _ in range(repeats))


def row(name: str, ours: tuple[float, int], peer: str, seconds: float) -> dict[str, object]:
    return {
        "workload": name,
        "seconds": ours[0],
        "peak MB": ours[1],
        "peer": peer,
        "its seconds": seconds,
        "ratio": seconds / ours[0],
    }


def fits() -> None:
    rows = [
        row(name, job("fit", name, {}), "edgePython", peer_fit("edgepython", name))
        for name in ("small", "cohort", "population", "paired")
    ]
    rows.append(
        row("screen", job("fit", "screen", {}), "edgePython on population", peer_fit("edgepython", "population"))
    )
    for name in ("cohort", "population"):
        rows.append(row(f"{name}, `wald`", job("fit", name, {"test": "wald"}), "CREST", peer_fit("crest", name)))
    show(rows)


def sums() -> None:
    def peer(method: str, path: Path) -> float:
        said = (output(PEER, "peers_aggregate.py", method, path, cwd=SHARED / "bench") for _ in range(2))
        return min(float(re.findall(r"([\d.]+) s,", text)[-1]) for text in said)

    folder, rows = workload("cells"), []
    for file in ("cells.h5ad", "cells_gzip.h5ad"):
        seconds, fastest = min((peer(method, folder / file), method) for method in ("scanpy", "brisc"))
        rows.append(
            row(file, job("sums", folder / file), fastest, seconds) | {"h5py reading": peer("read", folder / file)}
        )
    ours = job("sums", folder / "counts.parquet", folder / "cells.parquet")
    show([*rows, row("long parquet", ours, "polars join and group_by", peer("polars", folder))])


def formats() -> None:
    folder = workload("cells").parent / "formats"
    if not folder.exists():
        job("write_formats", folder)
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("obs"))
    show(
        [row(path.name, job("read", path), "usual reader", job("usual_reader", path, python=PEER)[0]) for path in paths]
    )


def mixed() -> None:
    script = """
    suppressMessages(library(glmmTMB)); counts <- as.matrix(read.delim(commandArgs(TRUE)[1], row.names = 1))
    samples <- read.delim(commandArgs(TRUE)[2]); samples$depth <- log(colSums(counts))
    one <- function(g) glmmTMB(y ~ condition + offset(depth) + (1 | donor), cbind(samples, y = counts[g, ]), nbinom2)
    invisible(one(1)); cat(system.time(for (g in 1:40) suppressWarnings(one(g)))[["elapsed"]] / 40)
    """
    folder, genes = workload("cohort").parent, 10_000
    ours = job("shaped", "mixed", 20, genes, folder)
    per_gene = float(output("Rscript", "-e", script, folder / "mixed_counts.tsv", folder / "mixed_samples.tsv"))
    rows = [row("20 donors x 3, 10,000 genes", ours, "glmmTMB, scaled from 40 genes", per_gene * genes)]
    machine = peer_fit("edgepython", "cohort") / EDGEPYTHON_BESIDE_DREAM
    for name, seconds in DREAM_SECONDS_A_GENE.items():
        dream = machine * seconds * tables(workload(name))[0].height
        rows.append(row(name, job("fit", name, {}), "dream, scaled from another machine", dream))
    show(rows)


def scaling() -> None:
    pairs = {
        "genes: 5,000 to 50,000": (("shaped", "groups", 100, 5_000), ("shaped", "groups", 100, 50_000)),
        "samples: 300 to 3,000": (("shaped", "groups", 300, 10_000), ("shaped", "groups", 3_000, 10_000)),
        "paired donors: 100 to 1,000": (("shaped", "paired", 100, 10_000), ("shaped", "paired", 1_000, 10_000)),
        "random donors: 30 to 300": (("shaped", "mixed", 30, 5_000), ("shaped", "mixed", 300, 5_000)),
        "targets: 300 to 3,000": (("shaped", "screen", 300, 3_000), ("shaped", "screen", 3_000, 3_000)),
        "cells, files to results: 100,000 to 1,000,000": (("atlas", 1), ("atlas", 10)),
    }
    rows = []
    for name, sizes in pairs.items():
        (before, memory_before), (after, memory_after) = (job(*size) for size in sizes)
        rows.append({"growth": name, "seconds": before, "then": after, "ratio": after / before})
        rows[-1] |= {"peak MB": f"{memory_before}, then {memory_after}"}
    show(rows)


def features() -> None:
    print(output(sys.executable, JOBS, json.dumps(["features"])).rsplit("\n", 2)[0])


def start() -> None:
    def best(*command: object) -> float:
        times = []
        for _ in range(7):
            started = time.perf_counter()
            output(*command)
            times.append(time.perf_counter() - started)
        return min(times)

    commands = {f"`import {name}`": (sys.executable, "-c", f"import {name}") for name in ("polars", "pbframe")}
    commands["`pbframe --help`"] = (sys.executable, "-m", "pbframe", "--help")
    spec = Path(__file__).parents[1] / "specs" / "stratified.toml"
    commands["`pbframe check specs/stratified.toml`"] = (sys.executable, "-m", "pbframe", "check", spec)
    out = workload("small").parent / "stratified_results"
    commands["`pbframe run specs/stratified.toml`"] = (sys.executable, "-m", "pbframe", "run", spec, "--out", out)
    show([{"command": name, "seconds": best(*command)} for name, command in commands.items()])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fits, sums, formats, mixed, scaling, features, start)}
    for name in sys.argv[2:] or parts:
        parts[name]()
