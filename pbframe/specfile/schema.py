"""The keys of a spec file. Their names and defaults come from the signatures of the calls that they go to."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema

from pbframe.api.exploring import covariates, variance
from pbframe.api.fit import Fit
from pbframe.api.spec import DesignSpec
from pbframe.data.cells import Cells, scan_cells
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.data.read import read_abundance, read_pseudobulk
from pbframe.design.language.contrast_text import as_contrasts
from pbframe.design.language.formula import parse_formula
from pbframe.design.language.spec_toml import SPEC_VERSION
from pbframe.design.settings import Estimator
from pbframe.errors import PbframeError
from pbframe.methods.registry import TESTS
from pbframe.specfile.paths import as_written, locate
from pbframe.specfile.sql import expression


class TomlTable(BaseModel):
    """A table of a spec file. It takes no unknown key, and converts no value."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


def _described(shape: Any, description: str) -> Any:
    """One fault for a value that fits no member of a union, in place of one for each member."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"It must be {description}, not {str(value)[:80]!r}.") from None

    return Annotated[shape, WrapValidator(validate)]


def _checked(shape: Any, check: Callable[[Any], object]) -> Any:
    """The value stays as it is, and a `PbframeError` from `check` is listed with the other faults."""

    def validate(value: Any) -> Any:
        try:
            check(value)
        except PbframeError as error:
            raise ValueError(str(error)) from None
        return value

    return Annotated[shape, AfterValidator(validate)]


def _one_or_more(shape: Any) -> Any:
    as_list = BeforeValidator(lambda value: value if isinstance(value, list) else [value], shape | list[shape])
    return Annotated[list[shape], as_list]


def _map_paths(change: Callable[[Any], Any], paths: Any) -> Any:
    if isinstance(paths, dict):
        return {name: change(path) for name, path in paths.items()}
    return [change(path) for path in paths] if isinstance(paths, list) else change(paths)


def _located(shape: Any) -> Any:
    """Paths are read from, and written for, the folder that is given as pydantic's context."""

    def validate(paths: Any, info: ValidationInfo) -> Any:
        faults = []

        def find(text: str) -> Path | None:
            try:
                return locate(text, Path(info.context or ""))
            except PbframeError as error:
                faults.append(str(error))
                return None

        found = _map_paths(find, paths)
        if faults:
            raise ValueError(" ".join(faults[:5]) + (f" So for {len(faults) - 5:,} more." if len(faults) > 5 else ""))
        return found

    write = PlainSerializer(lambda paths, info: _map_paths(lambda path: as_written(path, info.context), paths))
    return Annotated[shape, AfterValidator(validate), write]


_File = _located(str)
_Names = _described(str | list[str], "a column's name or a list of names")
_Sql = _checked(str, expression)
_Contrast = _described(str | list[str] | dict[str, str | list[str]], "a contrast as text, or a list or table of them")

_Numbers = _described(int | float | list[int | float], "a number or a list of numbers")

# Where a signature takes frames or expressions, a spec file takes paths or text.
_SHAPES: dict[str, Any] = {
    "counts": _located(_described(str | list[str] | dict[str, str], "a path, or a list or table of paths")),
    **dict.fromkeys(("cells", "samples", "table", "gene_offsets", "transcripts", "sets"), _File),
    **dict.fromkeys(("units", "log2_fc"), _Numbers),
    "adjust": _described(bool | str | list[str], "true, false or a list of terms"),
    "columns": _Names,
    **dict.fromkeys(("sample", "by", "metadata"), _Names),
    "on": _described(str | list[str] | dict[str, str], "a column's name, a list of names, or a table of pairs"),
    "agg": dict[str, _Sql],  # type: ignore[valid-type]
    "formula": _checked(str, parse_formula),
    "contrast": _checked(_Contrast, as_contrasts),
    "test": Literal[tuple(TESTS)],
    "min_count": _described(Literal["auto"] | int | float, 'a number or "auto"'),
    "hidden": _described(Literal["auto"] | int, 'a whole number or "auto"'),
    "dispersion": _described(Estimator | float, f"a number or one of {', '.join(get_args(Estimator))}"),
}
_SHAPES_BY_TYPE = {str | None: str, float: _described(int | float, "a number")}


def parameters(call: Callable[..., Any]) -> list[inspect.Parameter]:
    return [
        parameter for parameter in inspect.signature(call).parameters.values() if parameter.name not in ("self", "bulk")
    ]


def _table(name: str, call: Callable[..., Any], **more: Any) -> type[TomlTable]:
    manual = inspect.getdoc(call) or ""
    explained = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", manual, re.MULTILINE))
    fields: dict[str, Any] = {}
    for parameter in parameters(call):
        default = ... if parameter.default is parameter.empty else parameter.default
        default = list(default) if isinstance(default, tuple) else default
        shape = _SHAPES.get(parameter.name) or _SHAPES_BY_TYPE.get(parameter.annotation, parameter.annotation)
        description = " ".join(explained.get(parameter.name, "").split()) or None
        fields[parameter.name] = (shape, Field(default, description=description))
    return create_model(name, __base__=TomlTable, __doc__=manual.partition("\n")[0], **(fields | more))


Join = _table("Join", Cells.join)
_VERBS = {
    "join": (_one_or_more(Join), None),
    "with_columns": (_one_or_more(_SHAPES["agg"]), None),
    "filter": (_one_or_more(_Sql), None),
}
ScannedCells = _table("ScannedCells", scan_cells, **_VERBS)
_SUM_VERBS = {**_VERBS, "filter_genes": _VERBS["filter"], "regroup": (_table("Regroup", Pseudobulk.regroup), None)}
SummedCells = _table("SummedCells", Cells.pseudobulk, **_SUM_VERBS)
UnsummedCells = _table("UnsummedCells", Cells.per_cell, filter_genes=_VERBS["filter"])
ReadSums = _table("ReadSums", read_pseudobulk, **_SUM_VERBS)
ReadAbundance = _table("ReadAbundance", read_abundance, **_VERBS)
DesignTable = _table("Design", DesignSpec)

_Stratum = _described(str | int | list[str | int], "a stratum's name")


class AcrossTable(TomlTable):
    """Which tables of `Fit.across` to make."""

    average: bool = False
    specific: bool = False
    borrowed: bool = False
    ambient: bool = False
    between: list[Annotated[list[_Stratum], Field(min_length=2, max_length=2)]] = []  # type: ignore[valid-type]


# Tables that ask further questions of the fit or of its data.
QUESTIONS = {
    "across": AcrossTable,
    "abundance": _table(
        "Abundance", Pseudobulk.abundance, formula=(_SHAPES["formula"], None), contrast=(_SHAPES["contrast"], None)
    ),
    "expression": _table("ExpressionTable", Fit.expression),
    "gene_sets": _table("GeneSetsTable", Fit.gene_sets),
    "power": _table("Power", Fit.power, cells=(_Numbers, None)),
    "variance": _table("Variance", variance),
    "covariates": _table("Covariates", covariates),
}


def _document(name: str, questions: Mapping[str, Any], **tables: type[TomlTable]) -> type[TomlTable]:
    design = _checked(DesignTable, lambda table: DesignSpec(**table.model_dump(exclude_unset=True)))
    shapes = {"version": Literal[SPEC_VERSION], **tables, "design": design}
    fields: dict[str, Any] = {key: (shape, ...) for key, shape in shapes.items()}
    fields |= {key: (table, None) for key, table in questions.items()}
    return create_model(name, __base__=TomlTable, **fields)


CellSpec = _document("CellSpec", QUESTIONS, cells=ScannedCells, pseudobulk=SummedCells)
PerCellSpec = _document(
    "PerCellSpec",
    {name: QUESTIONS[name] for name in ("across", "gene_sets")},
    cells=ScannedCells,
    per_cell=UnsummedCells,
)
SampleSpec = _document("SampleSpec", QUESTIONS, pseudobulk=ReadSums)
AbundanceSpec = _document("AbundanceSpec", {}, abundance=ReadAbundance)


class _WithoutNull(GenerateJsonSchema):
    """TOML has no null, and an editor has no use for a title that repeats the key."""

    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"]) if schema["default"] is None else super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    either: Any = CellSpec | SampleSpec | PerCellSpec | AbundanceSpec
    schema = TypeAdapter(either).json_schema(schema_generator=_WithoutNull)
    return json.dumps({"$schema": _WithoutNull.schema_dialect, "title": "pbframe spec file", **schema}, indent=2)


if __name__ == "__main__":
    print(json_schema())
