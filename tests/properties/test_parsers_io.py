"""The table and chunk readers give the right values or a PbframeError, whatever they are given."""

import csv
from contextlib import suppress

import anndata
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pbframe as pb
from pbframe.io.matrices.chunks import chunk_index

FIELDS = ["gene", "sample", "count", "cell", "s1", "s2", "A", "B", "", "", "1", "2", "0", "-1", "1.5", "1,000", "NA"]
FIELDS += ['"', '"a,b"', " ", "#", "Total", "1e+05", "é", "^.*$", "*", "n_cells", "reason"]

tables = st.builds(
    lambda separator, rows: "\n".join(separator.join(row) for row in rows),
    st.sampled_from(",\t; "),
    st.integers(1, 4).flatmap(
        lambda width: st.lists(st.lists(st.sampled_from(FIELDS), min_size=width, max_size=width + 1), max_size=5)
    ),
)


@st.composite
def damaged(draw, text):
    """A sound table with some of its fields replaced."""
    rows = [line.split(",") for line in text.splitlines()]
    for _ in range(draw(st.integers(0, 3))):
        row = draw(st.sampled_from(rows))
        row[draw(st.integers(0, len(row) - 1))] = draw(st.sampled_from(FIELDS))
    return "\n".join(",".join(row) for row in rows)


sound_counts = ["gene,s1,s2\nA,1,2\nB,3,4", "sample,A,B\ns1,1,3\ns2,2,4", "sample,gene,count\ns1,A,1\ns2,A,2\ns2,B,4"]
counts_tables = st.sampled_from([*sound_counts, sound_counts[2].replace("sample", "cell")]).flatmap(damaged) | tables


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


def assert_coherent(bulk):
    sums = bulk.sums()
    assert sums.counts.shape == (bulk.samples.height, sums.genes["gene"].n_unique()) and sums.counts.min() >= 0


@settings(max_examples=8 * settings().max_examples)
@given(counts_tables, st.none() | damaged("sample,x,y\ns1,a,1\ns2,b,2") | tables)
def test_malformed_tables_raise_only_pbframe_errors(folder, counts, samples):
    (folder / "counts.txt").write_text(counts, "utf-8")
    (folder / "samples.txt").write_text(samples or "", "utf-8")
    paths = folder / "counts.txt", None if samples is None else folder / "samples.txt"
    with suppress(pb.PbframeError):
        assert_coherent(pb.read_pseudobulk(*paths))
    with suppress(pb.PbframeError):
        assert_coherent(pb.read_pseudobulk([paths[0]], paths[1]))
    with suppress(pb.PbframeError):
        cells = pb.scan_cells(*paths)
        assert_coherent(cells.pseudobulk(cells.metadata.collect_schema().names()[0], min_cells=1))


@settings(max_examples=4 * settings().max_examples)
@given(
    st.lists(st.lists(st.integers(0, 10**6), min_size=3, max_size=3), min_size=2, max_size=4).map(np.array),
    st.sampled_from(["genes in rows", "list of files", "samples in rows", "long", "long cells", "wide cells"]),
    st.sampled_from(",\t; "),
    st.sampled_from(["\n", "\r\n"]),
    st.data(),
)
def test_sound_tables_of_every_shape_are_read_with_their_values(folder, counts, shape, separator, newline, data):
    """The counterpart of the test above, which a reader that refused everything would pass."""

    def write(name, header, rows):
        lines = [separator.join(map(str, row)) + newline for row in [header, *data.draw(st.permutations(rows))]]
        (folder / name).write_bytes("".join(lines).encode())
        return folder / name

    genes, names, key = ["A", "B", "é"], [f"s{i}" for i in range(len(counts))], "cell" if "cells" in shape else "sample"
    counts[:, 0] += 1  # no sample is empty
    entries = [(name, gene, counts[i, j]) for i, name in enumerate(names) for j, gene in enumerate(genes)]
    if shape.startswith("long"):
        path = write("sound.txt", [key, "gene", "count"], entries)
    elif shape in ("genes in rows", "list of files"):
        path = write("sound.txt", ["gene", *names], [[gene, *counts[:, j]] for j, gene in enumerate(genes)])
    else:
        path = write("sound.txt", [key, *genes], [[name, *counts[i]] for i, name in enumerate(names)])
    table = write("sound_samples.txt", [key, "x"], [[name, f"of_{name}"] for name in names])

    if key == "cell":
        bulk = pb.scan_cells(path, table).pseudobulk("x", min_cells=1)
    else:
        bulk = pb.read_pseudobulk([path] if shape == "list of files" else path, table)
    sums = bulk.sums()
    found = {
        (label, gene): sums.counts[i, j]
        for i, label in enumerate(bulk.samples["x"])
        for j, gene in enumerate(sums.genes["gene"])
    }
    assert found == {(f"of_{name}", gene): count for name, gene, count in entries}


@given(st.binary(max_size=60), st.sampled_from(["csv", "tsv.gz", "xlsx", "parquet", "h5ad", "h5", "mtx", "zarr.zip"]))
def test_noise_is_refused(folder, content, suffix):
    (path := folder / f"noise.{suffix}").write_bytes(b"\xff" + content)
    for read in (pb.read_pseudobulk, pb.scan_cells):
        with pytest.raises(pb.PbframeError, match="noise"):
            read(path)


@given(
    st.lists(st.text("ab ,;\"'é#|", max_size=5).map("g{}x".format), min_size=3, max_size=6, unique=True),
    st.sampled_from(",\t;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["", "Counts\n", "Counts of run 7\n\n"]),
)
def test_what_the_csv_module_writes_is_read_back(folder, genes, separator, quoting, title):
    with (folder / "written.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(title)
        rows = [["gene", "s1", "s2"], *([gene, number, 7] for number, gene in enumerate(genes))]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    sums = pb.read_pseudobulk(folder / "written.csv").sums()
    assert sums.genes["gene"].to_list() == genes and sums.counts[0].tolist() == list(range(len(genes)))


@settings(max_examples=3 * settings().max_examples)
@given(
    st.sampled_from(["<f4", ">f8", "<i4", ">i8", "u1"]),
    st.sampled_from([None, 1, 7, 50]),
    st.sampled_from([{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"shuffle": True}]),
    st.lists(st.integers(0, 50), min_size=2, max_size=2).map(sorted),
)
def test_direct_chunk_reads_equal_h5py(folder, dtype, chunk, filters, span):
    with h5py.File(folder / "chunks.h5", "w") as file:
        file.create_dataset(
            "x", data=np.arange(50).astype(dtype) * 3, dtype=dtype, chunks=chunk and (chunk,), **filters
        )
    with h5py.File(folder / "chunks.h5") as file:
        assert np.array_equal(chunk_index(file["x"]).select(*span).read(), file["x"][slice(*span)])


def test_unusual_chunks(folder):
    with h5py.File(folder / "unusual.h5", "w") as file:
        skipped = file.create_dataset("skipped", data=np.arange(8), chunks=(4,), compression="gzip")
        skipped.id.write_direct_chunk((4,), np.full(4, 9).tobytes(), filter_mask=1)
        file.create_dataset("unwritten", (8,), "i4", chunks=(4,))[:4] = 1
        file.create_dataset("checksummed", data=np.arange(8), fletcher32=True)
    with h5py.File(folder / "unusual.h5") as file:
        assert chunk_index(file["skipped"]).select(2, 6).read().tolist() == [2, 3, 9, 9]
        assert chunk_index(file["unwritten"]) is None and chunk_index(file["checksummed"]) is None


@pytest.fixture(scope="module")
def compressed(folder):
    """A gzip h5ad, the sums of its genes, and the positions of the bytes that hold its matrix."""
    counts = np.random.default_rng(0).poisson(1, (30, 20)).astype(np.float32)
    data = anndata.AnnData(sparse.csr_matrix(counts), obs={"donor": np.zeros(30)})
    data.write_h5ad(folder / "sound.h5ad", compression="gzip")
    with h5py.File(folder / "sound.h5ad") as file:
        chunks = [array.id.get_chunk_info(0) for array in file["X"].values()]
    positions = [at for chunk in chunks for at in range(chunk.byte_offset, chunk.byte_offset + chunk.size)]
    return (folder / "sound.h5ad").read_bytes(), counts.sum(axis=0), positions


def test_undamaged_chunks_give_their_sums(folder, compressed):
    assert np.array_equal(pb.scan_cells(folder / "sound.h5ad").pseudobulk("donor").sums().counts[0], compressed[1])


@given(st.data())
def test_a_damaged_chunk_never_gives_other_sums(folder, compressed, data):
    content, expected, positions = bytearray(compressed[0]), *compressed[1:]
    content[data.draw(st.sampled_from(positions))] ^= data.draw(st.integers(1, 255))
    (folder / "damaged.h5ad").write_bytes(content)
    try:
        sums = pb.scan_cells(folder / "damaged.h5ad").pseudobulk("donor").sums()
    except pb.PbframeError as error:
        assert "damaged.h5ad" in str(error)
    else:
        assert np.array_equal(sums.counts[0], expected)
