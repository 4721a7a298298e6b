"""The commented spec that `pbframe init` prints."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import wrap
from typing import Any

import polars as pl
import tomli_w

from pbframe.data.cells import scan_cells
from pbframe.data.display import printable
from pbframe.data.read import read_pseudobulk
from pbframe.design.language.spec_toml import SPEC_VERSION
from pbframe.errors import PbframeError, counted, listing
from pbframe.io.describe import SourceContents, describe_source
from pbframe.io.files import existing
from pbframe.io.gene_names import symbol_column
from pbframe.specfile.document import SpecFile
from pbframe.specfile.guesses import FEW_LEVELS, Guess, guesses

WIDTH, MOST_COLUMNS, MOST_LEVELS = 110, 100, 30

_BLANK = Guess(["SAMPLE_COLUMN"], [], "~ CONDITION_COLUMN", 'versus("CONDITION_COLUMN", "LEVEL", "REFERENCE_LEVEL")')


@dataclass(frozen=True)
class Opened:
    """A data file as `init` has read it."""

    reading: dict[str, Any]  # the keys that open the data
    of_cells: bool
    table: pl.DataFrame
    genes: pl.DataFrame
    sample: list[str] = field(default_factory=list)
    by: list[str] = field(default_factory=list)


def starter_spec(data: Path, metadata: Path | None = None, **options: Any) -> str:
    """The first guess that passes the design check; or else a spec to complete, which says what it lacks.

    `options` are keys that say how to read the data, such as `encoding`.
    """
    description = describe_source(data, encoding=options.get("encoding"), sheet=options.get("sheet"))
    opened = _open(data, metadata, options, description)
    blank = Guess(opened.sample or _BLANK.sample, opened.by, _BLANK.formula, _BLANK.contrast)
    failures = []
    for guess in guesses(opened.table, opened.sample, opened.by, opened.of_cells):
        text = _text(opened, description, guess, "The design is a guess from the names of the columns. Check it.")
        try:
            spec = SpecFile.parse(text, Path())
            spec.design.check(spec.pseudobulk())
        except PbframeError as error:
            failures.append((guess, f"This guess at a design does not run yet. {' '.join(str(error).splitlines())}"))
        else:
            return text
    advice = "Replace the names in capitals with your own."
    if metadata is None:
        advice += " Or run pbframe init DATA METADATA, with a table of the cells or samples."
    return _text(opened, description, *(failures[0] if failures else (blank, advice)))


def _open(data: Path, metadata: Path | None, options: dict[str, Any], description: SourceContents) -> Opened:
    of_cells = description.kind == "cells"
    layers = sorted(
        description.count_layers, key=lambda layer: (layer != description.default_layer, "count" not in layer.lower())
    )
    reading: dict[str, Any] = {
        "counts": existing(data).as_posix(),
        "cells" if of_cells else "samples": metadata and existing(metadata).as_posix(),
        "layer": layers[0] if layers and layers[0] != description.default_layer else None,
        **options,
    }
    if transcripts := reading.get("transcripts"):
        reading["transcripts"] = existing(transcripts).as_posix()
    reading = {key: value for key, value in reading.items() if value is not None}
    if of_cells:
        if unusable := [key for key in ("layout", "samples_sheet", "transcripts") if key in reading]:
            raise PbframeError(f"{data} holds cells, and {unusable[0]} is for sample-level counts. Leave it out.")
        cells = scan_cells(**reading)
        return Opened(reading, True, cells.metadata.collect(), cells.genes)
    bulk = read_pseudobulk(**reading)
    return Opened(reading, False, bulk.samples, bulk.genes, list(bulk.sample_keys), list(bulk.stratum_keys))


def _text(opened: Opened, description: SourceContents, guess: Guess, advice: str) -> str:
    noun = "cell" if opened.of_cells else "sample"
    lines = [
        *_comment(advice),
        "# Then: pbframe check SPEC, and pbframe run SPEC. A path may be relative to this file.",
    ]
    lines += [f"version = {SPEC_VERSION}", ""]
    lines += _comment(f"{counted(opened.table.height, noun)}, with these columns:")
    lines += _column_lines(opened.table)
    lines += _comment(f"{counted(opened.genes.height, 'gene')}, with these columns:")
    lines += _column_lines(opened.genes)
    lines += ["", "[cells]" if opened.of_cells else "[pseudobulk]", *map(_setting, opened.reading.items())]
    if description.layers:
        holding = listing(map(repr, description.count_layers), 20) or "none, so find a file with raw counts"
        lines += _comment(f"Layers: {listing(map(repr, description.layers), 20)}. Holding counts: {holding}.")
    lines += [f"""# filter = "COLUMN < 10 AND OTHER_COLUMN = 'LEVEL'"  # the {noun}s to keep, in SQL"""]
    if opened.of_cells:
        lines += ["", "[pseudobulk]"]
    return "\n".join([*lines, *_analysis_lines(guess, symbol_column(opened.genes) or "gene")])


def _analysis_lines(guess: Guess, symbols: str) -> Iterator[str]:
    yield _setting(("sample", guess.sample), "one profile for each; cells are not replicates")
    by = "each is fitted on its own"
    yield _setting(("by", guess.by), by) if guess.by else f'# by = "CELL_TYPE_COLUMN"  # {by}'
    yield '# join = { table = "donors.csv", on = "donor" }  # more columns, from another table'
    column = symbols if symbols.isidentifier() else f'"{symbols}"'
    yield "# " + _setting(("filter_genes", f"{column} NOT LIKE 'MT-%'"))
    yield "\n[design]"
    yield _setting(("formula", guess.formula), "add covariates with +")
    yield _setting(("contrast", guess.contrast), "a positive log2_fc is higher than the reference, which is last")
    if guess.unit:
        yield _setting(("unit", guess.unit), "the independent biological replicates")
    yield '\n# For a table of pathways, in the results folder and the report:\n# [gene_sets]\n# sets = "pathways.gmt"'


def _setting(pair: tuple[str, Any], remark: str = "") -> str:
    key, value = pair
    return f"{key} = {_toml(value)}" + (f"  # {remark}" if remark else "")


def _toml(value: str | bool | list[str]) -> str:
    if isinstance(value, list):
        return _toml(value[0]) if len(value) == 1 else f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")


def _comment(text: str, indent: str = "") -> list[str]:
    """No label can end the comment: its line breaks and control characters are spelled out."""
    first, later = f"# {indent}", f"# {indent * 3}"
    return wrap(printable(text), WIDTH, break_on_hyphens=False, initial_indent=first, subsequent_indent=later)


def _column_lines(table: pl.DataFrame) -> list[str]:
    shown = table.get_columns()[:MOST_COLUMNS]
    lines = [line for column in shown for line in _comment(f"{column.name}: {_contents(column)}", "  ")]
    if table.width > MOST_COLUMNS:
        lines.append(f"#   ... and {table.width - MOST_COLUMNS:,} more")
    return lines


def _contents(column: pl.Series) -> str:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return str(column.dtype.base_type())
    levels = column.drop_nulls().unique().sort()
    missing = f" ({column.null_count():,} missing)" if column.has_nulls() else ""
    if column.dtype.is_numeric() and len(levels) > FEW_LEVELS:
        return f"numbers from {levels[0]:g} to {levels[-1]:g}{missing}"
    most = 3 if len(levels) > MOST_LEVELS else MOST_LEVELS
    names = [repr(level[:80]) if isinstance(level, str) else str(level).lower() for level in levels.head(most)]
    return ", ".join(names) + (f" and {len(levels) - most:,} more" if len(levels) > most else "") + missing
