"""The files of a fit: its tables in the format asked for, and in parquet all that `load` needs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import polars as pl
from polars.exceptions import PanicException

from pbframe.errors import PbframeError, unknown
from pbframe.io.output.folder import Writer
from pbframe.io.output.formats import WRITERS, require_fit_for_excel

# Stored for a cell-level fit, since sums cannot give them again.
CHECK_TABLES = ("strata", "contrasts", "groups", "members", "variables", "overlap", "notices")
CELL_TABLES = ("methods", "genes", "notices", *(f"check.{name}" for name in CHECK_TABLES))
SUMS = "sums.parquet"
TABLES = ("results", "summary", "coefficients", "genes", "samples", "notices", "check.dropped", "check.contrasts")


def stored_name(table: str, format: str) -> str:
    """The parquet file of a table that `load` reads."""
    return f"{table}.parquet" if format == "parquet" else f"{table}.stored.parquet"


def file_names(format: str, answers: Iterable[str] = (), per_cell: bool = False) -> list[str]:
    if not isinstance(format, str) or format not in WRITERS:
        raise unknown("format", format, WRITERS)
    tables = [f"{table.removeprefix('check.')}.{format}" for table in (*TABLES, *answers)]
    return list(
        dict.fromkeys(
            [*tables, SUMS, *(stored_name(table, format) for table in ("results", *answers, *CELL_TABLES * per_cell))]
        )
    )


@dataclass(frozen=True)
class FitFiles:
    """The writers whose content could be made, and why the others could not. One table's fault costs no other."""

    writers: dict[str, Writer]
    faults: list[str]
    facts: dict[str, Any]  # for the folder's record

    @classmethod
    def of(cls, fit: Any, format: str) -> "FitFiles":
        def table_writer(name: str, table: Callable[[], pl.DataFrame | None]) -> Writer | None:
            if (content := table()) is None:
                return None
            if name.endswith(".xlsx"):
                require_fit_for_excel(content, name)
            return partial(WRITERS[name.rpartition(".")[2]], content)

        tables: dict[str, Callable[[], pl.DataFrame | None]]
        tables = {name.removeprefix("check."): partial(attrgetter(name), fit) for name in TABLES}
        tables |= {name: table.clone for name, table in fit.answers.items()}
        tables["coefficients"] = fit._written_coefficients
        files = {f"{name}.{format}": table for name, table in tables.items()}
        files |= {stored_name(name, format): tables[name] for name in ("results", *fit.answers)}
        files |= {stored_name(name, format): partial(_of_bins, fit, name) for name in CELL_TABLES * fit.is_per_cell}
        makers = {name: partial(table_writer, name, table) for name, table in files.items()}
        writers, faults = attempt_each({SUMS: lambda: fit.pseudobulk.write, **makers})
        design, unit = fit.spec.to_dict(), {"cells_of": fit.check.unit} if fit.is_per_cell else {}
        return cls(
            {name: writer for name, writer in writers.items() if writer},
            faults,
            {"design": design, "fit": {"design": design, "format": format, "answers": list(fit.answers), **unit}},
        )


def _of_bins(fit: Any, table: str) -> pl.DataFrame:
    return attrgetter(table)(fit._for_plots)


def attempt_each(makers: Mapping[str, Callable[[], Any]]) -> tuple[dict[str, Any], list[str]]:
    made, faults = {}, []
    for name, make in makers.items():
        try:
            made[name] = make()
        except (Exception, PanicException) as error:
            faults.append(f"{name} is missing: {error if isinstance(error, PbframeError) else repr(error)}")
    return made, faults
