"""What Cell Ranger writes: a folder with a Matrix Market file, or one HDF5 file."""

from pathlib import Path
from typing import Any

import polars as pl

from pbframe.errors import PbframeError, counted, listing, unknown
from pbframe.io.blocks import Matrix, Source
from pbframe.io.entries import Entries, Stretch, entry_query
from pbframe.io.files import plain_name
from pbframe.io.matrices.elements import is_group, read_array, read_compressed
from pbframe.io.plain_text import open_text, read_all

_EXPRESSION = "Gene Expression"
_H5_FEATURES = {
    "gene": ("features/name", "gene_names"),
    "gene_id": ("features/id", "genes"),
    "feature_type": ("features/feature_type",),
    "genome": ("features/genome",),
}


def find_matrix(folder: Path) -> Path | None:
    """The matrix in this folder, or where Cell Ranger puts it below."""
    places = ("", "filtered_feature_bc_matrix/", "outs/filtered_feature_bc_matrix/", "*/")
    for place in places:
        found = sorted(file for file in folder.glob(f"{place}*.mtx*") if plain_name(file).suffix == ".mtx")
        found = list({file.with_name(plain_name(file).name): file for file in found}.values())
        if len(found) > 1:
            names = listing(file.relative_to(folder) for file in found)
            raise PbframeError(f"{folder} holds several matrices: {names}. Give one of them, or a list.")
        if found:
            return found[0]
    return None


def from_matrix_market(path: Path, encoding: str | None) -> Source:
    files = _beside(path, "barcodes"), _beside(path, "features", "genes")
    barcodes, features = (
        [line.strip().split("\t") for line in read_all(f, encoding).splitlines() if line.strip()] for f in files
    )
    fields = [pl.Series(field, dtype=pl.String) for field in zip(*features, strict=False)] or [
        pl.Series(dtype=pl.String)
    ]
    genes = {"gene": fields[min(1, len(fields) - 1)], "gene_id": fields[0]}
    genes |= {"feature_type": fields[2]} if len(fields) > 2 else {}
    header_lines, (rows, columns, entries) = _header(path)
    if (rows, columns) != (len(features), len(barcodes)):
        raise PbframeError(
            f"{path} is {rows:,} by {columns:,}, but beside it are {counted(len(features), 'gene')} and "
            f"{counted(len(barcodes), 'barcode')}. Genes must be its rows, and the lists must have no header."
        )
    schema = {"gene": pl.Int32, "cell": pl.Int32, "count": pl.Float64}
    table = pl.scan_csv(
        path, has_header=False, separator=" ", skip_lines=header_lines, schema=schema, glob=False, raise_if_empty=False
    ).filter(pl.any_horizontal(pl.all().is_not_null()))
    query = entry_query(table, pl.col("cell") - 1, pl.col("gene") - 1, pl.col("count"))
    names = pl.Series([row[0] for row in barcodes], dtype=pl.String)
    return _source(
        str(Path(*path.parts[-2:])),
        names,
        pl.DataFrame(genes),
        Entries([Stretch(query, entries)], rows),
        (path, *files),
    )


def _beside(matrix: Path, *kinds: str) -> Path:
    """GEO gives the three files of a sample one prefix."""
    prefix = plain_name(matrix).stem.removesuffix("matrix")
    names = [
        f"{start}{kind}.tsv{end}" for start in dict.fromkeys([prefix, ""]) for kind in kinds for end in (".gz", "")
    ]
    found = next((matrix.with_name(name) for name in names if matrix.with_name(name).is_file()), None)
    if found is None:
        raise PbframeError(f"There is no {names[1]} or {names[0]} beside {matrix}. Keep the three files together.")
    return found


def _header(path: Path) -> tuple[int, list[int]]:
    """The number of lines before the entries, and the rows, columns and entries that they declare."""
    with open_text(path) as file:
        banner = file.readline().lower().split()
        if banner[:3] + banner[4:] != ["%%matrixmarket", "matrix", "coordinate", "general"] or "pattern" in banner:
            raise ValueError("it is not a general coordinate matrix in Matrix Market format")
        for number, line in enumerate(file, 2):
            if line.strip() and not line.startswith("%"):
                return number, [int(field) for field in line.split()]
    raise ValueError("it ends before its entries")


def genomes(root: Any) -> list[str]:
    """Version 3 has one group, `matrix`. Version 2 has one for each genome."""
    return [name for name in root if is_group(node := root[name]) and "barcodes" in node and "indptr" in node]


def from_hdf5(root: Any, path: Path, layer: str | None) -> Source:
    names = genomes(root)
    if layer is not None and layer not in names:
        raise unknown("layer", layer, names, path.name)
    if layer is None and len(names) > 1:
        raise PbframeError(f'{path.name} holds the genomes {listing(names)}. Choose one: layer="{names[0]}".')
    group = root[layer or names[0]]
    genes = pl.DataFrame(
        {column: read_array(group[name]) for column, places in _H5_FEATURES.items() for name in places if name in group}
    )
    barcodes = read_array(group["barcodes"])
    if tuple(group["shape"][...]) != (genes.height, len(barcodes)):
        raise ValueError("the shape of its matrix does not fit its genes and barcodes")
    matrix = read_compressed(group, path, (len(barcodes), genes.height), by_cell=True)
    return _source(path.name, barcodes, genes, matrix, (path,))


def _source(label: str, barcodes: pl.Series, genes: pl.DataFrame, matrix: Matrix, paths: tuple[Path, ...]) -> Source:
    cells = pl.DataFrame({"barcode": barcodes})
    kinds = genes.get_column("feature_type", default=pl.Series(dtype=pl.String))
    others = kinds.filter(kinds != _EXPRESSION)
    if not len(others):
        return Source(label, cells, "barcode", genes, matrix, paths)
    named = listing(others.unique(maintain_order=True))
    if len(others) == len(kinds):
        raise PbframeError(f"{label} has no {_EXPRESSION} features, only {named}. Give the matrix of gene counts.")
    notice = f"Left out {counted(len(others), 'feature')} of a type other than {_EXPRESSION}: {named}."
    return Source(label, cells, "barcode", genes, matrix, paths, (notice,), (kinds == _EXPRESSION).to_numpy())
