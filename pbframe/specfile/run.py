"""Run a spec file."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from pbframe.api.check import Check
from pbframe.api.fit import Fit
from pbframe.api.loading import load
from pbframe.api.spec import DesignSpec
from pbframe.api.writing import FitFiles, attempt_each, file_names
from pbframe.design.names import is_donor_like
from pbframe.errors import PbframeError
from pbframe.io.files import PathLike, existing
from pbframe.io.output.drafts import drafted
from pbframe.io.output.folder import OutputFolder, Writer
from pbframe.report.vega import bundling_meanwhile
from pbframe.specfile.asked import questions
from pbframe.specfile.cluster import dask_executor
from pbframe.specfile.document import SpecFile, sums_of
from pbframe.specfile.fingerprints import fingerprint
from pbframe.threads import threads_of, using

REPORT, RESOLVED = "report.html", "spec.resolved.toml"


def run(path: PathLike, *, executor: Executor | None = None) -> Fit:
    """Fit what a spec file describes. Any further tables that it asks for are in `answers`. Nothing is written."""
    spec = SpecFile.read(path)
    with using(threads_of(executor)):
        data = spec.data()
        asked, fit = questions(spec, sums_of(data)), spec.design.fit(data, executor=executor)
        return fit.including(**{name: question(fit) for name, question in asked.items()})


def check(path: PathLike) -> Check:
    spec = SpecFile.read(path)
    data = spec.data()
    questions(spec, sums_of(data))
    return spec.design.check(data)


def run_to_folder(
    path: PathLike,
    folder: Path,
    format: str,
    scheduler: str | None = None,
    while_writing: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Fit:
    """Fit a spec file, and write its tables, its report and all that is needed to repeat it."""
    spec = SpecFile.read(path)
    output = OutputFolder.ready_for(folder, [*file_names(format), REPORT, RESOLVED])
    with bundling_meanwhile(), nullcontext() if scheduler is None else dask_executor(scheduler) as executor:
        bulk = sums_of(data := spec.data())
        asked = questions(spec, bulk)
        OutputFolder.ready_for(folder, file_names(format, asked, data is not bulk))
        facts = {"spec": fingerprint(existing(path)), "inputs": [fingerprint(source) for source in bulk.sources]}
        fit = spec.design.fit(data, executor=executor)
    answers, faults = attempt_each({name: partial(question, fit) for name, question in asked.items()})
    fit, design = fit.including(**answers), _with_unit(fit)
    texts = {REPORT: partial(_report_text, fit), RESOLVED: partial(spec.resolved, bulk, design, output.path)}
    files = FitFiles.of(fit, format)
    faults += files.faults

    def batches() -> Iterator[Mapping[str, Writer]]:
        yield files.writers
        writers, failures = attempt_each({name: partial(_text_writer, text) for name, text in texts.items()})
        faults.extend(failures)
        yield writers

    with while_writing():
        try:
            output.publish(batches(), {**files.facts, "design": design.to_dict(), **facts})
        except PbframeError as error:
            raise PbframeError(f"{error} {_rescue(fit)}".strip()) from error
    if faults:
        raise PbframeError(" ".join([f"Wrote all but some files to {output.path}.", *faults]))
    return fit


def _rescue(fit: Fit) -> str:
    """Keep the results somewhere, and say where."""
    with suppress(OSError, PbframeError):
        path = Path(mkdtemp(prefix="pbframe-"), "results.parquet")
        with drafted(path) as draft:
            fit.results.write_parquet(draft)
        return f"The results are kept in {path}."
    return ""


def report_again(folder: Path, path: Path | None) -> Path:
    """By default in the place of the folder's own report, whose record then follows."""
    fit = load(folder)
    if path is not None:
        return fit.report(path)
    return OutputFolder(folder).replace_one(REPORT, _text_writer(partial(_report_text, fit)))


def export_counts(source: Path, path: Path) -> None:
    """`source` is a spec file, or the folder of a stored fit."""
    (load(source).pseudobulk if existing(source).is_dir() else sums_of(SpecFile.read(source).data())).write(path)


def _report_text(fit: Fit) -> str:
    from pbframe.report.contents import report_text

    return report_text(fit._for_plots)


def _text_writer(text: Callable[[], str]) -> Writer:
    return partial(Path.write_text, data=text(), encoding="utf-8")


def _with_unit(fit: Fit) -> DesignSpec:
    """Naming the unit would turn a second numbered donor-like term from a factor into a slope, so then it is left."""
    unit, types = fit.check.unit, fit.check.samples.schema
    if any(name != unit and is_donor_like(name) and types[name].is_integer() for name in fit.spec.model.variables):
        return fit.spec
    return replace(fit.spec, unit=unit)
