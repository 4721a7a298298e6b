"""Pseudobulk differential expression for single-cell RNA-seq."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pbframe.errors import PbframeError
from pbframe.version import __version__ as __version__

if TYPE_CHECKING:
    from pbframe.api.check import Check
    from pbframe.api.exploring import covariates, variance
    from pbframe.api.fit import Fit
    from pbframe.api.loading import load
    from pbframe.api.spec import DesignSpec
    from pbframe.data.cells import Cells, scan_cells
    from pbframe.data.pseudobulk import Pseudobulk
    from pbframe.data.read import read_abundance, read_pseudobulk
    from pbframe.design.language.contrasts import Contrast, coef, cond, markers, term, versus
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
    "covariates",
    "load",
    "markers",
    "read_abundance",
    "read_pseudobulk",
    "run",
    "scan_cells",
    "term",
    "variance",
    "versus",
]

# Names load on first use, so that `import pbframe` and `pbframe --help` stay quick.
_HOMES = {
    "data.cells": ("Cells", "scan_cells"),
    "data.pseudobulk": ("Pseudobulk",),
    "data.read": ("read_abundance", "read_pseudobulk"),
    "design.language.contrasts": ("Contrast", "coef", "cond", "markers", "term", "versus"),
    "api.check": ("Check",),
    "api.exploring": ("covariates", "variance"),
    "api.loading": ("load",),
    "api.fit": ("Fit",),
    "api.spec": ("DesignSpec",),
    "specfile.run": ("run",),
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("pbframe.plot")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pbframe.{module}"), name)
    raise AttributeError(f"module 'pbframe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "plot"]
