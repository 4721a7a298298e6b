import shutil
from pathlib import Path

import pytest


@pytest.fixture
def study(tmp_path):
    """A copy of the stored version 1 specs and their data."""
    return shutil.copytree(Path(__file__).parents[1] / "stored" / "spec_v1", tmp_path / "study")
