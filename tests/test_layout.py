"""The rules of the source tree that import-linter cannot check."""

import ast
from collections import Counter
from pathlib import Path

import pbframe

FILES = sorted(Path(pbframe.__file__).parent.rglob("*.py"))
CLASSES = [node for file in FILES for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ClassDef)]


def repeated(names):
    return [name for name, times in Counter(names).items() if times > 1]


def test_no_two_modules_share_a_name():
    assert repeated(file.parent.name if file.stem == "__init__" else file.stem for file in FILES) == []


def test_no_folder_is_crowded():
    assert max(Counter(file.parent for file in FILES if file.stem != "__init__").values()) <= 20


def test_each_class_has_its_own_name_and_says_what_it_is():
    assert repeated(node.name for node in CLASSES) == []
    assert [node.name for node in CLASSES if not ast.get_docstring(node)] == []
