"""The model matrix is formulaic's, without its silent traps."""

import datetime

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from design.helpers import bulk_of, check, crossed_table, estimates, fixed_fit, refusal
from simulate import TREATED, simulated_bulk

import pbframe as pb
from pbframe.design.language.formulaic_bridge import expand_terms

TABLE = crossed_table()
BULK = simulated_bulk(TABLE, genes=6)

FORMULAS = [
    "~ condition", "~ 0 + condition", "~ condition - 1 + batch", "~ batch * condition", "~ batch:condition",
    "~ 0 + batch:condition", "~ batch / condition", "~ condition %in% batch", "~ batch + batch:condition",
    "~ condition * batch * sex", "~ condition:batch:sex", "~ 0 + condition:batch + batch:sex",
    "~ sex + condition:batch:sex", "~ condition:batch + batch:sex + sex:condition", "~ (condition + batch + sex)**2",
    "~ (condition + age + sex)^3 - condition:age", "~ age:condition + batch", "~ 0 + age", "~ 0 + age:batch + rin",
    "~ age * rin * condition", "~ batch:age + batch:condition:age", "~ (batch + sex):(age + condition)",
    "~ C(batch, contr.sum) * condition", "~ C(site, contr.helmert) + C(batch, contr.diff)", "~ C(site, contr.poly)",
    "~ 0 + C(batch, contr.sum) + C(site, contr.sum)", "~ C(batch, contr.SAS) * age", "~ C(batch, Sum):C(site, Helmert)",
    "~ C(batch, contr.treatment('b1')) * sex", "~ C(batch, contr.treatment(base='b2'))",
    "~ C(batch, levels=['b2', 'b0', 'b1']) + age", "~ C(batch, contr.sum, levels=['b2', 'b0', 'b1'])",
    "~ scale(age) + center(rin)", "~ standardize(age) * condition", "~ scale(age, center=False) + scale(rin, ddof=0)",
    "~ bs(age, df=4) + condition", "~ bs(age, knots=[40, 50], degree=2) * condition", "~ poly(age, 3) + poly(rin, 1)",
    "~ cr(age, df=3, constraints='center') * sex", "~ cc(age, df=4, constraints='center')", "~ 0 + cr(age, df=4)",
    "~ poly(age, 2, raw=True):poly(rin, 2)", "~ log(age) + np.sqrt(rin) + I(age ** 2)", "~ scale(log(age))",
    "~ I(age / rin - 1) + exp(center(rin))", "~ 0 + bs(age, df=4, include_intercept=True)",
]  # fmt: skip


@pytest.mark.parametrize("formula", FORMULAS)
def test_matrix_is_formulaics(formula):
    expected = formulaic.Formula(formula[1:]).get_model_matrix(pd.DataFrame(TABLE.to_dict(as_series=False)))
    matrix = check(formula, BULK, pb.coef(expected.columns[-1])).matrix
    assert matrix.columns == list(expected.columns)
    np.testing.assert_allclose(matrix.to_numpy(), expected.to_numpy(dtype=float), atol=1e-12)


@pytest.mark.parametrize("term", ["x", "C(x)"])
@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        (pl.String, ["[T.m]", "[T.z]"]),
        (pl.Categorical, ["[T.m]", "[T.z]"]),
        (pl.Enum(["unused", "m", "z", "a"]), ["[T.z]", "[T.a]"]),
    ],
)
def test_levels_are_sorted_unless_declared(term, dtype, names):
    bulk = bulk_of(12, x=pl.Series(["z", "z", "a", "a", "m", "m"] * 2, dtype=dtype))
    assert check(f"~ condition + {term}", bulk).matrix.columns[2:] == [term + name for name in names]


def test_numbers_sort_as_numbers_and_booleans_and_dates_are_factors():
    days = [datetime.date(2024, 1, day) for day in (9, 10)]
    bulk = bulk_of(12, x=[10, 2, 1] * 4, flag=[True] * 6 + [False] * 6, day=[days[i // 2 % 2] for i in range(12)])
    columns = check("~ condition + C(x) + flag + day", bulk).matrix.columns
    assert columns[2:] == ["C(x)[T.2]", "C(x)[T.10]", "flag[T.True]", "day[T.2024-01-10]"]


@pytest.mark.parametrize("term", ["x", "C(x)", "scale(x)"])
@pytest.mark.parametrize(
    "values",
    [[1.5, 2.5, None], [1.5, 2.5, np.nan], [1.5, 2.5, np.inf], [1, 2, None], [True, False, None], ["a", "b", "NA"]],
)
def test_a_missing_value_is_refused_by_sample(term, values):
    message = refusal(f"~ condition + {term}", bulk_of(7, x=values[:2] * 3 + values[2:]))
    assert "x is missing or not finite in 1 sample: s0006" in message


@pytest.mark.parametrize("term", ["log(x)", "log(x - 0.5)", "scale(log(x))", "I(1 / x)"])
def test_a_term_that_is_not_finite_is_refused_by_sample(term):
    assert "not finite in 1 sample: s0000" in refusal(f"~ condition + {term}", bulk_of(6, x=np.arange(6.0)))


def test_integer_arithmetic_does_not_wrap():
    x = np.array([100, 1, 90, 7, 50, 3, 20, 11])
    bulk = bulk_of(8, small=pl.Series(x, dtype=pl.Int8), unsigned=pl.Series(x, dtype=pl.UInt32))
    matrix = check("~ condition + I(small * small) + I(unsigned - 3)", bulk).matrix
    np.testing.assert_array_equal(matrix.to_numpy()[:, 2:], np.column_stack([x * x, x - 3]))


@pytest.mark.parametrize(
    ("term", "said"),
    [
        ("age^2", "I(age**2)"), ("age**2", "I(age**2)"), ("(age)^2", "I(x**2)"), ("I(age^2)", "** in place of ^"),
        ("exp10(age)", "not allowed"), ("2:age", "unexpected '2'"), ("age - agee", "Did you mean 'age'"),
        ("factor(batch)", "C(x)"), ("ns(age, 3)", "cr(x"), ("offset(age)", "`offset` field"),
        ("I(age - age.mean())", "not allowed"), ("1|batch", "in brackets of its own"), ("log(batch)", "needs numbers"),
        ("C(batch, levels=['b0', 'b1'])", "leaves out b2"), ("C(site, contr.treatment('sight1'))", "'site1'"),
        ("I(sex == 'f')", "Did you mean 'F'"), ("scale(age, center=[[1], [2]])", "center must be"),
        ("poly(age, 0)", "no column"), ("log(bs(age, df=4))", "outermost"), ("library_size", "offset"),
    ],
)  # fmt: skip
def test_what_formulaic_would_misread_is_refused(term, said):
    assert said in refusal(f"~ condition + {term}", BULK)


def test_a_formula_sees_no_python_variables():
    assert "no column 'TABLE'" in refusal("~ condition + TABLE", BULK)


def test_each_transform_has_its_own_state():
    columns = {"a-b": TABLE["age"], "a.b": TABLE["rin"], "a_b": TABLE["age"] ** 2}
    formula = "~ condition + scale(`a-b`) + scale(a.b) + I(\n scale(a_b) +\n scale(a.b))"
    matrix = check(formula, bulk_of(48, **columns)).matrix.to_numpy()
    a, b, c = (((column - column.mean()) / column.std()).to_numpy() for column in columns.values())
    np.testing.assert_allclose(matrix[:, 2:], np.column_stack([a, b, b + c]), atol=1e-12)


@pytest.mark.parametrize("name", ["class", "C", "Treatment", "Sum", "log", "a.b", "_0", "`cell type`", "`âge (j)`"])
@pytest.mark.parametrize("call", ["{}", "C({})", "C({}, Sum)"])
def test_odd_column_names(name, call):
    column = name.strip("`")
    bulk = bulk_of(12, **{column: ["x", "y", "z"] * 4})
    report = check(f"~ C(condition) + {call.format(name)}", bulk, pb.cond({column: "y"}) - pb.cond({column: "x"}))
    assert report.groups["group"].to_list() == [f"{column} = y", f"{column} = x"]


def test_odd_levels_give_the_numbers_of_plain_ones():
    odd = ["CD4+ T", "a:b", "x]y[T.", 'it\'s "so"', "é`\\", "-1"]
    plain = fixed_fit("~ x + condition", bulk_of(18, x=list("abcdef") * 3), pb.versus("x", "e", "c"))
    fit = fixed_fit("~ x + condition", bulk_of(18, x=odd * 3), str(pb.versus("x", odd[4], odd[2])))
    np.testing.assert_allclose(estimates(fit.results), estimates(plain.results), atol=1e-6)


@pytest.mark.parametrize(
    "term",
    ["scale(age)", "standardize(log(age))", "center(age)", "poly(age, 3)", "bs(age, df=5)", "bs(age, df=3, degree=1)",
     "cr(age, df=3, constraints='center')", "cc(age, df=3, constraints='center')", "C(age > 45)"],
)  # fmt: skip
def test_a_value_in_a_contrast_is_transformed_as_the_samples_were(term):
    old, young = TABLE["age"].arg_sort()[[40, 5]]
    fit = fixed_fit(f"~ {term}", BULK, pb.versus("age", TABLE["age"][old], TABLE["age"][young]))
    matrix = fit.check.matrix.to_numpy()
    np.testing.assert_allclose(estimates(fit.results), estimates(fit.test(pb.coef(matrix[old] - matrix[young]))))


def test_transforms_are_learnt_from_all_strata():
    table = TABLE.with_columns(age=pl.col("age") + 15 * (pl.col("sex") == "M"))
    bulk, formula = simulated_bulk(table, genes=6, by="sex"), "~ condition * scale(age)"
    by_coefficient = fixed_fit(formula, bulk, pb.coef("condition[T.treated]"))
    at_mean = fixed_fit(
        "~ condition * age", bulk, pb.versus("condition", "treated", "control", age=table["age"].mean())
    )
    np.testing.assert_allclose(estimates(by_coefficient.results), estimates(at_mean.results), atol=1e-6)
    expected = formulaic.model_matrix("bs(age, df=5)", pd.DataFrame({"age": bulk.samples["age"].to_numpy()}))
    matrix = check("~ condition + bs(age, df=5)", bulk, TREATED).matrix
    np.testing.assert_allclose(matrix.to_numpy()[:, 2:], expected.to_numpy()[:, 1:], atol=1e-12)


@pytest.mark.parametrize("text", ["a", "a + b + c", "b + a + b", "x10 + x2", "a + 1", "0 + a", "a + 0", "a:b + a"])
def test_a_sum_of_names_has_formulaics_terms(text):
    theirs = [tuple(one.expr for one in term.factors if one.expr != "1") for term in formulaic.Formula(text)]
    assert expand_terms(text) == theirs
