"""Each format of sample-level counts gives the same sums."""

import gzip

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from small_study import GENES, NAMES, SHEET, SUMS, TABLE, X, is_right, study

import pbframe as pb
from pbframe.specfile.template import starter_spec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BULK = pb.scan_cells(study()).pseudobulk("donor", by="cell_type")


@pytest.mark.parametrize("name", ["a.parquet", "a.h5ad", "a.zarr", "a.csv", "a.tsv.gz", "a.xlsx", "a.feather"])
def test_write_gives_the_format_of_the_name(tmp_path, name):
    BULK.write(tmp_path / name)
    if (samples := tmp_path / name.replace("a.", "a.samples.", 1)).exists():
        again = pb.read_pseudobulk(tmp_path / name, samples, sample="donor", by="cell_type")
    else:
        again = pb.read_pseudobulk(tmp_path / name)
    assert np.array_equal(again.sums().counts, BULK.sums().counts)
    assert again.samples[BULK.samples.columns].equals(BULK.samples)
    assert (again.sample_keys, again.stratum_keys) == (("donor",), ("cell_type",))
    starts = {
        "a.parquet": b"PAR1",
        "a.csv": b"gene,d0_B,",
        "a.xlsx": b"PK",
        "a.tsv.gz": b"\x1f\x8b",
        "a.h5ad": b"\x89HDF",
    }
    assert name not in starts or (tmp_path / name).read_bytes().startswith(starts[name])


def test_a_format_that_is_not_written_is_refused(tmp_path):
    with pytest.raises(pb.PbframeError, match="End the name in"):
        BULK.write(tmp_path / "counts.rds")


def test_decouplers_anndata(tmp_path):
    obs = pd.DataFrame({"donor": [*NAMES, "d9"], "psbulk_cells": [40.0] * 6 + [0]}, index=[f"p{n}" for n in range(7)])
    data = anndata.AnnData(np.vstack([SUMS, 0 * SUMS[0]]).astype(float), obs=obs)
    data.write_h5ad(tmp_path / "a.h5ad")
    for source in (data, tmp_path / "a.h5ad"):
        bulk = pb.read_pseudobulk(source, sample="donor")
        assert is_right(bulk)
        assert (bulk.samples["n_cells"].to_list(), bulk.dropped["donor"].to_list()) == ([40] * 6, ["d9"])
    assert "[cells]" not in starter_spec(tmp_path / "a.h5ad")


@pytest.mark.parametrize("sample", [None, "donor"])
def test_an_anndata_of_cells_is_not_taken_for_samples(sample):
    with pytest.raises(pb.PbframeError, match="scan_cells"):
        pb.read_pseudobulk(study(), sample=sample)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("run/wt{}/Aligned.sortedByCoord.out.bam", "wt{}"),
        ("wt{0}_S1{0}_L001_sorted.bam", "wt{}"),
        ("X10{}", "10{}"),
        ("g10{}", "10{}"),
        ("wt.{}", "wt-{}"),
        ("wt-{}", "wt_{}"),
    ],
)
def test_names_that_a_program_changed(theirs, ours):
    counts = TABLE.set_axis(map(theirs.format, range(6)), axis=1).iloc[:, ::-1]
    bulk = pb.read_pseudobulk(counts, SHEET.assign(sample=list(map(ours.format, range(6)))))
    assert is_right(bulk)
    assert "differ from those in" in bulk.notices[0]


def test_changed_names_that_match_in_two_ways_are_refused():
    counts = TABLE.set_axis([f"d{number}_over_d{5 - number}" for number in range(6)], axis=1)
    with pytest.raises(pb.PbframeError, match="do not match"):
        pb.read_pseudobulk(counts, SHEET)


def test_a_sheet_with_a_row_for_each_lane():
    lanes = pd.concat(
        [SHEET.assign(fastq_1=[f"{name}_{lane}.fq" for name in NAMES]) for lane in "ab"], ignore_index=True
    )
    bulk = pb.read_pseudobulk(TABLE, lanes)
    assert is_right(bulk)
    assert bulk.samples.to_pandas().astype(str).equals(SHEET.astype(str))
    lanes.loc[0, "condition"] = "drug"
    with pytest.raises(pb.PbframeError, match="condition varies.*d0"):
        pb.DesignSpec("~ condition", contrast=pb.term("condition")).check(TABLE, lanes)


def test_columns_that_are_no_samples():
    described = TABLE.assign(gene_chr=1, gene_start=5, end_position=900, d0_TPM=1.5, FPKM=2.5)
    assert is_right(pb.read_pseudobulk(described, fractional=True))
    bulk = pb.read_pseudobulk(described.assign(score=-0.5), SHEET)
    assert is_right(bulk)
    assert bulk.dropped["sample"].to_list() == ["score"]


@pytest.mark.parametrize("scale", ["cpm", "filtered_tpm", "fpkm", "log_cpm", "size_factors"])
def test_normalised_samples_are_refused_even_as_fractional(scale):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(4, 2.5, (2000, 1))) * rng.gamma(20, rng.uniform(1, 3, 6) / 20, (2000, 6)))
    per_length = counts / rng.uniform(0.5, 8, (2000, 1))
    values = {
        "cpm": 1e6 * counts / counts.sum(axis=0),
        "filtered_tpm": (1e6 * per_length / per_length.sum(axis=0))[counts.min(axis=1) > 10].round(2),
        "fpkm": per_length / counts.sum(axis=0) * counts.sum() / 200,
        "log_cpm": np.log2(1e6 * (counts + 2) / counts.sum(axis=0) + 2),
        "size_factors": counts / rng.uniform(0.7, 1.4, 6),
    }
    frames = [
        pd.DataFrame(one, [f"g{row}" for row in range(len(one))], NAMES)
        for one in (values[scale], counts * rng.uniform(0.9, 1, counts.shape))
    ]
    with pytest.raises(pb.PbframeError, match="normalised values"):
        pb.read_pseudobulk(frames[0], SHEET, fractional=True)
    assert pb.read_pseudobulk(frames[1], SHEET, fractional=True).genes.height == 2000


def test_text_named_xls(tmp_path):
    TABLE.to_csv(tmp_path / "counts.xls", sep="\t")
    assert is_right(pb.read_pseudobulk(tmp_path / "counts.xls", SHEET))


@pytest.mark.parametrize(
    "content", [X.tobytes(), gzip.compress(X.tobytes()), np.random.default_rng(0).bytes(4000)], ids=len
)
def test_an_unknown_binary_file_is_not_taken_for_text(tmp_path, content):
    (tmp_path / "counts.dat").write_bytes(content)
    for read in (pb.read_pseudobulk, pb.scan_cells):
        with pytest.raises(pb.PbframeError, match="binary file") as caught:
            read(tmp_path / "counts.dat")
        assert "UTF" not in str(caught.value)


def test_a_folder_of_htseq_files(tmp_path):
    (folder := tmp_path / "counts").mkdir()
    for name in NAMES:
        rows = [*TABLE[name].items(), ("_ambiguous", 17), ("_empty", 20000), ("_lowaqual", 90000)]
        (folder / f"{name}.counts.txt").write_text("".join(f"{gene}\t{count}\n" for gene, count in rows))
    SHEET.to_csv(folder / "samples.csv", index=False)
    assert is_right(pb.read_pseudobulk(folder, folder / "samples.csv"))
    assert 'versus("condition", "drug", "ctrl")' in starter_spec(folder, folder / "samples.csv")


def write_star(folder, unstranded, forward, reverse):
    for name, *columns in zip(NAMES, unstranded, forward, reverse, strict=True):
        summaries = "".join(f"N_{kind}\t9\t90000\t9\n" for kind in ("unmapped", "multimapping", "noFeature"))
        rows = ("\t".join(map(str, row)) + "\n" for row in zip(GENES, *columns, strict=True))
        (folder / f"{name}_ReadsPerGene.out.tab").write_text(summaries + "".join(rows))


@pytest.mark.parametrize(
    ("strand", "columns"),
    [
        ("unstranded", (SUMS, SUMS // 2, SUMS // 2)),
        ("forward", (SUMS + 1, SUMS, SUMS // 30)),
        ("reverse", (SUMS + 1, SUMS // 30, SUMS)),
    ],
)
def test_the_strand_of_star_is_told_from_the_totals(tmp_path, strand, columns):
    write_star(tmp_path, *columns)
    bulk = pb.read_pseudobulk(tmp_path, SHEET)
    assert is_right(bulk)
    assert any(f"STAR's {strand}" in notice for notice in bulk.notices)


def test_an_unclear_strand_must_be_named(tmp_path):
    write_star(tmp_path, SUMS + 1, SUMS // 2, SUMS)
    with pytest.raises(pb.PbframeError, match="unclear.*count="):
        pb.read_pseudobulk(tmp_path, SHEET)
    assert is_right(pb.read_pseudobulk(tmp_path, SHEET, count="reverse"))


@pytest.mark.parametrize(
    ("columns", "contrast"),
    [
        (
            {"disease_ontology_term_id": ["PATO:0000461", "MONDO:0100096"], "disease": ["normal", "COVID-19"]},
            'versus("disease", "COVID-19", "normal")',
        ),
        ({"sex": ["F", "M"], "infection": ["mock", "H1N1"]}, 'versus("infection", "H1N1", "mock")'),
        ({"sex": ["F", "M"], "arm": ["a", "b"]}, 'versus("arm", "b", "a")'),
    ],
)
def test_init_finds_the_condition(tmp_path, columns, contrast):
    data = study()
    data.obs.insert(0, "cell_type_ontology_term_id", ["CL:0000236", "CL:0000084"] * 120)
    data.obs = data.obs.assign(**{name: np.repeat(levels, 120) for name, levels in columns.items()})
    data.write_h5ad(tmp_path / "a.h5ad")
    text = starter_spec(tmp_path / "a.h5ad")
    assert contrast in text
    assert 'by = "cell_type" ' in text


def test_init_never_compares_sample_ids(tmp_path):
    TABLE.to_csv(tmp_path / "y.csv")
    pl.DataFrame({"sample": NAMES, "donor": list("uuuvvv"), "arm": list("aaabbb")}).write_csv(tmp_path / "s.csv")
    text = starter_spec(tmp_path / "y.csv", tmp_path / "s.csv")
    assert 'versus("arm"' in text
    assert "\\n" not in text
