import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import polars as pl
import pytest

import pbframe as pb
from pbframe.report import contents, vega
from pbframe.report.methods_text import methods_text


@pytest.fixture
def page(tmp_path):
    return lambda fit: fit.report(tmp_path / "report.html").read_text("utf-8")


def prose(html):
    return unescape(html[html.index("<main>") : html.index("</main>")])


def test_findings_come_first_and_diagnostics_after(stratified, page):
    text = prose(page(stratified))
    order = ["findings", "notices", "explore", "diagnostics", "design", "methods"]
    assert re.findall(r'<section id="(\w+)"', text) == order
    assert f"with {stratified.summary['n_discoveries'].sum()} discoveries" in text
    assert "1 comparison could not be tested" in text
    assert stratified.notices.height and all(message in text for message in stratified.notices["message"])


def test_the_methods_name_what_was_left_out(stratified):
    bulk = stratified.pseudobulk.filter(pl.col("sample") != "s0003")
    text = methods_text(stratified.spec.fit(bulk))
    assert "We left out 1 sample (filter on samples: s0003 / B)" in text
    assert "treated against control (in NK)" in text and "terms for age, sex and condition" in text


def test_labels_never_become_markup(awkward, hostile, page):
    html = page(awkward)
    assert "<img src=x" not in html and html.count("</script>") == 3
    assert hostile in prose(html)


def test_counts_give_way_to_the_size_limit(stratified, page, monkeypatch):
    whole = len(page(stratified).encode())
    monkeypatch.setattr(contents, "MOST_BYTES", whole - 3_000)
    monkeypatch.setattr(contents, "BYTES_OF_PROSE", 45_000)
    assert whole - 20_000 < len(page(stratified).encode()) < whole - 3_000


def test_a_fit_with_no_tested_gene_has_a_report(paired, page):
    fit = replace(paired.spec, min_count=1e9).fit(paired._bulk)
    assert "No gene could be tested" in page(fit)
    with pytest.raises(pb.PbframeError, match="No gene could be tested"):
        fit.plot.volcano()


def test_the_same_fit_gives_the_same_file(stratified, page):
    assert page(stratified) == page(stratified.spec.fit(stratified._bulk))


def test_a_failed_write_leaves_the_old_report(paired, tmp_path, monkeypatch):
    path = paired.report(str(tmp_path / "new" / "report.html"))
    before = path.read_bytes()

    def full_disk(draft, text, **_):
        draft.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(pb.PbframeError, match="Cannot write .*No space left"):
        paired.report(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_bad_paths_are_explained(paired, tmp_path):
    with pytest.raises(pb.PbframeError, match="is a folder"):
        paired.report(tmp_path)
    with pytest.raises(pb.PbframeError, match="needs a path"):
        paired.report(None)


def test_the_script_is_kept_where_it_can_be(tmp_path, monkeypatch):
    bundles = iter(["first", "second", "third"])
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda: next(bundles))
    monkeypatch.setattr(vega, "CACHE", tmp_path)
    assert [vega.vega_script(), vega.vega_script()] == ["first", "first"]
    monkeypatch.setattr(vega, "CACHE", next(tmp_path.iterdir()) / "under a file")
    assert vega.vega_script() == "second"


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        (
            {},
            ["12 samples of 6 donors", "donor as the unit", "commonest change", "clipped deviance", "each comparison"],
            "stratum",
        ),
        ({"test": "ql", "min_log2_fc": 1}, ["Chen et al. (2025)", "absolute log2 fold change above 1"], "clipped"),
        ({"test": "wald", "dispersion": 0.1, "alternative": "less"}, ["fixed at 0.1", "below 0."], "moderated"),
        ({"normalize": "tmm", "min_count": 10, "hidden": 2}, ["TMM", "10 counts", "2 hidden factors"], "weighted by"),
        ({"test": "voom", "min_count": 0}, ["voom weights", "Every gene with a count"], "negative binomial"),
        ({"offset": "log(library_size)"}, ["supplied from library size"], "commonest change"),
        (
            {"formula": "~ condition + (1 | donor)"},
            ["a random intercept for each donor", "Laplace", "restricted likelihood", "Satterthwaite"],
            "voom",
        ),
    ],
)
def test_methods_follow_the_spec(paired, options, said, unsaid):
    text = methods_text(replace(paired.spec, **options).fit(paired._bulk))
    assert [phrase for phrase in said if phrase not in text] == []
    assert unsaid not in text


def test_the_findings_state_the_question(whole_study, stratified, page):
    bulk, spec = whole_study.pseudobulk, whole_study.spec
    assert "Only a decrease of more than 2-fold" in prose(page(whole_study.retest(alternative="less", min_log2_fc=1)))
    text = prose(page(spec.fit(bulk.abundance(reference="B cells"))))
    assert "relative to B cells" in text and "number of B cells" in text and not re.search("[Gg]enes? w", text)
    markers = pb.DesignSpec("~ donor + cell_type", contrast=pb.markers("cell_type"))
    assert "against the closest one" in prose(page(markers.fit(bulk.regroup(["donor", "cell_type"]))))
    text = prose(page(stratified.retest(pb.coef("age"))))
    assert "rests on 4 to 12 samples. A trend's fold change is for one unit of age" in text
