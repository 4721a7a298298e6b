"""Run the manual's code from a copy of the folders that it uses, and hold it to the output that the page shows.

With DOCS=write, the outputs, the pictures that the code saves and the reference are written into the manual instead.
"""

import os
import re
import runpy
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import pbframe as pb
from pbframe.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITES = os.environ.get("DOCS") == "write"
EXAMPLE = re.compile(r"^(```(python|sh)\n(.*?)^```\n)(?:\n```output\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")


def text_of(page):
    return page.read_text(encoding="utf-8")


def printed_by(language, code, names, capsys):
    if language == "python":
        exec(code, names)
        return capsys.readouterr().out
    printed = ""
    for line in code.splitlines():
        program, *words = shlex.split(line, comments=True)
        arguments, target = (words[:-2], words[-1]) if ">" in words else (words, None)
        assert program == "pbframe" and not main(arguments)
        if target:
            Path(target).write_text(capsys.readouterr().out, encoding="utf-8")
        printed += capsys.readouterr().out
    return printed


def wrapped(output):
    return "".join(textwrap.fill(line.rstrip(), 120, break_on_hyphens=False) + "\n" for line in output.splitlines())


def comparable(output):
    """Other processors and libraries may change a last digit, and with it the width of a column."""
    return re.sub(r"([─═ -])\1*", r"\1", NUMBER.sub("#", output)), [float(number) for number in NUMBER.findall(output)]


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda page: page.name)
def test_code_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    for folder in ("specs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POLARS_TABLE_WIDTH", "120")
    names = {}

    def checked(example):
        block, language, code, shown = example.groups()
        printed = wrapped(printed_by(language, code, names, capsys))
        if not printed or (language == "sh" and shown is None):  # a command may go without its long summary
            assert not shown
            return block
        if not WRITES:
            (words, numbers), (shown_words, shown_numbers) = comparable(printed), comparable(shown or "")
            assert (words, numbers) == (shown_words, pytest.approx(shown_numbers, rel=0.01, abs=0))
        return f"{block}\n```output\n{printed}```\n"

    rewritten = EXAMPLE.sub(checked, text_of(page))
    if WRITES:
        page.write_text(rewritten, encoding="utf-8")
        for picture in tmp_path.glob("*.png"):
            if f"images/{picture.name}" in rewritten:
                shutil.copy(picture, ROOT / "docs/images")


def test_the_reference_is_that_of_the_docstrings_and_has_every_public_name():
    page, built = ROOT / "docs/reference.md", runpy.run_path(ROOT / "docs/reference.py")["reference"]()
    if WRITES:
        page.write_text(built, encoding="utf-8")
    assert text_of(page) == built
    assert [name for name in pb.__all__ if f"### pb.{name}\n" not in built] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        if not (target := page.parent / file if file else page).exists() or not anchor:
            return target.exists()
        headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page))
    assert [link for link in links if not exists(*link)] == []
