"""Build the Python reference from the docstrings: `python docs/reference.py > docs/reference.md`."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import pbframe as pb
from pbframe.api.across_tables import Across
from pbframe.data.per_cell import PerCell
from pbframe.report.plots import Plots

SECTIONS = {
    "Reading counts": [pb.scan_cells, pb.Cells, pb.read_pseudobulk, pb.read_abundance, pb.Pseudobulk, PerCell],
    "Designs": [pb.DesignSpec, pb.versus, pb.cond, pb.coef, pb.term, pb.markers, pb.Contrast, pb.Check],
    "Fits": [pb.Fit, Across, pb.run, pb.load],
    "Before a fit": [pb.variance, pb.covariates],
    "Plots": [Plots, pb.plot.variance, pb.plot.covariates],
    "Errors": [pb.PbframeError],
}
# What pbframe's own modules call on a public class.
INTERNAL = {"of", "of_stored", "summands", "binned", "model", "threshold", "needs_residuals", "unused_fields"}
TABLES = {"Args:": "Argument", "Attributes:": "Attribute", "Columns:": "Column"}
INTRODUCTION = """\
# Python reference

This page is built from the docstrings, so `help(pb.scan_cells)` shows the same. It holds every public name.
A *stratum* is a part of the data that is analysed apart, usually a cell type. A *profile* is the sum of one sample in
one stratum, and a *unit* is an independent biological replicate, such as a donor."""


def call(function: Any) -> str:
    """The parameters and their defaults, without the types."""
    parameters = inspect.signature(function).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(plain)).replace("'", '"')


def returned(member: Any) -> str:
    """The type that a method or a property gives, where it has one name."""
    kind = (getattr(member, "fget", None) or getattr(member, "func", member)).__annotations__["return"]
    name = kind.partition("[")[0] if isinstance(kind, str) else getattr(kind, "__name__", "Any")
    return "" if name in ("Any", "Self", "Optional", "Union") else f" → `{name}`"


def paragraphs(name: str, documented: Any) -> Iterator[str]:
    if not documented.__doc__:
        raise ValueError(f"{name} is public, and has no docstring.")
    for paragraph in inspect.cleandoc(documented.__doc__).split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title not in TABLES:
            yield paragraph
            continue
        entries = (
            " ".join(entry.replace("|", r"\|").split()).partition(": ") for entry in re.split(r"\n(?! {8})", body)
        )
        rows = (f"| `{names.replace(', ', '`, `')}` | {text} |" for names, _, text in entries)
        yield "\n".join([f"| {TABLES[title]} | Meaning |", "|---|---|", *rows])


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """In the order of the source, without dataclass fields, which the class's docstring describes."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("pbframe")]
    for name in dict.fromkeys(name for base in own for name in vars(base)):
        if not name.startswith("_") and name not in {*INTERNAL, *getattr(kind, "__dataclass_fields__", ())}:
            yield name, getattr(kind, name)


def entry(public: Any) -> Iterator[str]:
    prefix = "pb.plot." if public in SECTIONS["Plots"][1:] else "pb." if public.__name__ in pb.__all__ else ""
    name = prefix + public.__name__
    yield f"### {name}"
    if inspect.isfunction(public) or public is pb.DesignSpec:
        yield f"```text\n{textwrap.fill(name + call(public), 100, subsequent_indent='    ')}\n```"
    yield from paragraphs(name, public)
    for member, documented in members(public) if inspect.isclass(public) else ():
        first, *rest = paragraphs(f"{name}.{member}", documented)
        shown = f"**`{member}{call(documented) if callable(documented) else ''}`**{returned(documented)}"
        yield from [f"{shown}: {first}", *rest]


def reference() -> str:
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for public in names for part in entry(public))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())
