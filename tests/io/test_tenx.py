import gzip

import polars as pl
import pytest

import pbframe as pb
from pbframe import PbframeError

FEATURES = "E1\tCD3\tGene Expression\nAB1\tCD3\tAntibody Capture\nE2\tMS4A1\tGene Expression\n"
MATRIX = "%%MatrixMarket matrix coordinate integer general\n%\n3 2 4\n1 1 5\n2 1 900\n1 2 1\n3 2 7\n"


def write(folder, matrix=MATRIX, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in [("features.tsv", FEATURES), ("barcodes.tsv", "AAA-1\nCCC-1\n"), ("matrix.mtx", matrix)]:
        (folder / f"{prefix}{name}.gz").write_bytes(gzip.compress(text.encode()))
    return folder


@pytest.fixture
def runs(tmp_path):
    return [write(tmp_path / name / "outs" / "filtered_feature_bc_matrix") for name in ("run1", "run2")]


def test_only_gene_expression_is_counted(runs):
    bulk = pb.scan_cells(runs[0].parents[1]).pseudobulk("barcode", min_cells=1)
    assert bulk.genes["gene", "gene_id"].rows() == [("CD3", "E1"), ("MS4A1", "E2")]
    assert bulk.sums().counts.tolist() == [[5, 0], [1, 7]] and "Antibody Capture" in bulk.notices[0]
    assert pb.scan_cells(runs[0], gene_names="gene_id").genes["gene"].to_list() == ["E1", "E2"]


@pytest.mark.parametrize("column", ["source", "library"])
def test_metadata_is_joined_by_source_and_barcode(runs, column):
    table = pl.DataFrame({column: ["run2", "run1", "run1"], "cell": ["AAA-1", "CCC-1", "AAA-1"], "type": list("BTT")})
    bulk = pb.scan_cells(runs, table).pseudobulk("source", by="type", min_cells=1)
    assert bulk.samples["source", "type"].rows() == [("run1", "T"), ("run2", "B")]
    assert bulk.sums().counts.tolist() == [[6, 7], [5, 0]]
    assert any("run1 2 of 2 (100%); run2 1 of 2 (50%)" in notice for notice in bulk.notices)


def test_a_join_by_barcodes_that_repeat_is_refused(runs):
    table = pl.DataFrame({"barcode": ["AAA-1"], "type": ["B"]})
    with pytest.raises(PbframeError, match="ambiguous"):
        pb.scan_cells(runs, table)
    with pytest.raises(PbframeError, match="ambiguous"):
        pb.scan_cells(runs).join(table, on="barcode")


def test_barcodes_spelt_differently_are_shown(runs):
    with pytest.raises(PbframeError, match="'AAA-1'.*'run1_AAA'"):
        pb.scan_cells(runs[0], pl.DataFrame({"id": ["run1_AAA"], "type": ["B"]}))


def test_samples_that_share_a_folder(tmp_path):
    for prefix in ("GSM1_", "GSM2_"):
        write(tmp_path, prefix=prefix)
    with pytest.raises(PbframeError, match="several matrices"):
        pb.scan_cells(tmp_path)
    cells = pb.scan_cells(sorted(tmp_path.glob("*.mtx.gz")), pl.DataFrame({"id": ["GSM2", "GSM1"], "age": [2, 1]}))
    assert cells.pseudobulk("source", min_cells=1).samples.rows() == [("GSM1", 2, 1), ("GSM2", 2, 2)]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (MATRIX.removesuffix("3 2 7\n"), "3 entries, where it declares 4"),
        (MATRIX.removesuffix(" 7\n"), "Cannot read"),
        (MATRIX.replace("3 2 7", "4 2 7"), "out of range"),
        (MATRIX.replace("3 2 7", "3 0 7"), "out of range"),
        (MATRIX.replace("3 2 4", "3 3 4"), "belong together"),
        (MATRIX.replace("general", "symmetric"), "Cannot read"),
    ],
)
def test_a_damaged_matrix_is_refused(tmp_path, matrix, message):
    with pytest.raises(PbframeError, match=message):
        pb.scan_cells(write(tmp_path, matrix)).pseudobulk("barcode", min_cells=1).sums()
