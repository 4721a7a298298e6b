"""Pseudobulk differential expression for single-cell RNA-seq."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbframe.errors import PbframeError
from pbframe.version import __version__ as __version__

if TYPE_CHECKING:
    from pbframe.data.cells import Cells, scan_cells
    from pbframe.data.pseudobulk import Pseudobulk
    from pbframe.data.read import read_pseudobulk
    from pbframe.design.contrasts import Contrast, coef, cond, term, versus
    from pbframe.model.check import Check
    from pbframe.model.fit import Fit
    from pbframe.model.spec import DesignSpec
    from pbframe.specfile.run import run

__all__ = [
    "Cells",
    "Check",
    "Contrast",
    "DesignSpec",
    "Fit",
    "PbframeError",
    "Pseudobulk",
    "coef",
    "cond",
    "read_pseudobulk",
    "run",
    "scan_cells",
    "term",
    "versus",
]

# Names load on first use, so that `import pbframe` and `pbframe --help` stay quick.
_HOMES = {
    "data.cells": ("Cells", "scan_cells"),
    "data.pseudobulk": ("Pseudobulk",),
    "data.read": ("read_pseudobulk",),
    "design.contrasts": ("Contrast", "coef", "cond", "term", "versus"),
    "model.check": ("Check",),
    "model.fit": ("Fit",),
    "model.spec": ("DesignSpec",),
    "specfile.run": ("run",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pbframe.{module}"), name)
    raise AttributeError(f"module 'pbframe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
