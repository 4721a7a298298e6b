import polars as pl
import pytest

from pbframe import PbframeError
from pbframe.specfile.sql import expression

FRAME = pl.DataFrame({"a": [1, 2, 7], "cell type": ["select", "it's", "B & T"], "x.5": [0.1, 0.5, 0.9]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a / 2", [0.5, 1, 3.5]),
        ("a / 3000000.0", [1 / 3e6, 2 / 3e6, 7 / 3e6]),
        ("a * .5 + 1. + 1e0", [2.5, 3, 5.5]),
        ("a > 1 AND a < 7", [False, True, False]),
        ("a BETWEEN 1.5 AND 7", [False, True, True]),
        ("a IN (1, 7)", [True, False, True]),
        ('"x.5" IN (0.1, 0.9)', [True, False, True]),
        ("\"cell type\" IN ('select', 'it''s')", [True, True, False]),
        ("`cell type` = 'B & T'", [False, False, True]),
        ("CASE WHEN a < 2 THEN 0 WHEN a < 5 THEN 1 ELSE 2 END = 1", [False, True, False]),
        ("a IS DISTINCT FROM 2", [True, False, True]),
    ],
)
def test_expressions_mean_what_they_say(text, expected):
    assert FRAME.select(expression(text)).to_series().to_list() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "a IN (SELECT a FROM read_csv('other.csv'))",
        "a > (sElEcT\nmax(a) FROM read_parquet('other.parquet'))",
        "EXISTS (FROM \"read_csv\"('other.csv'))",
        "a IN (WITH t AS (SELECT 1) TABLE t)",
        "read_csv('other.csv')",
        "a /* ' */ IN (SELECT a FROM read_csv('other.csv')) /* ' */",
        "a = E'\\'' OR a IN (SELECT a FROM read_csv(other)) --'",
        "a = $$'$$ OR a IN (SELECT a FROM read_csv($$other.csv$$)) OR a = $$'$$",
    ],
)
def test_a_query_never_reaches_polars(text, monkeypatch):
    monkeypatch.setattr(pl, "sql_expr", lambda text: pytest.fail(f"polars was given {text}"))
    with pytest.raises(PbframeError):
        expression(text)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("a > 1 & a < 7", "AND"),
        ("a > 1 | a < 0", "OR"),
        ("1 < a < 3", "do not chain"),
        ("a > 1 healthy", "stray name"),
        ("a != NULL", "IS NOT NULL"),
        ("percent.mt < 10", "double quotes"),
        ("a = ‘B’", "curly"),
        ("a >", "as SQL"),
        ("", "as SQL"),
        pytest.param("+".join("a" * 3000), "Split it", id="long"),
        pytest.param("(" * 50 + "a" + ")" * 50, "nest", id="deep"),
    ],
)
def test_what_polars_would_misread_is_refused(text, remedy):
    with pytest.raises(PbframeError, match=remedy):
        expression(text)
