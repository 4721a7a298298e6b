"""Open reports in Chromium, use them as a reader would, and read back what the page showed."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-logging=stderr",
    "--window-size=1400,4000",
    "--virtual-time-budget=30000",
    "--dump-dom",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]

READER = """<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const visible = (selector) => all(selector).filter((one) => one.checkVisibility());
const texts = (selector) => visible(selector).map((one) => one.textContent);
%s
while (visible(".chart:not([data-drawn])").length) await new Promise((done) => setTimeout(done, 50));
document.title = JSON.stringify({
  charts: visible(".chart").length,
  drawn: all(".chart[data-drawn] :is(canvas, svg.marks)").length,
  images: all("img").length,
  requests: performance.getEntriesByType("resource").length,
  labels: all(".chart text").map((one) => one.textContent),
  headings: texts(".contrast h4"),
  genes: visible("#genes tbody tr").map((row) => [...row.cells].map((cell) => cell.textContent)),
});
</script></body>"""


def visit(fit, folder, actions=""):
    path = fit.report(folder / "report.html")
    before, after = path.read_text("utf-8").rsplit("</body>", 1)
    path.write_text(before + READER % actions + after, "utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", path.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
    return json.loads(unescape(re.search(r"<title>(.*?)</title>", done.stdout, re.S)[1]))


def test_charts_render_and_a_hostile_label_stays_text(awkward, hostile, tmp_path):
    seen = visit(awkward, tmp_path)
    assert seen["drawn"] == seen["charts"] > 20
    assert seen["images"] == seen["requests"] == 0
    assert seen["headings"] == [hostile, hostile]
    assert any(label.startswith("</script><img") for label in seen["labels"])
    assert any(hostile in row for row in seen["genes"])


def test_a_reader_picks_a_contrast_then_searches_and_sorts(screen, tmp_path):
    actions = """
    const [picker] = all(".picker"), [search] = all("#genes input");
    picker.selectedIndex = 5;
    picker.dispatchEvent(new Event("change"));
    search.value = "T07 g0001";
    search.dispatchEvent(new Event("input"));
    const [, gene] = all("#genes th");
    gene.click();
    gene.click();
    """
    seen = visit(screen, tmp_path, actions)
    sixth = screen.summary.sort("n_discoveries", descending=True, maintain_order=True)["contrast"][5]
    assert seen["headings"] == [sixth]
    assert seen["charts"] < seen["drawn"] < 30
    assert [row[:2] for row in seen["genes"]] == [["target: t07 vs control", f"g{i:05}"] for i in range(19, 9, -1)]
