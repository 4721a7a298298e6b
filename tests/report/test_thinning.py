import numpy as np
import polars as pl
import pytest

from pbframe.report.charts.labels import label_places
from pbframe.report.charts.thinning import Budget


@pytest.fixture
def cloud():
    x, y = np.random.default_rng(0).normal(size=(2, 5_000))
    x[-1] = 30
    return pl.DataFrame({"x": x, "y": y, "discovery": np.arange(5_000) < 2_000, "pinned": np.arange(5_000) < 5})


def test_few_points_are_left_alone(cloud):
    kept, notes = Budget(5_000).thin(cloud)
    assert kept.equals(cloud) and not notes


def test_every_discovery_and_lone_point_stays(cloud):
    kept, (note,) = Budget(1_000).thin(cloud)
    assert kept["discovery"].sum() == 2_000 and kept["x"].max() == 30
    assert f"{kept.height:,} of 5,000 genes are drawn, with every discovery" in note


def test_a_hard_limit_counts_the_discoveries_that_it_hides(cloud):
    kept, (note,) = Budget(1_000, keeps_discoveries=False).thin(cloud)
    assert kept.height <= 1_005 and kept["pinned"].sum() == 5
    assert f"{2_000 - kept['discovery'].sum():,} of the 2,000 discoveries are not" in note


def test_names_that_would_collide_are_left_out_unless_asked_for():
    points = pl.DataFrame({"x": [0.5] * 8 + [0, 1], "y": [0.5] * 8 + [0, 1], "gene": ["ABC"] * 10})
    places = label_places(points, "gene", range(8))
    assert places[0] > 0 and places[7] == 0
    assert label_places(points, "gene", range(8), insist=True).head(8).min() > 0
