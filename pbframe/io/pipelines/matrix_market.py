"""A Matrix Market file, with the lists of its cells and genes beside it."""

import re
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from pbframe.errors import PbframeError, counted
from pbframe.io.blocks import Matrix, Source
from pbframe.io.entries import Entries, Stretch, entry_query
from pbframe.io.files import COMPRESSIONS, plain_name
from pbframe.io.gene_names import gene_table
from pbframe.io.matrices.sparse_dense import Deferred
from pbframe.io.matrices.tenx import tenx_source
from pbframe.io.plain_text import open_bytes, open_text, read_all
from pbframe.io.signatures import format_of
from pbframe.io.tables.opening import TableOptions, as_metadata, open_table

# The lists beside the matrix. Those of Parse are tables with a header, and its cells are the rows.
_LISTS = {"cells": ("barcodes.tsv", "barcodes.txt"), "genes": ("features.tsv", "genes.tsv", "genes.txt")}
_PARSE_LISTS = {"cells": ("cell_metadata.csv",), "genes": ("all_genes.csv", "genes.csv")}
_USUAL_ENTRY = re.compile(r"\d+ \d+ \S+\n?|\n")
_PROBED_LINES = 1000


class Header(NamedTuple):
    """What the start of a Matrix Market file says."""

    lines: int  # before the entries
    shape: tuple[int, int]
    entries: int | None  # None unless they are a plain list, which can be streamed


def matrix_files(matrix: Path) -> tuple[Path, Path, Path]:
    """The matrix, and the lists of its cells and genes. GEO gives a sample's three files one prefix."""
    stem = plain_name(matrix).stem
    prefixes = dict.fromkeys([re.sub(r"(count_)?matrix$|DGE$", "", stem), stem.removesuffix("matrix"), f"{stem}.", ""])

    def beside(names: tuple[str, ...]) -> Path | None:
        files = (
            matrix.with_name(start + name + end) for start in prefixes for name in names for end in (*COMPRESSIONS, "")
        )
        return next((file for file in files if file.is_file()), None)

    is_parse = not beside(_LISTS["cells"]) and any(map(beside, _PARSE_LISTS.values()))
    found = []
    for names in (_PARSE_LISTS if is_parse else _LISTS).values():
        if (file := beside(names)) is None:
            name = next(iter(prefixes)) + names[0]
            raise PbframeError(f"There is no {name} or {name}.gz beside {matrix}. Keep the three files together.")
        found.append(file)
    return matrix, found[0], found[1]


def from_matrix_market(files: tuple[Path, Path, Path], options: TableOptions) -> Source:
    path, label = files[0], str(Path(*files[0].parts[-2:]))
    if plain_name(files[1]).suffix == ".csv":
        cells, genes = (as_metadata(open_table(file, "", options)) for file in files[1:])
        names = genes.get_column("gene_name", default=genes.to_series()).cast(pl.String)
        genes = gene_table(names.fill_null(genes.to_series().cast(pl.String)), genes.drop("gene_name", strict=False))
        matrix = _matrix(path, cells.height, genes.height, cells_first=True)
        return Source(label, cells, cells.columns[0], genes, matrix, files)
    barcodes, fields = (_fields(file, options.encoding) for file in files[1:])
    genes = pl.DataFrame(
        dict(zip(("gene", "gene_id", "feature_type"), [fields[:2][-1], fields[0], *fields[2:3]], strict=False))
    )
    matrix = _matrix(path, len(barcodes[0]), genes.height, cells_first=path.name.startswith("cells_x_"))
    return tenx_source(label, barcodes[0], genes, matrix, files)


def _fields(path: Path, encoding: str | None) -> list[pl.Series]:
    rows = [line.strip().split("\t") for line in read_all(path, encoding).splitlines() if line.strip()]
    return [pl.Series(field, dtype=pl.String) for field in zip(*rows, strict=False)] or [pl.Series(dtype=pl.String)]


def _matrix(path: Path, cells: int, genes: int, cells_first: bool) -> Matrix:
    """`cells_first` is the pipeline's custom, which decides only for a square matrix."""
    header = _header(path)
    if header.shape not in ((genes, cells), (cells, genes)):
        raise PbframeError(
            f"{path} is {header.shape[0]:,} by {header.shape[1]:,}, but beside it are {counted(genes, 'gene')} and "
            f"{counted(cells, 'barcode')}. Check that the files belong together, and that the lists have no header."
        )
    cells_first = cells_first if cells == genes else header.shape[0] == cells
    if header.entries is None:
        return Deferred((cells, genes), [(range(cells), partial(_read_whole, path, cells_first))])
    schema = {**dict.fromkeys(("cell", "gene") if cells_first else ("gene", "cell"), pl.Int32), "count": pl.Float64}
    table = pl.scan_csv(
        path, has_header=False, separator=" ", skip_lines=header.lines, schema=schema, glob=False, raise_if_empty=False
    ).filter(pl.any_horizontal(pl.all().is_not_null()))
    query = entry_query(table, pl.col("cell") - 1, pl.col("gene") - 1, pl.col("count"))
    return Entries([Stretch(query, header.entries)], genes)


def _read_whole(path: Path, cells_first: bool) -> Any:
    from scipy.io import mmread

    with open_bytes(path) as file:
        matrix = mmread(file)
    return matrix if cells_first else matrix.T


def _header(path: Path) -> Header:
    with open_text(path) as file:
        banner = file.readline().lower().split()
        if banner[:2] != ["%%matrixmarket", "matrix"] or banner[3:4] in (["pattern"], ["complex"]):
            raise ValueError("it is no matrix of counts in Matrix Market format")
        for number, line in enumerate(file, 2):
            if line.strip() and not line.startswith("%"):
                rows, columns, *entries = map(int, line.split())
                is_plain = banner[2::2] == ["coordinate", "general"] and format_of(path) in (None, "gzip")
                is_plain = is_plain and all(map(_USUAL_ENTRY.fullmatch, islice(file, _PROBED_LINES)))
                return Header(number, (rows, columns), entries[0] if is_plain else None)
    raise ValueError("it ends before its entries")
