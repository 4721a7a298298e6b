import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulate import TREATED, sample_table, simulated_bulk

import pbframe as pb
from pbframe.report import vega
from pbframe.report.methods_text import methods_text


@pytest.fixture
def page(tmp_path):
    return lambda fit: fit.report(tmp_path / "report.html").read_text("utf-8")


def prose(html):
    return unescape(html[html.index("<main>") : html.index("</main>")])


def top_genes(content):
    return pl.DataFrame(
        {
            column["name"]: [column["levels"][code] for code in column["values"]]
            if "levels" in column
            else column["values"]
            for column in content["tables"][-1]
        }
    )


def test_the_verdict_and_notices_come_first(stratified, page):
    text = prose(page(stratified))
    order = ["verdict", "notices", "overview", "design", "dropped", "plots", "genes", "methods"]
    assert re.findall(r'<section id="(\w+)"', text) == order
    assert f"{stratified.summary['n_discoveries'].sum()} discoveries at a 5% false discovery rate" in text
    assert "1 comparison could not be tested" in text
    assert stratified.notices.height and all(message in text for message in stratified.notices["message"])


def test_the_table_holds_every_discovery(stratified, page, payload):
    found = stratified.results.filter(pl.col("p_adj") < 0.05)
    listed = found.join(top_genes(payload(page(stratified))), on=["cell_type", "gene"], suffix="_listed")
    assert listed.height == found.height > 0
    np.testing.assert_allclose(listed["p_value_listed"], listed["p_value"], rtol=1e-3)


def test_a_screen_says_what_is_not_drawn(screen, page, payload):
    html = page(screen)
    assert prose(html).count("<option>") == 30
    assert "Of 40 tested contrasts, the 30 with the most discoveries" in html
    content = payload(html)
    assert top_genes(content)["contrast"].n_unique() == 40
    assert len(content["templates"]) < 15 < len(content["figures"])


def test_labels_never_become_markup(awkward, hostile, page):
    html = page(awkward)
    assert "<img src=x" not in html and html.count("</script>") == 3
    assert hostile in prose(html)


def test_thirty_strata_full_of_discoveries_stay_under_ten_megabytes(page):
    samples = sample_table(180, cell_type=[f"type {i // 6}" for i in range(180)])
    effects = (np.arange(180) % 2)[:, None] * np.resize([1.5, -1.5, 0], 4_000)
    bulk = simulated_bulk(samples, 4_000, log_effects=effects, by="cell_type")
    html = page(pb.DesignSpec("~ condition", contrast=TREATED).fit(bulk))
    assert len(html.encode()) < 10_000_000
    assert html.count('<details class="stratum"') == 30
    assert "discoveries are not" in html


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
    monkeypatch.setattr(vega.vl_convert, "javascript_bundle", lambda: next(bundles))
    monkeypatch.setattr(vega, "CACHE", tmp_path)
    assert [vega.vega_script(), vega.vega_script()] == ["first", "first"]
    monkeypatch.setattr(vega, "CACHE", next(tmp_path.iterdir()) / "under a file")
    assert vega.vega_script() == "second"


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        (
            {},
            ["12 count profiles", "donor as the unit", "commonest change", "clipped deviance", "within each contrast"],
            "stratum",
        ),
        ({"test": "ql", "min_log2_fc": 1}, ["Chen et al. (2025)", "absolute log2 fold change above 1"], "clipped"),
        ({"test": "wald", "dispersion": 0.1, "alternative": "less"}, ["fixed at 0.1", "below 0."], "moderated"),
        ({"normalize": "tmm", "min_count": 10, "hidden": 2}, ["TMM", "10 counts", "2 hidden factors"], "weighted by"),
        ({"test": "voom", "min_count": 0}, ["voom weights", "Every gene with a count"], "negative binomial"),
        ({"offset": "log(library_size)"}, ["offset was log(library_size)"], "commonest change"),
        ({"formula": "~ condition + (1 | donor)"}, ["Laplace", "restricted likelihood", "Satterthwaite"], "voom"),
    ],
)
def test_methods_follow_the_spec(paired, options, said, unsaid):
    text = methods_text(replace(paired.spec, **options).fit(paired._bulk))
    assert [phrase for phrase in said if phrase not in text] == []
    assert unsaid not in text
