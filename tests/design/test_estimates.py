"""Contrasts on awkward designs, against statsmodels' NB GLM on formulaic's model matrix."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from design.helpers import crossed_table, estimates, fixed_fit
from scipy.linalg import orth
from simulate import TREATED, as_bulk, nb_counts

import pbframe as pb

TABLE = crossed_table().with_columns(
    patient=pl.format("p{}", pl.int_range(48) // 2),
    target=pl.format("t{}", pl.int_range(48) * 7 % 16),
    exposure=pl.Series(np.random.default_rng(1).normal(0, 0.3, 48)),
)
HOLED = TABLE.filter((pl.col("batch") != "b0") | (pl.col("condition") != "control"))
T, C = {"condition": "treated"}, {"condition": "control"}


class Reference:
    def __init__(self, formula, table, contrast):
        self._frame = pd.DataFrame(table.to_dict(as_series=False))
        self.matrix = formulaic.Formula(formula[1:]).get_model_matrix(self._frame)
        self._row_space = orth(self.matrix.to_numpy(dtype=float).T)
        counts = nb_counts(table.height, genes=3, level=6)
        design = self.matrix.to_numpy(dtype=float) @ self._row_space
        family = sm.families.NegativeBinomial(alpha=0.1)
        self._fits = [sm.GLM(y, design, family, offset=table["exposure"].to_numpy()).fit(tol=1e-12) for y in counts.T]
        unit = "patient" if "patient" in formula else "sample"
        self.fit = fixed_fit(formula, as_bulk(counts, table), contrast, offset="exposure", unit=unit)

    def row(self, profile):
        return self.matrix.model_spec.get_model_matrix(self._frame.tail(1).assign(**profile)).to_numpy(dtype=float)[0]

    def estimates(self, weights):
        weights = weights @ self._row_space
        return np.array([[weights @ fit.params, np.sqrt(weights @ fit.cov_params() @ weights)] for fit in self._fits])

    def wald(self, rows):
        rows = orth((np.array(rows) @ self._row_space).T).T
        return [fit.wald_test(rows, scalar=True, use_f=False).pvalue for fit in self._fits]


CASES = [
    ("~ 0 + condition + age", TABLE, [(1, T), (-1, C)]),
    ("~ 0 + age + rin", TABLE, [(1, {"age": 50}), (-1, {"age": 40})]),
    ("~ 0 + age:condition", TABLE, [(1, {**T, "age": 50}), (-1, {**C, "age": 50})]),
    ("~ batch * condition + rin", TABLE, [(1, {**T, "batch": "b2"}), (-1, {**C, "batch": "b2"})]),
    ("~ site + C(sex, contr.sum) * condition", TABLE,
     [(w * v, {**c, "sex": s}) for w, c in [(1, T), (-1, C)] for v, s in [(1, "F"), (-1, "M")]]),
    ("~ batch * condition", HOLED, [(1, {**T, "batch": "b1"}), (-1, {**C, "batch": "b1"})]),
    ("~ site + batch * condition", HOLED,
     [(1, {**T, "batch": "b0"}), (-0.5, {**T, "batch": "b1"}), (-0.5, {**C, "batch": "b2"})]),
    ("~ patient + sex * condition", TABLE, [(1, {**T, "sex": "F"}), (-1, {**C, "sex": "F"})]),
    ("~ patient + site + condition + rin", TABLE, [(1, T), (-1, C)]),
    ("~ target + batch + age", TABLE, [(1, {"target": "t3"}), (-1, {"target": "t0"})]),
    ("~ condition + age + rin + I(age + rin)", TABLE, [(1, T), (-1, C)]),
    ("~ condition * bs(age, df=4)", TABLE, [(1, {**T, "age": 60}), (-1, {**C, "age": 35})]),
    ("~ batch / condition + log(age - 3 * rin + 12)", TABLE, [(1, {**T, "batch": "b1"}), (-1, {**C, "batch": "b1"})]),
]  # fmt: skip


@pytest.mark.parametrize(("formula", "table", "profiles"), CASES, ids=[case[0] for case in CASES])
def test_cond(formula, table, profiles):
    reference = Reference(formula, table, sum(weight * pb.cond(profile) for weight, profile in profiles))
    weights = sum(weight * reference.row(profile) for weight, profile in profiles)
    np.testing.assert_allclose(estimates(reference.fit.results), reference.estimates(weights), atol=1e-6)


@pytest.mark.parametrize(
    "formula", ["~ batch * condition + age", "~ 0 + C(site, contr.helmert) + C(batch, contr.sum) * condition"]
)
def test_coefficients_and_coef(formula):
    reference = Reference(formula, TABLE, pb.term("batch:condition"))
    names, fit = list(reference.matrix.columns), reference.fit
    for name, weights in zip(names, np.eye(len(names)), strict=True):
        found = fit.coefficients.filter(coefficient=name).select("estimate", "std_error").to_numpy()
        np.testing.assert_allclose(found, reference.estimates(weights), atol=1e-6)
        np.testing.assert_allclose(estimates(fit.test(pb.coef(name))), found, atol=1e-9)
    weights = np.linspace(-1, 1, len(names))
    np.testing.assert_allclose(estimates(fit.test(pb.coef(weights))), reference.estimates(weights), atol=1e-6)
    interaction = [row for name, row in zip(names, np.eye(len(names)), strict=True) if ":" in name]
    np.testing.assert_allclose(fit.results["p_value"], reference.wald(interaction), rtol=1e-5)


def test_a_list_is_a_joint_test_whose_redundant_parts_do_not_count():
    pairs = [("b1", "b0"), ("b2", "b0"), ("b2", "b1")]
    reference = Reference("~ site + batch + age", TABLE, [pb.versus("batch", *pair) for pair in pairs])
    rows = [reference.row({"batch": one}) - reference.row({"batch": other}) for one, other in pairs]
    assert reference.fit.results["df_num"].to_list() == [2] * 3
    np.testing.assert_allclose(reference.fit.results["p_value"], reference.wald(rows), rtol=1e-5)
    np.testing.assert_allclose(reference.fit.test(pb.term("batch"))["p_value"], reference.wald(rows), rtol=1e-5)


def test_a_list_of_levels_averages_them():
    contrast = pb.versus("condition", "treated", "control", batch=["b0", "b2"], age=[30, 60])
    reference = Reference("~ condition * (batch + log(age))", TABLE, contrast)
    settings = [{"batch": batch, "age": age} for batch in ("b0", "b2") for age in (30, 60)]
    weights = np.mean([reference.row({**T, **more}) - reference.row({**C, **more}) for more in settings], axis=0)
    np.testing.assert_allclose(estimates(reference.fit.results), reference.estimates(weights), atol=1e-6)


def test_predictions_and_coefficients_are_null_where_a_cell_is_empty():
    reference = Reference("~ batch * condition + scale(age)", HOLED, pb.coef("scale(age)"))
    profiles = [{**C, "batch": "b1", "age": 33.0, "exposure": 0.5}, {**C, "batch": "b0", "age": 33.0, "exposure": 0.5}]
    expected = reference.fit.predict(pl.DataFrame(profiles))["expected_count"]
    np.testing.assert_allclose(
        expected[:3].log(), reference.estimates(reference.row(profiles[0]))[:, 0] + 0.5, atol=1e-6
    )
    assert expected[3:].is_null().all()
    assert set(reference.fit.coefficients.drop_nulls("estimate")["coefficient"]) == {"scale(age)"}


def test_predict_refuses_an_unseen_level():
    fit = Reference("~ condition + batch", TABLE, TREATED).fit
    with pytest.raises(pb.PbframeError, match="no level 'b3' in batch"):
        fit.predict(pl.DataFrame({**T, "batch": "b3"}))
