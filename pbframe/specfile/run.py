"""Run a spec file."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from pbframe.api.check import Check
from pbframe.api.fit import Fit
from pbframe.api.spec import DesignSpec
from pbframe.api.writing import prepared, table_files, table_makers
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.names import is_donor_like
from pbframe.errors import PbframeError
from pbframe.io.files import PathLike, existing
from pbframe.io.output.drafts import drafted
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


@dataclass(frozen=True)
class FinishedRun:
    """A fit, and its files ready to be written."""

    fit: Fit
    output: OutputFolder
    writers: dict[str, Writer]
    faults: list[str]  # why other files could not be made
    facts: dict[str, Any]

    def publish(self) -> None:
        """Whatever goes wrong, the results are kept, and the error says where."""
        try:
            self.output.publish(self.writers, self.facts)
        except PbframeError as error:
            raise PbframeError(f"{error} {self._rescue()}".strip()) from error
        if self.faults:
            rescued = "" if any(name.startswith("results.") for name in self.writers) else self._rescue()
            raise PbframeError(
                " ".join([f"Wrote all but some files to {self.output.path}.", *self.faults, rescued]).strip()
            )

    def _rescue(self) -> str:
        with suppress(OSError, PbframeError):
            path = Path(mkdtemp(prefix="pbframe-"), "results.parquet")
            with drafted(path) as draft:
                self.fit.results.write_parquet(draft)
            return f"The results are kept in {path}."
        return ""


def run_to_folder(
    path: PathLike,
    folder: Path,
    format: str,
    scheduler: str | None = None,
    while_writing: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Fit:
    """Fit a spec file, and write its tables, its report and all that is needed to repeat it."""
    spec = SpecFile.read(path)
    output = OutputFolder.ready_for(folder, [*table_files(format), REPORT, RESOLVED])
    with nullcontext() if scheduler is None else dask_executor(scheduler) as executor:
        bulk = spec.pseudobulk()
        facts = {"spec": fingerprint(existing(path)), "inputs": [fingerprint(source) for source in bulk.sources]}
        fit = spec.design.fit(bulk, executor=executor)
    design = _with_unit(fit, bulk)
    texts = {REPORT: partial(_report_text, fit), RESOLVED: partial(spec.resolved, bulk, design, output.path)}
    makers = table_makers(fit, format) | {name: partial(_text_writer, text) for name, text in texts.items()}
    finished = FinishedRun(fit, output, *prepared(makers), {"design": design.to_dict(), **facts})
    with while_writing():
        finished.publish()
    return fit


def _report_text(fit: Fit) -> str:
    from pbframe.report.contents import report_text

    return report_text(fit)


def _text_writer(text: Callable[[], str]) -> Writer:
    return partial(Path.write_text, data=text(), encoding="utf-8")


def _with_unit(fit: Fit, bulk: Pseudobulk) -> DesignSpec:
    """Naming the unit would turn a second numbered donor-like term from a factor into a slope, so then it is left."""
    unit, types = fit.check.unit, bulk.samples.schema
    if any(name != unit and is_donor_like(name) and types[name].is_integer() for name in fit.spec.model.variables):
        return fit.spec
    return replace(fit.spec, unit=unit)
