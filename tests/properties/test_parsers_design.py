"""Formulas, offsets and contrast text: sound input means what it says.

Bad input raises only PbframeError, runs nothing and takes no memory.
"""

import operator
import os
import tracemalloc
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from design.helpers import bulk_of, check, crossed_table, estimates, fixed_fit, refusal
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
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


def refusable(sound):
    """Drawn text may be refused. The `sound` examples may not, so that the checks are sure to run."""
    return nullcontext() if sound else suppress(pb.PbframeError)


@MANY
@given(damaged(EXPRESSIONS) | st.text(), st.just(False))
@example("bs(age, df=4)", True)
@example("C(batch, contr.sum) * poly(rin, 2)", True)
def test_any_formula_gives_a_finite_matrix_or_a_refusal(text, sound):
    with refusable(sound):
        report = check(f"~ condition + {text}", BULK)
        assert "can be tested" in str(report)
        assert report.matrix.height == 24
        assert np.isfinite(report.matrix.to_numpy()).all()


@MANY
@given(damaged(EXPRESSIONS) | st.text(), st.just(False))
@example("log(age)", True)
def test_any_offset_is_accepted_or_refused(text, sound):
    with refusable(sound):
        assert check("~ condition", BULK, offset=text).contrasts.height == 1


@MANY
@given(damaged(CONTRASTS) | st.text(), st.just(False))
@example("term('batch')", True)
@example("[versus('batch', 'b1', 'b0'), cond(age=50) - cond(age=30)]", True)
def test_any_contrast_text_is_answered_or_refused(text, sound):
    with refusable(sound):
        assert "can be tested" in str(check("~ batch + scale(age)", BULK, text))


# Sound text is drawn together with its value, which numpy works out.
AGE, RIN, BATCH, SEX = (BULK.samples[name].to_numpy() for name in ("age", "rin", "batch", "sex"))
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def applied(forms, operands):
    return st.builds(lambda form, x: (form.format(x[0]), forms[form](x[1])), st.sampled_from(list(forms)), operands)


def combined(signs, operands):
    def combine(left, sign, space, right):
        return f"({left[0]}{space}{sign}{space}{right[0]})", OPERATORS[sign](left[1], right[1])

    return st.builds(combine, operands, st.sampled_from(signs), st.sampled_from(["", " "]), operands)


# Each takes positive numbers to positive numbers, so that any nesting of them is finite.
POSITIVE_FORMS = {
    "sqrt({})": np.sqrt,
    "np.log1p({})": np.log1p,
    "log2({} + 2)": lambda x: np.log2(x + 2),
    "exp(sin({}))": lambda x: np.exp(np.sin(x)),
    "abs(-{} - 1)": lambda x: x + 1,
    "(2 + 3 * {} ** 0.5)": lambda x: 2 + 3 * x**0.5,
    "({} + (batch == 'b1'))": lambda x: x + (BATCH == "b1"),
    '({} * 2 ** (sex != "F"))': lambda x: x * 2 ** (SEX != "F"),
    "({} + (age < 45) + age // 7 % 3)": lambda x: x + (AGE < 45) + AGE // 7 % 3,
}
POSITIVE = st.recursive(
    st.sampled_from([("age", AGE), ("rin", RIN), ("`age`", AGE), ("Q('rin')", RIN)]),
    lambda inner: applied(POSITIVE_FORMS, inner) | combined("+*/", inner),
    max_leaves=3,
).filter(lambda drawn: np.ptp(np.log(drawn[1])) > 0.01)
LOG_FORMS = {
    "log({})": np.log,
    "log10({}) - 1.5": lambda x: np.log10(x) - 1.5,
    "center(log({}))": lambda x: np.log(x) - np.log(x).mean(),
    "scale({})": lambda x: (x - x.mean()) / x.std(ddof=1),
}
TERM_FORMS = {
    "I({})": lambda x: x,
    "log({})": np.log,
    "center({})": lambda x: x - x.mean(),
    "scale({}, center=False, ddof=0)": lambda x: x / np.sqrt(np.mean(x**2)),
    "scale({})": LOG_FORMS["scale({})"],
    "sqrt({}):log(rin + 1)": lambda x: np.sqrt(x) * np.log(RIN + 1),
}
# Weights on the columns of ~ batch + age: the intercept, b1, b2 and age.
WEIGHTS = {
    "versus('batch', 'b1', 'b0')": [0, 1, 0, 0],
    'pb.versus("batch", "b1", "b2", age=40)': [0, 1, -1, 0],
    "versus('batch', ['b1', 'b2'], 'b0')": [0, 0.5, 0.5, 0],
    "(cond(age=50) - cond(age=30.5))": [0, 0, 0, 19.5],
    "cond({'batch': 'b2'}, age=[30, 50])": [1, 0, 1, 40],
    "coef('age')": [0, 0, 0, 1],
    "coef([0, 2, -1, 0.5])": [0, 2, -1, 0.5],
}
MULTIPLES = {"-{}": operator.neg, "2.5 * {}": lambda x: 2.5 * x, "{} * -3": lambda x: -3 * x, "{} / 4": lambda x: x / 4}
SOUND_CONTRASTS = st.recursive(
    st.sampled_from([(text, np.array(weights)) for text, weights in WEIGHTS.items()]),
    lambda inner: applied(MULTIPLES, inner) | combined("+-", inner),
    max_leaves=4,
).filter(lambda drawn: np.abs(drawn[1]).max() > 1e-6)
SEVERAL = settings(max_examples=3 * settings().max_examples)


@SEVERAL
@given(applied(TERM_FORMS, POSITIVE))
def test_a_sound_formula_gives_the_column_that_it_describes(drawn):
    text, column = drawn
    expected = np.column_stack([np.ones(24), np.arange(24) % 2, column])
    assert_allclose(check(f"~ condition + {text}", BULK).matrix.to_numpy(), expected, rtol=1e-9, atol=1e-9)


@SEVERAL
@given(applied(LOG_FORMS, POSITIVE))
def test_a_sound_offset_has_the_value_that_it_describes(drawn):
    text, offset = drawn
    assert_allclose(fixed_fit("~ condition", BULK, offset=text).samples["offset"], offset, atol=1e-9)


@SEVERAL
@given(SOUND_CONTRASTS)
def test_sound_contrast_text_estimates_the_combination_that_it_describes(drawn):
    text, weights = drawn
    fit = fixed_fit("~ batch + age", BULK, text)
    coefficients = fit.coefficients["estimate"].to_numpy().reshape(-1, 4)
    assert_allclose(estimates(fit.results)[:, 0], coefficients @ weights, rtol=1e-7, atol=1e-9)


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
