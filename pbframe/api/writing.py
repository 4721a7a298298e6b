"""Write a fit's tables into a folder."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl

from pbframe.errors import unknown
from pbframe.io.files import PathLike
from pbframe.io.output.folder import OutputFolder, Writer
from pbframe.io.output.formats import WRITERS

_TABLES = ("results", "summary", "coefficients", "genes", "samples", "notices", "check.dropped", "check.contrasts")


def table_files(format: str) -> Mapping[str, Callable[[Any], pl.DataFrame]]:
    """Each file's name, and how to take its table from a fit."""
    if not isinstance(format, str) or format not in WRITERS:
        raise unknown("format", format, WRITERS)
    return {f"{table.removeprefix('check.')}.{format}": attrgetter(table) for table in _TABLES}


def table_writers(fit: Any, format: str) -> dict[str, Writer]:
    return {name: partial(WRITERS[format], table(fit)) for name, table in table_files(format).items()}


def write_fit(fit: Any, folder: PathLike, format: str, facts: Mapping[str, Any]) -> Path:
    destination = OutputFolder.ready_for(folder, table_files(format))
    return destination.publish(table_writers(fit, format), facts)
