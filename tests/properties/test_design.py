"""Invariants of designs and contrasts."""

import pickle
from fractions import Fraction

import numpy as np
from design.helpers import bulk_of, check, crossed_table, estimates, fixed_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from simulate import TREATED, simulated_bulk

import pbframe as pb


def exact_rank(matrix):
    rows, rank = [[Fraction(int(value)) for value in row] for row in matrix], 0
    for column in range(matrix.shape[1]):
        if pivot := next((row for row in rows if row[column]), None):
            rows = [[a - row[column] / pivot[column] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
            rank += 1
    return rank


@st.composite
def integer_designs(draw):
    """A factor's codes and some columns, of which a few are combinations of the rest, or miss being so by one."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, largest = draw(st.integers(4, 12)), draw(st.sampled_from([1, 3, 1000]))
    codes = rng.integers(draw(st.integers(1, 4)), size=size)
    columns = [(codes == code).astype(int) for code in np.unique(codes)]
    levels = len(columns)
    for kind in draw(st.lists(st.sampled_from(["free", "combined", "nearly"]), min_size=1, max_size=5)):
        column = rng.integers(-largest, largest + 1, size)
        if kind != "free":
            column = rng.integers(-2, 3, len(columns)) @ np.array(columns)
            column[rng.integers(size)] += kind == "nearly"
        columns.append(column)
    return codes, np.column_stack(columns), levels


@settings(max_examples=max(settings().max_examples, 100))
@given(integer_designs(), st.lists(st.integers(-300, 300), min_size=5, max_size=5))
def test_rank_and_estimability_are_those_of_exact_arithmetic(design, powers):
    codes, matrix, levels = design
    # Each row comes twice in each condition, so that there is always a contrast to answer.
    numbers = {f"x{j}": np.repeat(column, 4) * 2.0 ** powers[j] for j, column in enumerate(matrix.T[levels:])}
    bulk = bulk_of(4 * len(codes), batch=[f"b{code}" for code in np.repeat(codes, 4)], **numbers)
    contrasts = {"condition": TREATED, **{name: pb.coef(name) for name in numbers}}
    report = check(f"~ batch + condition + {' + '.join(numbers)}", bulk, contrasts)
    rank = exact_rank(matrix)
    assert report.strata["rank"][0] == rank + 1
    needed = [exact_rank(np.delete(matrix, j, axis=1)) < rank for j in range(levels, matrix.shape[1])]
    assert (report.contrasts["status"] != "not_estimable").to_list() == [True, *needed]


BULK = simulated_bulk(crossed_table(), genes=4)
SHAPES = ["{c} * {b} + {a}", "{c} * {a} + {b}", "{c} * {b} * {a}", "site + {b} * {a} + {c}", "{b} / {c} + {b}:{a}"]
PROFILES = st.builds(
    pb.cond,
    condition=st.sampled_from(["control", "treated"]),
    batch=st.sampled_from(["b0", "b1", "b2", ["b0", "b2"]]),
    age=st.integers(20, 40),
)
CODINGS = ["contr.sum", "contr.helmert", "contr.diff", "contr.poly", "contr.SAS"]


@given(
    st.sampled_from(SHAPES),
    st.sampled_from(["", "0 + "]),
    st.sampled_from([*CODINGS, "contr.treatment('treated')"]),
    st.sampled_from([*CODINGS, "contr.treatment('b1')", "levels=['b2', 'b0', 'b1']"]),
    st.sampled_from(["center(age)", "scale(age)", "I(age * 1e9)", "I((age - 2000) / 1e6)", "poly(age, 1)"]),
    PROFILES,
)
def test_coding_and_scaling_change_no_cond_contrast(shape, start, condition, batch, age, profile):
    contrast = profile - pb.cond(condition="control", batch="b1", age=50)
    plain = fixed_fit(shape.format(c="condition", b="batch", a="age"), BULK, contrast)
    recoded = start + shape.format(c=f"C(condition, {condition})", b=f"C(batch, {batch})", a=age)
    np.testing.assert_allclose(
        estimates(fixed_fit(recoded, BULK, contrast).results), estimates(plain.results), atol=1e-6
    )


NUMBERS = st.floats(-1e6, 1e6)
LEVELS = st.text() | st.integers() | st.booleans() | NUMBERS
CHOICES = LEVELS | st.lists(LEVELS, min_size=1, max_size=3)
SETTINGS = st.dictionaries(st.text() | st.sampled_from(["sex", "class", "None", "level"]), CHOICES, max_size=2)
SINGLE = (
    st.builds(pb.cond, SETTINGS)
    | st.builds(lambda a, b, fixed: pb.versus("cell type", a, b, **fixed), CHOICES, CHOICES, SETTINGS)
    | st.builds(pb.coef, st.text() | st.lists(NUMBERS, min_size=1, max_size=3))
)
SUMS = st.lists(st.builds(lambda a, b: a * b, NUMBERS | st.sampled_from([1, -1]), SINGLE), min_size=1, max_size=3).map(
    sum
)
DIRECTED = SINGLE | SUMS | st.builds(lambda level: pb.versus("target", reference=level), CHOICES)
CONTRASTS = DIRECTED | st.builds(pb.term, st.text()) | st.lists(DIRECTED, min_size=1, max_size=2)


@settings(max_examples=max(settings().max_examples, 100))
@given(CONTRASTS)
def test_a_contrast_reads_back_from_its_text(contrast):
    spec = pb.DesignSpec("~ x", contrast=contrast)
    assert pb.DesignSpec("~ x", contrast=str(spec.contrast)) == spec


@given(
    st.sampled_from(["~ a", '~ `a "b"` *\n C(x, contr.treatment("é\\\\"))']),
    DIRECTED | st.dictionaries(st.text(min_size=1), DIRECTED, min_size=1, max_size=2),
    st.sampled_from([{}, {"offset": "log(n_cells)"}, {"normalize": "median_ratio"}, {"unit": "donor"}]),
    st.sampled_from([{}, {"test": "voom"}, {"test": "wald", "dispersion": 0.1}, {"test": "lrt", "dispersion": "mle"}]),
    st.fixed_dictionaries({}, optional={"min_count": st.floats(0, 99), "min_log2_fc": st.integers(0, 3)}),
)
def test_a_spec_survives_toml_and_pickle(formula, contrast, exposure, test, numbers):
    spec = pb.DesignSpec(formula, contrast=contrast, **exposure, **test, **numbers)
    for copy in (pb.DesignSpec.from_toml(spec.to_toml()), pickle.loads(pickle.dumps(spec))):
        assert copy == spec
        assert hash(copy) == hash(spec)
