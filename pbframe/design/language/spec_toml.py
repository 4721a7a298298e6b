"""The text of a spec file: its syntax and its version."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

from pbframe.errors import PbframeError, unknown

SPEC_VERSION = 1
LONGEST_SPEC = 1_000_000
BACKSLASH_HINT = 'Write paths with forward slashes, as in "data/counts.csv": they work on Windows too.'

_HINTS = {
    "^```": "Remove the Markdown fences around the spec.",
    "[“”„‘’]": "It has curly quotes, as word processors make them. Retype them as \" or '.",
    "[\u00a0\u200b\u202f]": "It has a non-breaking or invisible space. Retype its spaces.",
    r"\\": f"Between double quotes, a backslash starts an escape. {BACKSLASH_HINT}",
    r'= *"\w+\("': """Put single quotes around text that holds double ones: 'versus("condition", "stim", "ctrl")'.""",
    r"= *(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"= *\d+,\d": "Write numbers with a decimal point.",
    r"""^[^"']*= *(?!true|false)[A-Za-z~]""": 'Put text between quotes, as in by = "cell_type".',
}


def read_document(text: str, origin: str = "the spec") -> dict[str, Any]:
    if len(text) > LONGEST_SPEC:
        raise PbframeError(f"{origin} is over the limit of {LONGEST_SPEC:,} characters. Check that it is a spec file.")
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise _syntax_error(text, origin, error) from error
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise PbframeError(f"{origin} needs `version = {SPEC_VERSION}` at its top, unquoted and above the first table.")
    if version > SPEC_VERSION:
        raise PbframeError(
            f"{origin} has version = {version}, and this pbframe reads up to {SPEC_VERSION}. Upgrade pbframe."
        )
    return document


def _syntax_error(text: str, origin: str, error: Exception) -> PbframeError:
    place = re.search(r"at line (\d+), column \d+\)$", str(error))
    line = (text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]).strip()[:200]
    hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, line)), "Correct that line.")
    shown = line if line.isprintable() else repr(line)
    return PbframeError(f"Cannot read {origin} as TOML: {str(error)[:200]}.\n    {shown}\n{hint}")


def read_design(text: str, known: Sequence[str]) -> dict[str, Any]:
    design = read_document(text).get("design")
    if not isinstance(design, dict) or not {"formula", "contrast"} <= design.keys():
        raise PbframeError("The spec needs a [design] table with a formula and a contrast.")
    for key in design:
        if key not in known:
            raise unknown("key", key, known, "[design]")
    return design
