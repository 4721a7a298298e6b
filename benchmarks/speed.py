"""Time pbframe's fits and readers beside its peers, in one run."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
from formats import written
from running import best, main, output, peer, show
from simulated import WORK, WORKLOADS, atlas, frames, study

PAIRED_SHARE = 20  # the peer gets one in so many genes of `paired`, and its time is multiplied
# dream cannot be installed beside the other peers. These were measured together on another machine.
DREAM_SECONDS_A_GENE, EDGEPYTHON_BESIDE_DREAM = {"pooled": 0.119, "biobank": 0.409}, 1.43
GLMMTMB = """
suppressMessages(library(glmmTMB)); counts <- as.matrix(read.csv(commandArgs(TRUE)[1], row.names = 1))
samples <- read.csv(commandArgs(TRUE)[2]); samples$depth <- log(colSums(counts))
one <- function(g) glmmTMB(y ~ condition + offset(depth) + (1 | donor), cbind(samples, y = counts[g, ]), nbinom2)
invisible(one(1)); cat(system.time(for (g in 1:40) suppressWarnings(one(g)))[["elapsed"]] / 40)
"""
TXIMPORT = """
files <- Sys.glob(file.path(commandArgs(TRUE)[1], "*/quant.sf")); genes <- read.csv(commandArgs(TRUE)[2])
cat(system.time(tximport::tximport(files, "salmon", tx2gene = genes, dropInfReps = TRUE))[["elapsed"]])
"""


def job(*arguments: object) -> list:
    """What a function of jobs.py returns, and its peak megabytes."""
    said = output(sys.executable, Path(__file__).with_name("jobs.py"), json.dumps(arguments, default=str))
    return json.loads(said.splitlines()[-1])


def row(name: str, ours: list, other: str = "", seconds: float | None = None) -> dict[str, object]:
    found = {"workload": name, "seconds": ours[0], "peak MB": ours[1]}
    return found | {"peer": other, "its seconds": seconds, "ratio": seconds and seconds / ours[0]}


def peer_fit(method: str, name: str) -> float:
    made, share = study(*WORKLOADS[name]), PAIRED_SHARE if name == "paired" else 1
    return share * peer("fit_seconds", method, made.counts[:, ::share], made.formula, made.columns)


def fits() -> None:
    names = ("small", "cohort", "population", "paired")
    rows = [row(name, job("fit", name), "edgePython", peer_fit("edgePython", name)) for name in names]
    rows.append(row("cohort, `wald`", job("fit", "cohort", "wald"), "CREST", peer_fit("CREST", "cohort")))
    show([*rows, *(row(name, job("fit", name)) for name in ("screen", "two factors"))])


def mixed() -> None:
    made, paths = study(*WORKLOADS["repeated"]), [WORK / "counts.csv", WORK / "samples.csv"]
    WORK.mkdir(exist_ok=True)
    for frame, path in zip(frames(made.counts, **made.columns), paths, strict=True):
        frame.write_csv(path)
    glmmtmb = float(output("Rscript", "-e", GLMMTMB, *paths)) * made.counts.shape[1]
    rows = [row("repeated", job("fit", "repeated"), "glmmTMB, scaled from 40 genes", glmmtmb)]
    machine = peer_fit("edgePython", "cohort") / EDGEPYTHON_BESIDE_DREAM
    for name, seconds in DREAM_SECONDS_A_GENE.items():
        rows.append(row(name, job("fit", name), "dream, scaled", machine * seconds * WORKLOADS[name][2]))
    show(rows)


def sums() -> None:
    def only_read(path: Path) -> None:
        with h5py.File(path) as file:
            for array in (file["X/data"], file["X/indices"]):
                for start in range(0, len(array), 2**21):
                    array[start : start + 2**21]

    rows = [
        row(path.name, job("sums", path), "brisc", peer("brisc_seconds", path))
        | {"h5py reading": best(lambda path=path: only_read(path))}
        for path in (atlas(), atlas().with_name("cells_gzip.h5ad"))
    ]
    show([*rows, row("cells.h5ad, `detected=True`", job("sums", atlas(), True))])


def formats() -> None:
    def usual(path: Path) -> float:
        if path.name == "samples_salmon":
            return float(output("Rscript", "-e", TXIMPORT, path, path.with_name("obs_genes.csv")))
        return peer("usual_seconds", path)

    show([row(path.name, job("read", path), "usual reader", usual(path)) for path in written()])


def single_cells() -> None:
    import anndata
    from jobs import CELL_SPEC

    import pbframe as pb

    whole, rows = anndata.read_h5ad(atlas()), []
    sizes = np.asarray(whole.X.sum(axis=1), dtype=float).ravel()
    whole = whole[:, np.argsort(-whole.X.getnnz(axis=0))[:3_000:10]].copy()
    for count in (2_000, 100_000):
        cells, obs = whole[:count].copy(), whole.obs[:count]
        ours = best(lambda cells=cells: CELL_SPEC.fit(pb.scan_cells(cells).per_cell("donor")))
        treated = obs["condition"] == "treated"
        design = np.column_stack([np.ones(count), treated, obs["state"], treated * obs["state"]])
        theirs, _ = peer("cell_model", cells.X.toarray(), design, obs["donor"].to_numpy(str), sizes[:count])
        rows.append(row(f"300 genes of {count:,} cells", [ours, None], "`glm_sc_fit`", theirs))
    show([*rows, *(row(f"20,000 genes of {n:,} cells, from h5ad", job("single_cells", n)) for n in (10_000, 100_000))])


def scaling() -> None:
    pairs = {
        "Genes: 5,000 to 50,000": [("fit", ["adjusted", 100, genes]) for genes in (5_000, 50_000)],
        "Samples: 300 to 3,000": [("fit", ["adjusted", samples, 10_000]) for samples in (300, 3_000)],
        "Paired donors: 100 to 1,000": [("fit", ["paired", samples, 10_000]) for samples in (200, 2_000)],
        "Random donors: 30 to 300": [("fit", ["repeated", samples, 5_000]) for samples in (90, 900)],
        "Cells, from files to results: 100,000 to 1,000,000": [("files_to_results", files) for files in (1, 10)],
    }
    rows = []
    for name, sizes in pairs.items():
        (before, memory_before), (after, memory_after) = (job(*size) for size in sizes)
        rows.append({"growth": name, "seconds": before, "then": after, "ratio": after / before})
        rows[-1] |= {"peak MB": f"{memory_before}, then {memory_after}"}
    show(rows)


if __name__ == "__main__":
    main(fits, mixed, sums, formats, single_cells, scaling)
