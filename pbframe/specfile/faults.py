"""Say what is wrong with a spec file's keys and values: everything at once, each under its key."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import ValidationError

from pbframe.errors import PbframeError, counted, unknown
from pbframe.specfile.schema import (
    CellSpec,
    DesignTable,
    Join,
    ReadSums,
    SampleSpec,
    ScannedCells,
    SummedCells,
    TomlTable,
)

MOST_FAULTS = 30

_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "dict_type": "a table",
    "model_type": "a table",
}
_HOMES = {"[cells]": ScannedCells, "[pseudobulk]": SummedCells, "[design]": DesignTable}


def faulty_spec(error: ValidationError, model: type[TomlTable], origin: str) -> PbframeError:
    faults = [f"  {_key(fault['loc'])}: {_explain(fault, model)}" for fault in error.errors()[:MOST_FAULTS]]
    more = [f"  ... and {error.error_count() - MOST_FAULTS:,} more."] if error.error_count() > MOST_FAULTS else []
    return PbframeError("\n".join([f"{origin} has {counted(error.error_count(), 'fault')}:", *faults, *more]))


def _key(place: Sequence[Any]) -> str:
    """The first of a list goes without its number, since it is usually written alone."""
    parts = (f" (number {part + 1})" if isinstance(part, int) else f".{part[:80]}" for part in place if part != 0)
    return "".join(parts).removeprefix(".")


def _explain(fault: Any, model: type[TomlTable]) -> str:
    kind, place, value = fault["type"], fault["loc"], fault["input"]
    if kind == "missing":
        return f"The table [{place[0]}] is missing. Add it." if len(place) == 1 else "This key is required. Add it."
    if kind == "extra_forbidden":
        return _unknown_key(place[-1], _table_at(place, model))
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "literal_error":
        return str(unknown(place[-1], value, get_args(_table_at(place, model).model_fields[place[-1]].annotation)))
    return f"It must be {_EXPECTED[kind]}, not {repr(value)[:80]}." if kind in _EXPECTED else f"{fault['msg']}."


def _table_at(place: Sequence[Any], model: type[TomlTable]) -> Any:
    if len(place) == 1:
        return model
    table: Any = model.model_fields[place[0]].annotation
    return table if len(place) == 2 else table.model_fields["regroup"].annotation if place[1] == "regroup" else Join


def _unknown_key(key: str, table: type[TomlTable]) -> str:
    if table is SummedCells and key in ReadSums.model_fields and key not in ScannedCells.model_fields:
        return "This key is for counts that are already summed. Remove it, or remove [cells]."
    if table is ReadSums and key in SummedCells.model_fields:
        return "This key is for summing cells. Remove it, or move cell-level counts to [cells]."
    if table in (CellSpec, SampleSpec, ReadSums, *_HOMES.values()) and (
        homes := [name for name, home in _HOMES.items() if key in home.model_fields]
    ):
        return f"This key belongs under {' or '.join(homes)}. Move it there."
    known = CellSpec.model_fields if table is SampleSpec else table.model_fields
    return str(unknown("key", key[:80], known))
