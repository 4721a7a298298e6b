"""Open reports in Chromium, use them as a reader would, and read back what the page shows."""

import csv
import shutil
import struct

import numpy as np
import openpyxl
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from pbframe.report import contents, gene_blocks

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
HIGH, LOW = "dose: high vs control", "dose: low vs control"
B_HIGH = "#stratum=B&contrast=dose:+high+vs+control"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=20_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def report(study, tmp_path_factory):
    return study.report(tmp_path_factory.mktemp("study") / "report.html")


@pytest.fixture
def visit(browser):
    context, faults = browser.new_context(), []

    def opened(path, address="", width=1400):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request)
        )
        page.goto(path.as_uri() + address)
        page.wait_for_selector("body[data-ready]")
        return drawn(page)

    yield opened
    context.close()
    assert faults == []


def drawn(page):
    expect(page.locator("figure:not([data-drawn])")).to_have_count(0)
    return page


def table(page, selector="#gene-table"):
    return page.locator(f"{selector} tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )


def marks(page, figure):
    """The data and screen position of each point of a figure."""
    script = """figure => {
      const box = figure.querySelector("canvas, svg").getBoundingClientRect(), [left, top] = figure.view.origin();
      const points = (mark) => mark.marktype === "symbol" && mark.role === "mark" ? mark.items
        : mark.marktype === "group" ? mark.items.flatMap(group => group.items.flatMap(points)) : [];
      const pad = figure.view.padding();
      return points(figure.view.scenegraph().root).map(
        ({ datum, x, y }) => ({ ...datum, at: [box.x + pad.left + left + x, box.y + pad.top + top + y] }));
    }"""
    return figure.evaluate(script)


def downloaded(page, button, folder, keyboard=False):
    with page.expect_download() as waiting:
        button.press("Enter") if keyboard else button.click()
    waiting.value.save_as(path := folder / waiting.value.suggested_filename)
    return path


def test_a_click_on_a_row_or_a_point_shows_that_gene(study, report, visit):
    page = visit(report, B_HIGH)
    page.fill("#search", "isg15")
    page.click("#gene-table tbody tr:has-text('ISG15') td:last-child")
    expect(page.locator("#gene h3")).to_have_text(f"ISG15 · B · {HIGH}")
    figures = drawn(page).locator("#gene figure")
    counts = study.counts("ISG15").filter(cell_type="B")
    by_sample = {point["sample"]: point["count"] for point in marks(page, figures.first)}
    assert len(by_sample) == 8 and by_sample.items() <= dict(counts["patient", "count"].rows()).items()
    expected = study.results.filter(feature_name="ISG15", contrast=HIGH)
    effects = marks(page, figures.nth(1))
    assert [point["name"] for point in effects] == ["B", "NK", "T"]
    for name in ("log2_fc", "conf_low", "conf_high"):
        np.testing.assert_allclose([point[name] for point in effects], expected[name], atol=0.006)

    page.locator("#volcano figure").scroll_into_view_if_needed()
    leftmost = min(marks(page, page.locator("#volcano figure")), key=lambda point: point["at"][0])
    page.mouse.click(*leftmost["at"])
    expect(page.locator("#gene h3")).to_have_text(f"{leftmost['gene']} · B · {HIGH}")


def test_every_gene_is_found_with_its_result_or_why_it_has_none(study, report, visit):
    page = visit(report, B_HIGH)
    page.fill("#search", "MALAT1, silent\tENSG00000000007 twin NOSUCH")
    expect(page.locator("#search-note")).to_have_text("The data have no gene named NOSUCH.")
    rows = {row[0]: row for row in table(page)}
    assert list(rows) == ["MALAT1", "SILENT", "GENE7", "TWIN (ENSG00000000003)", "TWIN (ENSG00000000004)"]
    assert rows["SILENT"][-1] == "not tested: too few counts"
    expected = study.results.filter(feature_name="MALAT1", contrast=HIGH, cell_type="B")
    assert float(rows["MALAT1"][2]) == pytest.approx(expected["log2_fc"].item(), abs=0.006)
    assert float(rows["MALAT1"][-2]) == pytest.approx(expected["p_adj"].item(), rel=0.01)


def test_the_discoveries_download_safely(study, report, visit, tmp_path):
    page = visit(report, "#stratum=T&contrast=dose:+high+vs+control")
    expected = study.results.filter(pl.col("p_adj") < 0.05, contrast=HIGH, cell_type="T").sort("gene")
    sheet = openpyxl.load_workbook(downloaded(page, page.locator("#download-xlsx"), tmp_path)).active
    headings, *rows = sheet.values
    found = pl.DataFrame(rows, headings, orient="row", infer_schema_length=None).sort("Id")
    assert found["Id"].to_list() == expected["gene"].to_list()
    np.testing.assert_allclose(found["Adjusted p-value"], expected["p_adj"], rtol=0.01)
    assert {cell.value for cell in sheet["C"] if cell.data_type == "s"} >= {"SEPT2", "=1+1"}
    text = downloaded(page, page.locator("#download-csv"), tmp_path).read_text("utf-8-sig")
    assert "'=1+1" in [row[2] for row in csv.reader(text.splitlines())]
    page.select_option("#filter", "down")
    expect(page.locator("#gene-table .position")).to_contain_text(f"of {(expected['log2_fc'] < 0).sum()}.")


def test_no_adjusted_p_value_is_shown_as_the_threshold(paired, visit, tmp_path):
    near = pl.Series("p_adj", np.resize([0.049999, 0.050001], paired.results.height))
    fit = type(paired).of_stored(paired.spec, paired.pseudobulk, paired.results.with_columns(near), {})
    page = visit(fit.report(tmp_path / "report.html"))
    page.fill("#search", "g00000 g00001")
    expect(page.locator("#gene-table tbody tr")).to_have_count(2)
    assert [row[-2:] for row in table(page)] == [["0.0499", "up"], ["0.0501", "not significant"]]


def test_all_views_follow_the_selection_which_the_address_keeps(study, report, visit):
    page = visit(report, f"{B_HIGH}&gene=ISG15")
    page.select_option("#stratum", "T")
    expect(page.locator("#gene h3")).to_have_text(f"ISG15 · T · {HIGH}")
    page.select_option("#contrast", LOW)
    for again in (page, None):
        page = again or visit(report, "#" + page.url.partition("#")[2])
        expect(page.locator("#gene h3")).to_have_text(f"ISG15 · T · {LOW}")
        expect(page.locator("#diagnostics .chart").last).to_have_attribute(
            "aria-label", f"Residuals against the normal distribution · T · {LOW}"
        )
        strongest = study.results.filter(cell_type="T", contrast=LOW).sort("p_value", nulls_last=True)
        assert table(page)[0][0] == strongest["feature_name"][0]
        assert marks(drawn(page), page.locator("#volcano figure"))[-2]["gene"] == strongest["feature_name"][0]
    page.select_option("#contrast", "dose: trace vs control")
    expect(page.locator("#outcome")).to_contain_text("was not tested")
    page.go_back()
    expect(page.locator("#gene h3")).to_have_text(f"ISG15 · T · {LOW}")


def test_the_first_screen_is_in_plain_sentences(study, report, visit):
    page = visit(report)
    text, best = page.inner_text("#findings"), study.summary.top_k(1, by="n_discoveries").row(0, named=True)
    assert "separately in each of 3 cell types: each of high, low and trace against control." in text
    assert "13 patients. Each tested comparison rests on 4 patients against 4." in text
    assert f"In {best['cell_type']}, for high against control, {best['n_discoveries']} of " in text
    assert [word for word in ("n_influential", "strat", "p_adj", "fit.") if word in page.inner_text("main")] == []
    assert page.locator("#findings li").last.bounding_box()["y"] < 900


def test_notices_are_grouped_with_the_weighty_first_and_their_evidence(study, report, visit):
    page = visit(report)
    titles = page.locator(".notice > summary").all_inner_texts()
    assert titles[0].startswith("A few samples stand apart")
    assert sum(title.startswith("Some comparisons could not be tested") for title in titles) == 1
    assert page.locator(".notice[open]").count() == page.locator(".notice.caution").count()
    without = study.influence(LOW).filter(cell_type="B", left_out="p5")
    expected = ["B", LOW, "p5", *map(str, without["n_discoveries", "n_discoveries_without"].row(0))]
    assert expected in [row[:5] for row in table(page, ".evidence")]


def test_print_gives_a_whole_summary(study, report, visit, tmp_path):
    page = visit(report, B_HIGH)
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = " ".join(" ".join(sheet.extract_text() for sheet in PdfReader(tmp_path / "report.pdf").pages).split())
    found = study.summary.filter(cell_type="B", contrast=HIGH)["n_discoveries"].item()
    for phrase in (f"Rows 1 to 50 of {found}. The download has all.", "is not tested", "Normal quantile", "Methods"):
        assert phrase in text
    page.set_viewport_size({"width": 688, "height": 900})  # A4 within its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("figure").count() == page.locator("figure :is(svg, canvas)").count() > 10
    edges = page.locator("table, svg, canvas").evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
    assert max(edges) <= 688


def test_the_keyboard_sorts_chooses_and_saves(report, visit, tmp_path):
    page = visit(report, B_HIGH)
    page.focus("#download-csv")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#gene-table th[aria-sort=ascending]")).to_have_text("log2 fold change")
    changes = [float(row[2]) for row in table(page)]
    assert changes == sorted(changes) and changes[0] < -3
    page.locator("#gene-table tbody button").nth(3).press("Enter")
    expect(page.locator("#gene h3")).to_contain_text(table(page)[3][0])
    saved = downloaded(page, page.locator("#volcano button", has_text="PNG"), tmp_path, keyboard=True)
    assert saved.read_bytes().startswith(b"\x89PNG")


def test_saved_charts_are_named_titled_and_sharp(report, visit, tmp_path):
    for kind in ("B", "T"):
        page = visit(report, f"#stratum={kind}&contrast=dose:+high+vs+control")
        saved = downloaded(page, page.locator("#volcano button", has_text="PNG"), tmp_path)
        assert saved.name == f"Volcano_plot_{kind}_dose_high_vs_control.png"
        assert min(struct.unpack(">II", saved.read_bytes()[16:24])) > 1400
    drawing = downloaded(page, page.locator("#volcano button", has_text="SVG"), tmp_path).read_text("utf-8")
    assert "Volcano plot" in drawing and f"T · {HIGH}" in drawing


def test_the_methods_are_prose(report, visit):
    text = visit(report).inner_text("#methods p")
    assert "13 patients" in text and "No sample was left out" in text and "trace against control" in text
    assert not set(text) & set('~"_=|')


def test_a_phone_needs_no_sideways_scrolling(report, visit):
    page = visit(report, B_HIGH, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    controls = page.locator(
        "header select, .controls :is(button, input, select), .figure-head button, #gene-table table"
    )
    boxes = controls.evaluate_all("all => all.filter(one => one.checkVisibility()).map(o => o.getBoundingClientRect())")
    assert len(boxes) > 20 and all(box["left"] >= 0 and box["right"] <= 390 for box in boxes)
    assert page.locator("#download-xlsx").bounding_box()["height"] < 35


def test_a_hostile_label_stays_text(awkward, hostile, visit, tmp_path):
    page = visit(awkward.report(tmp_path / "report.html"))
    page.fill("#search", hostile)
    page.press("#search", "Enter")
    expect(page.locator("#gene h3")).to_contain_text(f"{hostile} · ")
    page.select_option("#contrast", "joint")
    expect(page.locator("#volcano h4")).to_have_text("Evidence against abundance")
    assert drawn(page).locator("img").count() == 0
    assert any(label.startswith("</script><img") for label in page.locator(".chart text").all_text_contents())


def test_further_answers_follow_the_selection(whole_study, visit, tmp_path):
    page = visit(whole_study.report(tmp_path / "report.html"), "#stratum=T+cells")
    assert page.locator(".answer").count() == len(whole_study.answers)
    best = whole_study.answers["gene_sets"].filter(cell_type="T cells").sort("p_value")
    assert [row[0] for row in table(page, "#answer-gene_sets")] == best["gene_set"].to_list()
    assert page.locator(".answer svg").count() == 4


def test_what_a_limit_leaves_out_is_said_where_it_would_be(screen, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(gene_blocks, "MOST_RESULTS", 400)
    monkeypatch.setattr(gene_blocks, "MOST_PARTIAL_RESULTS", 38 * 5)
    monkeypatch.setattr(gene_blocks, "MOST_COUNTS", 132 * 10)
    monkeypatch.setattr(contents, "MOST_COMPARISONS", 2)
    path = screen.report(tmp_path / "report.html")
    page = visit(path, "#gene=g00003")
    assert page.locator("#gene figure").count() == 2 and "small" not in page.inner_text("#gene > p")
    weakest = screen.results.group_by("gene").agg(pl.col("p_value").min()).top_k(1, by="p_value")["gene"].item()
    assert "does not hold these values by sample" in visit(path, f"#gene={weakest}").inner_text("#gene > p")
    page = visit(path, "#contrast=target:+t39+vs+control")
    for place in ("#search-note", "#volcano figcaption"):
        assert "only the 5 strongest genes" in page.inner_text(place)
    assert "only for the comparisons with the most" in page.inner_text("#diagnostics > p")
