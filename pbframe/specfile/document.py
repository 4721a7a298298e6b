"""A valid spec file, and the Python calls that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from pbframe.api.spec import DesignSpec
from pbframe.data.cells import Cells, scan_cells
from pbframe.data.per_cell import PerCell
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.read import read_abundance, read_pseudobulk
from pbframe.design.language.spec_toml import LONGEST_SPEC, read_document
from pbframe.errors import PbframeError
from pbframe.io.files import PathLike, existing, is_path, reading
from pbframe.specfile.faults import faulty_spec
from pbframe.specfile.schema import AbundanceSpec, CellSpec, PerCellSpec, SampleSpec, parameters
from pbframe.specfile.sql import expression

Data = TypeVar("Data", Cells, Pseudobulk)


@dataclass(frozen=True)
class SpecFile:
    """A spec file that has been read and validated."""

    tables: Any  # one of the documents of `schema`

    @classmethod
    def read(cls, path: PathLike) -> "SpecFile":
        if not is_path(path):
            raise PbframeError(f"A spec file is given by its path, not as a {type(path).__name__}.")
        found = existing(path)
        remedy = "A spec file is TOML text. Save it with the encoding UTF-8, or make one with `pbframe init DATA`."
        with reading(path, remedy), found.open(encoding="utf-8") as file:
            text = file.read(LONGEST_SPEC + 1)
        return cls.parse(text, found.parent.resolve(), str(path))

    @classmethod
    def parse(cls, text: str, folder: Path, origin: str = "The spec") -> "SpecFile":
        document = read_document(text, origin)
        model = PerCellSpec if "per_cell" in document else CellSpec if "cells" in document else SampleSpec
        if "abundance" in document and document.keys().isdisjoint(("cells", "pseudobulk")):
            model = AbundanceSpec
        try:
            return cls(model.model_validate(document, context=folder))
        except ValidationError as error:
            raise faulty_spec(error, model, origin) from None

    @property
    def design(self) -> DesignSpec:
        return DesignSpec(**self.tables.design.model_dump(exclude_unset=True))

    def data(self) -> Pseudobulk | PerCell:
        if not hasattr(self.tables, "per_cell"):
            return self.pseudobulk()
        cells, table = _with_verbs(call_with(scan_cells, self.tables.cells), self.tables.cells), self.tables.per_cell
        unsummed = call_with(cells.per_cell, table)
        return unsummed.filter_genes(*map(expression, table.filter_genes)) if table.filter_genes else unsummed

    def pseudobulk(self) -> Pseudobulk:
        if not hasattr(self.tables, "pseudobulk"):
            return _with_verbs(call_with(read_abundance, self.tables.abundance), self.tables.abundance)
        table = self.tables.pseudobulk
        if hasattr(self.tables, "cells"):
            cells = _with_verbs(call_with(scan_cells, self.tables.cells), self.tables.cells)
            summaries = table.agg or {}
            bulk = call_with(cells.pseudobulk, table, agg={name: expression(text) for name, text in summaries.items()})
        else:
            bulk = call_with(read_pseudobulk, table)
        bulk = _with_verbs(bulk, table)
        bulk = bulk.filter_genes(*map(expression, table.filter_genes)) if table.filter_genes else bulk
        return call_with(bulk.regroup, table.regroup) if table.regroup else bulk

    def resolved(self, bulk: Pseudobulk, design: DesignSpec, folder: Path) -> str:
        """The text of a spec in `folder` that leaves nothing to a default."""
        keys, tables = {"sample": list(bulk.sample_keys), "by": list(bulk.stratum_keys)}, self.tables
        if hasattr(tables, "pseudobulk") and not tables.pseudobulk.regroup:
            tables = tables.model_copy(update={"pseudobulk": tables.pseudobulk.model_copy(update=keys)})
        document = tables.model_dump(exclude_none=True, context=folder)
        document["design"] = design.to_dict()
        return f"# The spec as it ran, with every default that applies.\n{tomli_w.dumps(document)}"


def call_with(call: Callable[..., Any], table: Any, **converted: Any) -> Any:
    return call(**{parameter.name: getattr(table, parameter.name) for parameter in parameters(call)} | converted)


def _with_verbs(data: Data, table: Any) -> Data:
    for join in table.join or ():
        data = call_with(data.join, join)
    for columns in table.with_columns or ():
        data = data.with_columns(expression(text).alias(name) for name, text in columns.items())
    return data.filter(*map(expression, table.filter)) if table.filter else data


def sums_of(data: Pseudobulk | PerCell) -> Pseudobulk:
    return data.summed if isinstance(data, PerCell) else data
