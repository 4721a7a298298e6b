"""Open a fit that was written to a folder."""

import polars as pl

from pbframe.api.cell_fits import BinnedFit
from pbframe.api.fit import Fit
from pbframe.api.spec import DesignSpec
from pbframe.api.writing import CELL_TABLES, SUMS, stored_name
from pbframe.data.read import read_pseudobulk
from pbframe.errors import PbframeError
from pbframe.io.files import PathLike, existing, reading
from pbframe.io.output.folder import RECORD, RECORD_VERSION, read_record, require_as_recorded


def load(folder: PathLike) -> Fit[DesignSpec]:
    """The fit that `Fit.write` or `pbframe run` stored in a folder. The original files are not needed.

    `results` and `answers` are the stored ones. Whatever needs the models fits them again from the stored sums, once.
    """
    path = existing(folder)
    path = path.parent if path.name == RECORD else path
    record = read_record(path)
    if record is None:
        raise PbframeError(f"{path} has no {RECORD} of pbframe's. Give the folder that a fit was written to.")
    with reading(path / RECORD, "It is damaged: write the fit again."):
        if record["version"] > RECORD_VERSION:
            raise PbframeError(
                f"{path} is of format version {record['version']}, and this pbframe reads up to {RECORD_VERSION}. "
                "Upgrade pbframe."
            )
        if record["version"] == 1:
            raise PbframeError(
                f"{path} is of format version 1, which holds no sums, so it cannot be opened as a fit. Its tables can "
                "be read as they are, with polars or a spreadsheet. To fit it again from the original files, run its "
                "spec.resolved.toml if it has one."
            )
        format, design = record["fit"]["format"], record["fit"]["design"]
        unit = record["fit"].get("cells_of")  # of a cell-level fit
        names = ("results", *record["fit"]["answers"], *CELL_TABLES * bool(unit))
        files = {name: stored_name(name, format) for name in names}
        require_as_recorded(path, record, [SUMS, *files.values()])
        tables = {
            name: pl.read_parquet(path / file, glob=False, hive_partitioning=False) for name, file in files.items()
        }
        spec, bulk = DesignSpec(**design), read_pseudobulk(path / SUMS)
    if not unit:
        return Fit.of_stored(spec, bulk, tables.pop("results"), tables)
    own = {name: tables.pop(name) for name in CELL_TABLES}
    return BinnedFit.over(bulk, spec, unit, tables.pop("results"), tables, own)
