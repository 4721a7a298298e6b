"""Formulas, offsets and contrast text: bad input raises only PbframeError, runs nothing and takes no memory."""

import os
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from design.helpers import bulk_of, check, crossed_table, refusal
from hypothesis import given, settings
from hypothesis import strategies as st
from simulate import TREATED, simulated_bulk

import pbframe as pb

BULK = simulated_bulk(crossed_table(24), genes=2)
MANY = settings(max_examples=max(settings().max_examples, 200))

PIECES = st.sampled_from(
    [*"()[]{},:*/+-|~^=.`'\"\\#\n\0 019é", "**", "%in%", "==", "1e999", "None", "lambda", "age", "batch", "(1|site)"]
)
VALUES = st.sampled_from(
    ["0", "1", "-1", "3", "2.5", "1e299", "True", "None", "'b1'", "'center'", "[]", "[30, 50]", "[50, 50]", "[[1], 2]",
     "['b2', 'b1', 'b0']", "contr.sum", "contr.treatment(1)", "age", "{}", "{'age': 1}", "*age"]
)  # fmt: skip
KEYS = st.sampled_from(
    ["", "", "", "df=", "degree=", "knots=", "levels=", "center=", "scale=", "ddof=", "lower_bound=", "upper_bound=",
     "constraints=", "include_intercept=", "raw=", "reference=", "age=", "batch=", "**"]
)  # fmt: skip
ARGUMENTS = st.lists(st.tuples(st.just(", "), KEYS, VALUES).map("".join), max_size=2).map("".join)


def calls(names, first):
    return st.builds("{}({}{})".format, st.sampled_from(names), first, ARGUMENTS)


def joined(operands, operators):
    return st.builds("({} {} {})".format, operands, st.sampled_from(operators), operands)


@st.composite
def damaged(draw, texts):
    text = draw(texts)
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(PIECES | st.just("")) + text[at + draw(st.integers(0, 1)) :]
    return text


FUNCTIONS = ["I", "C", "Q", "log", "np.exp", "scale", "center", "standardize", "poly", "bs", "cr", "cc"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["age", "age", "rin", "zero", "batch", "`sex`", "2", "'b1'"]),
    lambda inner: calls(FUNCTIONS, inner) | joined(inner, ["+", "-", "*", "/", "**", "%", "==", "<", ":"]),
    max_leaves=3,
)
CONTRASTS = st.recursive(
    calls(
        ["versus", "cond", "coef", "term"], st.sampled_from(["'batch'", "'age'", "'batch', 'b0'", "age=30"]) | VALUES
    ),
    lambda inner: joined(inner | VALUES, ["+", "-", "*", "/"]) | st.builds("[{}, {}]".format, inner, inner),
    max_leaves=3,
)


@MANY
@given(damaged(EXPRESSIONS) | st.text())
def test_any_formula_gives_a_finite_matrix_or_a_refusal(text):
    with suppress(pb.PbframeError):
        report = check(f"~ condition + {text}", BULK)
        assert "can be tested" in str(report)
        assert report.matrix.height == 24
        assert np.isfinite(report.matrix.to_numpy()).all()


@MANY
@given(damaged(EXPRESSIONS) | st.text())
def test_any_offset_is_accepted_or_refused(text):
    with suppress(pb.PbframeError):
        assert check("~ condition", BULK, offset=text).contrasts.height == 1


@MANY
@given(damaged(CONTRASTS) | st.text())
def test_any_contrast_text_is_answered_or_refused(text):
    with suppress(pb.PbframeError):
        assert "can be tested" in str(check("~ batch + scale(age)", BULK, text))


CODE = "__import__('os').environ.setdefault('PBFRAME_RAN', '1')"


@pytest.mark.parametrize(
    "template",
    ["{}", "scale({})", "scale({}) ~ age", "scale(age, center={})", "C(batch, {})", "C(batch, levels=[{}])", "{{{}}}",
     'Q("{}")', "`{}`", "I([{} for age in age])", "I((lambda: {})())", 'I(f"{{{}}}")', "(1 | {})", "cond(age={})",
     'term("scale({}) ~ age")', 'scale(age, center="\'+{}+\'")'],
)  # fmt: skip
def test_no_text_is_run(template):
    text = template.format(CODE)
    assert refusal(text, BULK)
    assert refusal("~ condition", BULK, offset=text)
    assert refusal("~ condition", BULK, text)
    assert "PBFRAME_RAN" not in os.environ


def names(count):
    return [f"x{i}" for i in range(count)]


WIDE = bulk_of(4200, **{name: [f"{name}{i % size}" for i in range(4200)] for name, size in [("a", 2100), ("b", 2099)]})
LIMITS = {
    "length": ("~ " + "age + " * 2000 + "condition", BULK, TREATED),
    "brackets": ("~ " + "(" * 50 + "age" + ")" * 50, BULK, TREATED),
    "nested arithmetic": ("~ I(" + "-" * 3000 + "age)", BULK, TREATED),
    "product": ("~ " + " * ".join(names(40)), BULK, TREATED),
    "interaction": ("~ " + ":".join(names(40)), BULK, TREATED),
    "power": (f"~ (({' + '.join(names(30))})**9)**9", BULK, TREATED),
    "spline": ("~ bs(age, df=1000000000)", BULK, TREATED),
    "spline product": ("~ poly(age, 100, raw=True):poly(rin, 100, raw=True)", BULK, TREATED),
    "columns": ("~ a * b", WIDE, TREATED),
    "dense columns": ("~ a + b", WIDE, TREATED),
    "coded levels": ("~ C(a, contr.helmert)", WIDE, pb.coef("Intercept")),
    "joint test": ("~ a", WIDE, pb.term("a")),
    "average": ("~ age * rin", BULK, pb.cond(age=range(1000), rin=range(1000))),
    "contrast length": ("~ age", BULK, "coef([" + "1, " * 40_000 + "])"),
    "contrast nesting": ("~ age", BULK, "-" * 3000 + "coef('age')"),
}


@pytest.mark.parametrize("case", LIMITS)
def test_a_limit_refuses_before_memory_is_taken(case):
    check("~ condition + poly(age, 2)", BULK)  # imports
    tracemalloc.start()
    try:
        message = refusal(*LIMITS[case])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "limit" in message
    assert peak < 10e6
