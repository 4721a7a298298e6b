"""Gene sums and length offsets agree with tximport's. See reference_tximport.R."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import pbframe as pb

COLUMNS = {
    "salmon/{}/quant.sf": ("Name", "Length", "EffectiveLength", "TPM", "NumReads"),
    "kallisto/{}/abundance.tsv": ("target_id", "length", "eff_length", "tpm", "est_counts"),
    "rsem/{}.isoforms.results": ("transcript_id", "length", "effective_length", "TPM", "expected_count"),
}
GENES = pl.DataFrame({"tx": [f"T{number}.1" for number in range(75)], "gene": [f"G{n % 30:02}" for n in range(75)]})


def write_study(folder):
    rng = np.random.RandomState(0)
    lengths, means = rng.randint(300, 4000, 75), np.exp(rng.normal(1, 3, 75)) * (np.arange(75) % 30 > 0)
    GENES.write_csv(folder / "genes.csv")
    for sample in ("s1", "s2", "s3", "s4"):
        counts = (rng.poisson(means * rng.gamma(2, 0.5, 75)) * rng.uniform(0.8, 1, 75)).round(3)
        effective = (lengths - rng.uniform(150, 250, 75)).round(3)
        values = (
            GENES["tx"],
            lengths,
            effective,
            (1e6 * counts / effective / (counts / effective).sum()).round(6),
            counts,
        )
        for pattern, names in COLUMNS.items():
            (path := folder / pattern.format(sample)).parent.mkdir(parents=True, exist_ok=True)
            pl.DataFrame(dict(zip(names, values, strict=True))).write_csv(path, separator="\t")


@pytest.mark.parametrize("program", ["salmon", "kallisto", "rsem"])
@pytest.mark.parametrize("genes", ["as written", "without header or versions"])
def test_sums_and_offsets(tmp_path, program, genes):
    write_study(tmp_path)
    if genes != "as written":
        GENES.select("gene", pl.col("tx").str.strip_suffix(".1")).write_csv(
            tmp_path / "genes.csv", include_header=False
        )
    bulk = pb.read_pseudobulk(tmp_path / program, transcripts=tmp_path / "genes.csv")
    expected = pl.read_csv(Path(__file__).with_name("tximport_expected.tsv"), separator="\t")
    assert (bulk.samples["sample"].to_list(), bulk.notices) == (["s1", "s2", "s3", "s4"], ())
    assert bulk.genes["gene"].to_list() == expected["gene"][:30].to_list()
    np.testing.assert_allclose(bulk.sums().counts.ravel(), expected["count"], atol=1e-9)
    np.testing.assert_allclose(bulk.sums().gene_offsets.ravel(), expected["offset"], atol=1e-9)


def test_transcripts_without_a_gene(tmp_path):
    write_study(tmp_path)
    assert "Left out 1 transcript" in pb.read_pseudobulk(tmp_path / "salmon", transcripts=GENES[1:]).notices[0]
    with pytest.raises(pb.PbframeError, match="70 transcripts with no gene"):
        pb.read_pseudobulk(tmp_path / "salmon", transcripts=GENES[:5])


def test_the_genes_of_rsem_have_their_own_lengths(tmp_path):
    for sample, length in {"a": 100, "b": 400}.items():
        columns = {"gene_id": ["G"], "effective_length": length, "expected_count": 2.5, "TPM": 1.0, "FPKM": 1.0}
        pl.DataFrame(columns).write_csv(tmp_path / f"{sample}.genes.results", separator="\t")
    sums = pb.read_pseudobulk(tmp_path).sums()
    np.testing.assert_allclose([sums.counts[:, 0], np.exp(sums.gene_offsets[:, 0])], [[2.5, 2.5], [0.5, 2]])


if __name__ == "__main__":
    write_study(Path(sys.argv[1]))


def test_a_file_of_only_a_header_is_refused(tmp_path):
    write_study(tmp_path)
    (tmp_path / "salmon/s1/quant.sf").write_text("\t".join(COLUMNS["salmon/{}/quant.sf"]) + "\n")
    with pytest.raises(pb.PbframeError, match="s1 has a header and no rows"):
        pb.read_pseudobulk(tmp_path / "salmon", transcripts=tmp_path / "genes.csv")
