"""The text of a spec file: its syntax and its version."""

import tomllib
from collections.abc import Sequence
from typing import Any

from pbframe.errors import PbframeError, unknown

SPEC_VERSION = 1
LONGEST_SPEC = 1_000_000


def read_document(text: str, origin: str = "the spec") -> dict[str, Any]:
    if len(text) > LONGEST_SPEC:
        raise PbframeError(f"{origin} is over the limit of {LONGEST_SPEC:,} characters. Check that it is a spec file.")
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise PbframeError(f"Cannot read {origin} as TOML: {error}. Correct that line.") from error
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise PbframeError(f"{origin} needs `version = {SPEC_VERSION}` at its top, above the first table.")
    if version > SPEC_VERSION:
        raise PbframeError(
            f"{origin} has version = {version}, and this pbframe reads up to {SPEC_VERSION}. Upgrade pbframe."
        )
    return document


def read_design(text: str, known: Sequence[str]) -> dict[str, Any]:
    design = read_document(text).get("design")
    if not isinstance(design, dict) or not {"formula", "contrast"} <= design.keys():
        raise PbframeError("The spec needs a [design] table with a formula and a contrast.")
    for key in design:
        if key not in known:
            raise unknown("key", key, known, "[design]")
    return design
