"""Run a spec file."""

from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from pbframe.api.check import Check
from pbframe.api.fit import Fit
from pbframe.api.spec import DesignSpec
from pbframe.api.writing import table_files, table_writers
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.names import is_donor_like
from pbframe.io.files import PathLike, existing
from pbframe.io.output.folder import OutputFolder, Writer
from pbframe.specfile.cluster import dask_executor
from pbframe.specfile.document import SpecFile
from pbframe.specfile.fingerprints import fingerprint

REPORT, RESOLVED = "report.html", "spec.resolved.toml"


def run(path: PathLike, *, executor: Executor | None = None) -> Fit:
    """Fit what a spec file describes. Nothing is written."""
    spec = SpecFile.read(path)
    return spec.design.fit(spec.pseudobulk(), executor=executor)


def check(path: PathLike) -> Check:
    spec = SpecFile.read(path)
    return spec.design.check(spec.pseudobulk())


def run_to_folder(path: PathLike, folder: Path, format: str, scheduler: str | None = None) -> Fit:
    """Fit a spec file, and write its tables, its report and all that is needed to repeat it."""
    spec = SpecFile.read(path)
    output = OutputFolder.ready_for(folder, [*table_files(format), REPORT, RESOLVED])
    with nullcontext() if scheduler is None else dask_executor(scheduler) as executor:
        bulk = spec.pseudobulk()
        facts = {"spec": fingerprint(existing(path)), "inputs": [fingerprint(source) for source in bulk.sources]}
        fit = spec.design.fit(bulk, executor=executor)
    design = _with_unit(fit, bulk)
    resolved = spec.resolved(bulk, design, output.path)
    extras: dict[str, Writer] = {REPORT: fit.report, RESOLVED: lambda file: file.write_text(resolved, encoding="utf-8")}
    output.publish(table_writers(fit, format) | extras, {"design": design.to_dict(), **facts})
    return fit


def _with_unit(fit: Fit, bulk: Pseudobulk) -> DesignSpec:
    """Naming the unit would turn a second numbered donor-like term from a factor into a slope, so then it is left."""
    unit, types = fit.check.unit, bulk.samples.schema
    if any(name != unit and is_donor_like(name) and types[name].is_integer() for name in fit.spec.model.variables):
        return fit.spec
    return replace(fit.spec, unit=unit)
