"""Write a fit's tables into a folder."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl
from polars.exceptions import PanicException

from pbframe.errors import PbframeError, unknown
from pbframe.io.files import PathLike
from pbframe.io.output.folder import OutputFolder, Writer
from pbframe.io.output.formats import WRITERS, require_fit_for_excel
from pbframe.questions.prediction import coefficients_fault

_TABLES = ("results", "summary", "coefficients", "genes", "samples", "notices", "check.dropped", "check.contrasts")


def table_files(format: str) -> Mapping[str, Callable[[Any], pl.DataFrame]]:
    """Each file's name, and how to take its table from a fit."""
    if not isinstance(format, str) or format not in WRITERS:
        raise unknown("format", format, WRITERS)
    return {f"{table.removeprefix('check.')}.{format}": attrgetter(table) for table in _TABLES}


def prepared(makers: Mapping[str, Callable[[], Writer]]) -> tuple[dict[str, Writer], list[str]]:
    """The writers whose content could be made, and why the others could not. One table's fault costs no other."""
    writers, faults = {}, []
    for name, make in makers.items():
        try:
            writers[name] = make()
        except (Exception, PanicException) as error:
            faults.append(f"{name} is missing: {error if isinstance(error, PbframeError) else repr(error)}")
    return writers, faults


def table_makers(fit: Any, format: str) -> dict[str, Callable[[], Writer]]:
    def make(name: str, table: Callable[[Any], pl.DataFrame]) -> Writer:
        content = table(fit)
        if format == "xlsx":
            require_fit_for_excel(content, name)
        return partial(WRITERS[format], content)

    files = dict(table_files(format))
    if coefficients_fault(fit._study, fit._bulk.genes.height):  # the check has said so
        del files[f"coefficients.{format}"]
    return {name: partial(make, name, table) for name, table in files.items()}


def write_fit(fit: Any, folder: PathLike, format: str, facts: Mapping[str, Any]) -> Path:
    destination = OutputFolder.ready_for(folder, table_files(format))
    writers, faults = prepared(table_makers(fit, format))
    if faults:  # the caller still has the fit
        raise PbframeError(f"Nothing was written. {' '.join(faults)}")
    return destination.publish(writers, facts)
