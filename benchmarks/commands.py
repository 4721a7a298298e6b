"""Time the command line as whole processes: what a user waits for."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import tomli_w
from running import PEERS, best, main, output, required, seconds, show
from simulated import TREATED, WORK, Study, atlas, study
from speed import job

import pbframe as pb

PBFRAME, TOY = (sys.executable, "-m", "pbframe"), Path(__file__).parents[1] / "specs" / "stratified.toml"


def new_folder() -> Path:
    shutil.rmtree(WORK / "results", ignore_errors=True)
    return WORK / "results"


def spec_file(spec: pb.DesignSpec, **tables: dict[str, str]) -> Path:
    (path := WORK / "spec.toml").write_text(tomli_w.dumps({"version": 1, **tables, "design": spec.to_dict()}))
    return path


def stored(made: Study) -> Path:
    WORK.mkdir(exist_ok=True)
    made.bulk().write(WORK / "sums.parquet")
    return spec_file(made.spec(), pseudobulk={"counts": "sums.parquet"})


def whole() -> None:
    """The two take turns, so that both meet the machine in the same state."""
    design = pb.DesignSpec("~ age + condition", contrast=TREATED)
    spec = spec_file(design, cells={"counts": atlas().name}, pseudobulk={"sample": "donor", "by": "cell_type"})
    commands = {
        "`pbframe run`": (*PBFRAME, "run", spec, "--out", WORK / "results"),
        "`pbframe run --threads 1`": (*PBFRAME, "run", spec, "--out", WORK / "results", "--threads", 1),
        "scanpy and edgePython": (required("peers"), "-W", "ignore", PEERS, atlas(), WORK / "peers.csv"),
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(4):
        for name, command in commands.items():
            new_folder()
            before = sum(os.times()[2:4])
            runs[name].append((seconds(lambda command=command: output(*command)), sum(os.times()[2:4]) - before))
    slowest = min(runs["scanpy and edgePython"])[0]
    fastest = {name: min(times) for name, times in runs.items()}
    show([{"command": n, "seconds": s, "CPU seconds": cpu, "ratio": slowest / s} for n, (s, cpu) in fastest.items()])


def large() -> None:
    rows = []
    for name, shape, runs in (
        ("30 cell types × 100 paired donors × 5,000 genes", ("paired", 200, 5_000, 30), 3),
        ("A screen of 11,000 targets × 500 genes", ("screen", 33_030, 500), 1),
    ):
        spec = stored(study(*shape))
        (fit, after), peak = min(
            (job("fit_and_after", spec, new_folder()) for _ in range(runs)), key=lambda run: sum(run[0])
        )
        rows.append({"study": name, "fit": fit, "tables and report": after, "peak MB": peak})
    show(rows)


def first_run() -> float:
    """From a copy of the package, which has compiled nothing yet."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(pb.__file__).parent, Path(folder, "pbframe"), ignore=shutil.ignore_patterns("__pycache__"))
        output(sys.executable, "-m", "compileall", folder)  # as pip does
        return seconds(lambda: output(*PBFRAME, "run", TOY, cwd=folder, env=os.environ | {"PYTHONPATH": folder}))


def start() -> None:
    commands = {
        "`import pbframe`": (sys.executable, "-c", "import pbframe"),
        "`pbframe --help`": (*PBFRAME, "--help"),
        "`pbframe check specs/stratified.toml`": (*PBFRAME, "check", TOY),
        "`pbframe run specs/stratified.toml`": (*PBFRAME, "run", TOY, "--out", new_folder()),
    }
    times = {name: best(lambda command=command: output(*command)) for name, command in commands.items()}
    times["The same, the first time"] = min(first_run() for _ in range(3))
    show([{"command": name, "seconds": value} for name, value in times.items()])


if __name__ == "__main__":
    main(whole, large, start)
