"""Tables as people save them."""

import gzip

import openpyxl
import polars as pl
import pytest

import pbframe as pb
from pbframe import PbframeError
from pbframe.io.describe import describe_source

COUNTS = "gene,001,1E5,s3\nSEPT2,1,100000,0\nnan,2500,4,5\nGène,6,7,8\n"
SAMPLES = "sample,group,age,smoker\n001,a,30.5,True\n1E5,a,NA,False\ns3,b,41,True\n"

STYLES = {
    "clean": str,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Study 7, exported on Monday\n\n" + text,
    "padded title": lambda text: "Study 7,,,\n,,,\n" + text,
    "comment": lambda text: "# a, b, c, d\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "stray spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "trailing separators below the header": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "exponents": lambda text: text.replace("100000", "1e+05").replace("30.5", "3.05e1"),
    "header repeated": lambda text: text + text.splitlines()[0],
    "write.csv": lambda text: '""' + text[text.index(",") :].replace("s3", '"s3"'),
    "write.table": lambda text: text.split(",", 1)[1].replace(",", " ").replace("s3", '"s3"'),
    "aligned": lambda text: text.replace(",", "   "),
    "row numbers": lambda text: "".join(f"{row or ''},{line}\n" for row, line in enumerate(text.splitlines())),
}


@pytest.fixture
def save(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        content = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write


def assert_clean(bulk):
    assert bulk.samples["sample", "group", "age", "smoker"].rows() == [
        ("001", "a", 30.5, True),
        ("1E5", "a", None, False),
        ("s3", "b", 41.0, True),
    ]
    assert bulk.genes["gene"].to_list() == ["SEPT2", "nan", "Gène"]
    assert bulk.sums().counts.tolist() == [[1, 2500, 6], [100000, 4, 7], [0, 5, 8]]


@pytest.mark.parametrize("style", STYLES)
def test_every_style_gives_the_clean_result(save, style):
    restyle = STYLES[style]
    assert_clean(pb.read_pseudobulk(save(restyle(COUNTS), "counts.txt.gz"), save(restyle(SAMPLES))))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(save, encoding):
    paths = save(COUNTS, "counts.csv", encoding), save(SAMPLES, encoding=encoding)
    with pytest.raises(PbframeError, match="not UTF-8 text.*encoding="):
        pb.read_pseudobulk(*paths)
    assert_clean(pb.read_pseudobulk(*paths, encoding=encoding))


@pytest.mark.parametrize(("written", "decimal"), [("2.500", ","), ("2,500", ".")])
def test_a_mark_that_may_separate_thousands_must_be_explained(save, written, decimal):
    paths = save(COUNTS.replace(",", "\t").replace("2500", written), "counts.tsv"), save(SAMPLES)
    with pytest.raises(PbframeError, match=f"'{written}'.*ambiguous"):
        pb.read_pseudobulk(*paths)
    assert_clean(pb.read_pseudobulk(*paths, decimal=decimal))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1,234", "0,5", "-"], [1.234, 0.5, None]),
        (["1,234.5", "1,000", "#DIV/0!"], [1234.5, 1000.0, None]),
        (["7.125", "8.250", "Inf"], [7.125, 8.25, float("inf")]),
        (["01", "1", "10"], ["01", "1", "10"]),
        (["1E5", "2E3", "3E1"], ["1E5", "2E3", "3E1"]),
        (["1" * 20, "2", "3"], ["1" * 20, "2", "3"]),
        (["null", "None", "NA"], ["null", "None", None]),
        (["TRUE", "false", ""], [True, False, None]),
        (['5" tube', '6" tube', "x"], ['5" tube', '6" tube', "x"]),
    ],
)
def test_metadata_is_typed_by_column(save, values, expected):
    text = "sample\tx\n" + "".join(f"{name}\t{x}\n" for name, x in zip(["001", "1E5", "s3"], values, strict=True))
    found = pb.read_pseudobulk(save(COUNTS, "counts.csv"), save(text)).samples["x"].to_list()
    assert found == expected and type(found[0]) is type(expected[0])


def test_a_word_among_numbers_is_announced(save):
    bulk = pb.read_pseudobulk(save(COUNTS, "counts.csv"), save("sample,age\n001,30\n1E5,unknown\ns3,41\n"))
    assert bulk.notices == ("Column 'age' of table.csv is text, because 'unknown' is no number.",)


def test_names_that_look_like_fractions_stay_as_written(save):
    bulk = pb.read_pseudobulk(save("gene,1.10,1.2\nA,1,2\n", "counts.csv"), save("sample,x\n1.2,b\n1.10,a\n"))
    assert bulk.samples.rows() == [("1.10", "a"), ("1.2", "b")] and bulk.sums().counts.tolist() == [[1], [2]]


def test_write_table_with_one_column(save):
    samples = save('"group"\n"001" "a"\n"1E5" "a"\n"s3" "b"\n')
    assert pb.read_pseudobulk(save(COUNTS, "counts.csv"), samples).samples["group"].to_list() == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUNTS.replace("4,5", "4"), "gene 'nan' of sample 's3'.*missing"),
        (COUNTS.replace("4,5", "4,5,6"), "Column 5 of table.csv has no name"),
        (COUNTS.replace("4,5", "4,five"), "holds 'five'"),
        (COUNTS.replace("s3", "001"), "more than one column named '001'"),
        (COUNTS.replace("Gène", '"Gène'), "quote is never closed"),
        (COUNTS.split("\n", 1)[1] + "X,1,1,1\nY,1,1,1\n", "seems to have no header"),
        ("", "is empty"),
    ],
)
def test_a_damaged_table_is_explained(save, text, message):
    with pytest.raises(PbframeError, match=message):
        pb.read_pseudobulk(save(text))


def test_featurecounts(save):
    counts = save(
        '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "genes.gtf"\n'
        "Geneid\tChr\tStart\tEnd\tStrand\tLength\taligned/b.sorted.bam\taligned/a.sorted.bam\n"
        "G1\t1\t100\t900\t+\t801\t5\t6\nG2\t2\t10\t20\t-\t11\t7\t8\nG3\t1;1\t10;40\t20;60\t+;+\t32\t0\t1\n"
    )
    bulk = pb.read_pseudobulk(counts, pl.DataFrame({"sample": ["a", "b"]}))
    assert bulk.sums().counts.tolist() == [[6, 8, 1], [5, 7, 0]] and bulk.dropped.is_empty()
    assert bulk.genes["Length"].to_list() == [801, 11, 32]
    assert pb.read_pseudobulk(counts).samples.height == 2 and describe_source(counts).kind == "samples"


def test_htseq_files_are_matched_by_gene_name(save):
    files = [
        save("G1\t1\nG2\t2\nG3\t3\n__no_feature\t90\n", "a.counts.txt"),
        save("G3\t30\nG1\t10\n__no_feature\t90\n", "b.counts.txt.gz"),
    ]
    bulk = pb.read_pseudobulk(files, pl.DataFrame({"sample": ["b", "a"], "group": ["y", "x"]}))
    assert bulk.counts.collect().rows() == [("a", "G1", 1), ("a", "G3", 3), ("b", "G1", 10), ("b", "G3", 30)]
    assert bulk.dropped.rows() == [("G2", "absent from some sources")] and bulk.sources == tuple(files)


def test_one_column_of_each_file(save):
    text = "Name\tLength\tTPM\tNumReads\nG1\t900\t3.5\t{}\n"
    files = {name: save(text.format(value), f"{name}.sf") for name, value in [("a", 0.5), ("b", 12.25)]}
    assert pb.read_pseudobulk(files, count="NumReads", fractional=True).sums().counts.tolist() == [[0.5], [12.25]]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A sheet of notes"])
    counts = [["gene", "001", "1E5", "s3"], ["SEPT2", 1, 1e5, 0], [], ["nan", 2500, 4, 5], ["Gène", 6, 7, "8"]]
    samples = [
        ["sample", "group", "age", "smoker", "dose"],
        ["001", "a", 30.5, True, 1.25e-12],
        ["1E5", "a", "NA", False, 1 / 3],
        ["s3", "b", 41, True, 2],
    ]
    for name, rows in [("counts", counts), ("samples", samples)]:
        sheet = book.create_sheet(name)
        for row in [["Study 7"], [], *rows]:
            sheet.append(row)
    book.save(path := tmp_path / "study.xlsx")
    with pytest.raises(PbframeError, match="sheets counts, samples.*samples_sheet="):
        pb.read_pseudobulk(path, path, sheet="counts")
    bulk = pb.read_pseudobulk(path, path, sheet="counts", samples_sheet="samples")
    assert_clean(bulk)
    assert bulk.samples["dose"].to_list() == pytest.approx([1.25e-12, 1 / 3, 2], rel=1e-14, abs=0)


def test_parquet_from_pandas(save, tmp_path):
    counts = pl.read_csv(COUNTS.encode()).to_pandas().set_index("gene").rename_axis(None)
    counts.to_parquet(tmp_path / "counts.parquet")
    assert_clean(pb.read_pseudobulk(tmp_path / "counts.parquet", save(SAMPLES)))


@pytest.mark.parametrize("age", ["30.5", '"30,5"', "-"])
def test_a_filter_names_the_word_that_made_a_column_text(save, age):
    samples = save(f"sample,age\ns1,{age}\ns2,about 45\ns3,41\ns4,50\ns5,62\n", "samples.csv")
    bulk = pb.read_pseudobulk(save("gene,s1,s2,s3,s4,s5\nA,1,2,3,4,5\n"), samples)
    assert any("'about 45' is no number" in notice for notice in bulk.notices)
    for verb in (bulk.filter, bulk.with_columns):
        with pytest.raises(PbframeError, match="column 'age' is text, because 'about 45' is no number"):
            verb(pl.col("age") > 40)


def test_a_row_of_units_is_named_by_its_place(save):
    with pytest.raises(PbframeError, match=r"row 1 below the header, which names no gene, under 's1'.*'reads'"):
        pb.read_pseudobulk(save("gene,s1,s2\n,reads,reads\nA,1,2\nB,3,4\nC,5,6\n"))
