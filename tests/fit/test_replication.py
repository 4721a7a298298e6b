"""Donors replicate in every design: a contrast is judged on how it varies between them, or is refused."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats
from simulate import TREATED, as_bulk, nb_counts, sample_table

import pbframe as pb
from pbframe.design import solver_form

GENES = 1500
TESTS = ["robust_ql", "ql", "lrt", "wald", "voom"]


def crossed(**levels):
    """A sample for every combination."""
    rows = pl.DataFrame({"one": [0]})
    for name, values in levels.items():
        rows = rows.join(pl.DataFrame({name: list(values)}), how="cross", maintain_order="left_right")
    return sample_table(rows.height, **rows.drop("one").to_dict())


def shared_by(samples, *columns, sd, genes=GENES, seed=0):
    """An effect on each gene that samples share if they agree in these columns."""
    codes = samples.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
    rng = np.random.default_rng([seed, len(columns), sum(map(len, columns))])
    return (rng.normal(0, sd, (codes.max() + 1, genes)) * np.exp(rng.normal(0, 0.4, genes)))[codes]


def fitted(samples, effects, formula, contrast=TREATED, **options):
    counts = nb_counts(samples.height, effects.shape[1], 0, effects, dispersion=0.01)
    return pb.DesignSpec(formula, contrast=contrast, **options).fit(as_bulk(counts, samples))


def assert_calibrated(fit):
    assert 0.025 < (fit.results["p_value"] < 0.05).mean() < 0.07
    assert fit.summary["n_discoveries"].sum() <= 2


DONORS, CONDITIONS = [f"d{i}" for i in range(8)], ["control", "treated"]
POOLED = crossed(donor=DONORS, condition=CONDITIONS, cell_type="ABC")
OWN_RESPONSES = shared_by(POOLED, "donor", sd=0.4) + shared_by(POOLED, "donor", "condition", sd=0.25)


@pytest.mark.parametrize(
    ("formula", "test"),
    [
        *(("~ donor + cell_type + condition", test) for test in TESTS),
        *(("~ cell_type + condition + (1 | donor)", test) for test in ("robust_ql", "ql", "wald")),
        ("~ donor + condition", "robust_ql"),
        ("~ condition + (1 | donor/condition)", "robust_ql"),
        ("~ donor + condition + (1 | donor:condition)", "robust_ql"),
        ("~ condition + (condition | donor)", "robust_ql"),
    ],
)
def test_samples_on_one_side_of_a_contrast_are_not_replicates(formula, test):
    fit = fitted(POOLED, OWN_RESPONSES, formula, test=test)
    assert_calibrated(fit)
    assert fit.results["df_den"].median() < 25  # the samples would give 37, and what is borrowed besides


def test_coefficients_have_the_error_of_their_contrast():
    fit = fitted(POOLED, OWN_RESPONSES[:, :200], "~ donor + cell_type + condition")
    errors = fit.coefficients.filter(coefficient="condition[T.treated]")["std_error"]
    assert_allclose(errors, fit.results["std_error"].drop_nulls() * np.log(2))
    assert "from one donor to the next" in fit.methods["test"][0]


def test_for_large_counts_the_test_is_the_t_test_on_each_donor_s_difference():
    counts = nb_counts(48, 20, 0, OWN_RESPONSES[:, :20] / 10, dispersion=1e-4, level=14)
    samples = POOLED.with_columns(size=np.log(counts).mean(axis=1))
    spec = pb.DesignSpec("~ donor + condition", contrast=TREATED, test="wald", dispersion=1e-3, offset="size")
    found = spec.fit(as_bulk(counts, samples)).results
    means = (np.log(counts) - samples[["size"]].to_numpy()).reshape(8, 2, 3, -1).mean(axis=2)
    expected = stats.ttest_rel(means[:, 1], means[:, 0])
    assert_allclose(found["statistic"], expected.statistic, rtol=0.02, atol=0.02)
    assert_allclose(found["df_den"], 7, rtol=1e-3)


@pytest.mark.parametrize("donor", ["donor", "(1 | donor)"])
@pytest.mark.parametrize("time", ["I(t)", "C(t)"])
def test_each_donor_may_have_its_own_trend(donor, time):
    samples = crossed(donor=[f"d{i:02}" for i in range(12)], t=range(6))
    samples = samples.with_columns(group=pl.Series(["a", "b"]).gather(np.arange(72) // 36))
    effects = (
        shared_by(samples, "donor", sd=0.3) + shared_by(samples, "donor", sd=0.1, seed=1) * samples[["t"]].to_numpy()
    )
    fit = fitted(samples, effects, f"~ {donor} + group * {time}", pb.term("group:t"))
    assert (fit.results["p_value"] < 0.05).mean() < 0.07 and fit.summary["n_discoveries"].item() <= 2
    effects[:, :50] += (samples["t"] * (samples["group"] == "b")).to_numpy()[:, None] * 0.7
    assert (fitted(samples, effects, fit.spec.formula, fit.spec.contrast).results["p_adj"][:50] < 0.05).mean() > 0.8


@pytest.mark.parametrize("formula", ["~ donor + condition", "~ condition + (1 | donor)"])
def test_splitting_samples_adds_no_degrees_of_freedom_and_little_evidence(formula):
    pairs = crossed(donor=DONORS, condition=CONDITIONS)
    effects = shared_by(pairs, "donor", sd=0.4) + shared_by(pairs, "donor", "condition", sd=0.2)
    effects[1::2, :150] += 0.6
    counts = nb_counts(16, GENES, 0, effects, dispersion=1e-6, level=6)
    parts = np.random.default_rng(0).multinomial(counts, [1 / 3] * 3).transpose(0, 2, 1).reshape(48, -1)
    spec = pb.DesignSpec(formula, contrast=TREATED)
    whole, split = spec.fit(as_bulk(counts, pairs)).results, spec.fit(as_bulk(parts, POOLED)).results
    assert split["df_den"].median() < 1.1 * whole["df_den"].median()
    assert (split["statistic"] - whole["statistic"]).abs().median() < 0.1
    assert 0.9 < (split["p_adj"] < 0.05).sum() / (whole["p_adj"] < 0.05).sum() < 1.1


def test_a_screen_in_donors_is_judged_on_them_too():
    targets = ["control"] * 6 + [f"t{i:02}" for i in range(24)]
    samples = crossed(donor=DONORS[:4], target=targets)
    effects = shared_by(samples, "donor", "target", sd=0.2, genes=400)
    effects[(samples["target"] == "t03").to_numpy(), 0] -= 3
    fit = fitted(samples, effects, "~ donor + target", pb.versus("target", reference="control"))
    assert 0.03 < (fit.results["p_value"] < 0.05).mean() < 0.06
    assert fit.results.sort("p_value", nulls_last=True).row(0)[:2] == ("target: t03 vs control", "g00000")


def refusal(samples, effects, formula="~ condition", contrast=TREATED, **options):
    with pytest.raises(pb.PbframeError) as caught:
        fitted(samples, effects, formula, contrast, **options)
    return str(caught.value)


def test_one_donor_in_each_condition_is_no_replication():
    samples = sample_table(6, donor=["u", "v"] * 3)
    assert "only one donor informs" in refusal(samples, shared_by(samples, "donor", sd=0.4))


@pytest.mark.parametrize("name", ["patient", "k"])
def test_donors_numbered_anew_in_each_group_cannot_compare_the_groups(name):
    samples = crossed(condition=CONDITIONS, **{name: "abcdef"}, visit=["T0", "T1"])
    contrast = pb.versus("condition", "treated", "control", visit=["T0", "T1"], **{name: list("abcdef")})
    formula = f"~ condition + condition:{name} + condition:visit"
    assert "its own" in refusal(samples, shared_by(samples, "condition", name, sd=0.4), formula, contrast)


@pytest.mark.parametrize("ids", [str, int])
@pytest.mark.parametrize("name", ["orig.ident", "tank", "x"])
def test_repeats_are_found_under_any_name(name, ids):
    samples = sample_table(18, **{name: [ids(i % 6) for i in range(18)]})
    effects = shared_by(samples, name, sd=0.3)
    assert f"Samples that share one {name} are clearly alike" in refusal(samples, effects)
    assert_calibrated(fitted(samples, effects, f"~ condition + (1 | `{name}`)"))
    assert fitted(samples, effects, "~ condition", unit="sample").summary["n_discoveries"].item() > 100
    assert_calibrated(fitted(samples, 0 * effects, "~ condition"))


@pytest.mark.parametrize("formula", ["~ x + cell_type + condition", "~ condition + (1 | x)", "~ cell_type + condition"])
def test_responses_that_differ_by_a_column_of_any_name_get_the_question(formula):
    samples, effects = POOLED.rename({"donor": "x"}), shared_by(POOLED, "donor", "condition", sd=0.25)
    assert "give unit='x'" in refusal(samples, effects, formula)


def test_a_batch_that_crosses_the_conditions_is_not_questioned():
    samples = crossed(batch="abcd", condition=CONDITIONS, copy=range(3)).drop("copy")
    for formula in ("~ condition", "~ batch + condition", "~ condition + (1 | batch)"):
        assert fitted(samples, shared_by(samples, "batch", sd=0.5), formula).summary["n_discoveries"].item() <= 2


@pytest.mark.parametrize("formula", ["~ {} + condition", "~ condition + (1 | {})"])
@pytest.mark.parametrize("ids", [str, int, float])
def test_renaming_the_donors_of_pairs_changes_no_number(formula, ids):
    samples = crossed(donor=[ids(i) for i in range(15)], condition=CONDITIONS)
    effects = shared_by(samples, "donor", sd=0.4, genes=100)
    if ids is not str and "|" not in formula:
        assert "C(x) for a factor" in refusal(samples.rename({"donor": "x"}), effects, formula.format("x"))
        formula = formula.replace("{}", "C({})")
    named, unnamed = (fitted(samples.rename({"donor": one}), effects, formula.format(one)) for one in ("donor", "x"))
    assert_frame_equal(named.results, unnamed.results)


@pytest.mark.parametrize("factor", [1, 3])
def test_copies_are_refused_by_name(factor):
    counts = nb_counts(8)
    counts[6] = factor * counts[2]
    with pytest.raises(pb.PbframeError, match="s0002 and s0006. A copy is no replicate"):
        pb.DesignSpec("~ condition", contrast=TREATED).fit(as_bulk(counts, sample_table(8)))


@pytest.mark.parametrize("test", ["robust_ql", "ql", "voom"])
def test_no_variance_goes_below_counting_noise(test):
    counts = nb_counts(1, 500, level=8) + np.random.default_rng(0).integers(0, 2, (8, 500))
    counts[1::2, :50] += 2
    found = pb.DesignSpec("~ condition", contrast=TREATED, test=test).fit(as_bulk(counts, sample_table(8))).results
    assert found["p_value"].min() > 0.05


def notices(kind, **columns):
    bulk = as_bulk(nb_counts(8, 6), sample_table(8, **columns))
    return pb.DesignSpec("~ condition", contrast=TREATED).check(bulk).notices.filter(kind=kind)["message"].to_list()


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("batch", ["x", "y"] * 4, "y for condition = treated"),
        ("chip", [1, 3, 1, 3, 2, 4, 2, 4], "3, 4 for condition = treated"),
        ("age", [20.5, 50, 22, 61, 31, 47, 25, 70], "47 to 70 for condition = treated"),
    ],
)
def test_a_column_that_coincides_with_the_contrast_is_named(name, values, said):
    (message,) = notices("coinciding_column", **{name: values})
    assert message.startswith(f"{name} is not in the formula") and said in message and "cannot be told apart" in message


def test_aliases_of_the_condition_and_ids_get_no_notice():
    aliases = {"group": ["A", "B"] * 4, "drug": [False, True] * 4, "short": ["c", "t"] * 4, "file": list("stuvwxyz")}
    assert notices("coinciding_column", **aliases, age=[20, 50, 52, 31, 41, 47, 25, 70]) == []


def test_a_joint_test_bears_a_level_with_one_donor():
    samples = sample_table(22, stage=[f"s{i // 3}" for i in range(22)])
    fit = fitted(samples, shared_by(samples, "sample", sd=0.2), "~ stage", pb.term("stage"))
    assert_calibrated(fit)
    assert fit.results["df_num"].max() == 7 and "one_unit" in fit.notices["kind"]


@pytest.mark.parametrize("at_start", ["control", "none"])
def test_a_shared_time_zero_leaves_the_estimable_part_of_the_interaction(at_start):
    samples = crossed(time=["t0", "t1", "t2", "t3"], condition=CONDITIONS, copy=range(3)).drop("copy")
    samples = samples.with_columns(condition=pl.when(time="t0").then(pl.lit(at_start)).otherwise("condition"))
    effects = shared_by(samples, "sample", sd=0.2, genes=100)
    fit = fitted(samples, effects, "~ time * condition", pb.term("time:condition"))
    at = {time: pb.versus("condition", "treated", "control", time=time) for time in ("t1", "t2", "t3")}
    written_out = fit.test([at["t2"] - at["t1"], at["t3"] - at["t1"]])
    assert_frame_equal(fit.results.drop("contrast"), written_out.drop("contrast"))
    assert "with 2 degrees of freedom" in fit.notices.filter(kind="partial_test")["message"].item()


def test_one_patient_against_controls_is_allowed_on_request():
    samples = sample_table(9, condition=["treated"] + ["control"] * 8)
    effects = shared_by(samples, "sample", sd=0.2)
    assert "min_units=1" in refusal(samples, effects)
    assert_calibrated(fitted(samples, effects, "~ condition", min_units=1))
    effects[0, :20] += 2.5
    fit = fitted(samples, effects, "~ condition", min_units=1)
    assert (fit.results["p_adj"][:20] < 0.05).mean() > 0.8 and "one_unit" in fit.notices["kind"]
    assert "min_units is 9" in refusal(samples, effects, min_units=9)


def test_one_against_one_needs_a_fixed_dispersion(tmp_path):
    samples, effects = sample_table(2), np.zeros((2, GENES))
    assert "a number as dispersion" in refusal(samples, effects, min_units=1)
    fit = fitted(samples, effects, "~ condition", min_units=1, test="lrt", dispersion=0.01)
    assert_calibrated(fit)
    assert fit.report(tmp_path / "report.html").exists() and fit.write(tmp_path / "tables").exists()


@pytest.mark.parametrize("test", TESTS)
def test_a_second_large_factor_equals_its_dense_columns(test, monkeypatch):
    pool = np.random.default_rng(0).permutation(120) % 20
    samples = sample_table(120, block=[f"b{i // 2}" for i in range(120)], pool=[f"p{i:02}" for i in pool])
    effects = shared_by(samples, "block", sd=0.3, genes=60) + shared_by(samples, "pool", sd=0.3, genes=60)
    effects[pool == 3, 0] = -30
    contrasts = {"a": TREATED, "b": pb.versus("pool", "p05", "p01"), "c": pb.term("pool")}
    sparse = fitted(samples, effects, "~ block + pool + condition", contrasts, test=test)
    assert len(sparse._study.strata[0].solver.design.terms) == 2
    monkeypatch.setattr(solver_form, "SECOND_FACTOR_LEVELS", 1000)
    dense = fitted(samples, effects, "~ block + pool + condition", contrasts, test=test)
    assert_frame_equal(sparse.results, dense.results, rel_tol=1e-3, abs_tol=1e-4)


@pytest.mark.parametrize("donors", [6, 24])
@pytest.mark.parametrize("term", ["(1 | donor) + (1 | pool)", "(1 | donor/visit)", "(1 + t | donor)", "(t || donor)"])
def test_every_random_structure_rejects_at_its_level(term, donors):
    samples = crossed(donor=range(donors), visit="abc", copy=range(2))
    rng, n = np.random.default_rng(donors), samples.height
    samples = samples.with_columns(
        condition=pl.Series(CONDITIONS).gather(samples["donor"] % 2),
        t=np.arange(n) // 2 % 3 + rng.normal(0, 0.2, n),
        pool=rng.integers(0, 5, n),
    ).filter(np.arange(n) % 7 != 3)
    effects = shared_by(samples, "donor", sd=0.35)
    if "t " in term.split("|")[0]:
        effects += shared_by(samples, "donor", sd=0.2, seed=1) * samples[["t"]].to_numpy()
    else:
        effects += shared_by(samples, *(["pool"] if "pool" in term else ["donor", "visit"]), sd=0.25)
    contrasts = {"between": TREATED, "within": pb.coef("t"), "both": [TREATED, pb.coef("t")]}
    found = fitted(samples, effects, f"~ condition + t + {term}", contrasts).results
    assert found.group_by("contrast").agg((pl.col("p_value") < 0.05).mean())["p_value"].is_between(0.025, 0.075).all()
    assert (found["status"] == "not_converged").mean() < 0.005


def test_a_slope_for_each_pair_is_covered_by_the_dispersion():
    samples = crossed(donor=DONORS, condition=CONDITIONS)
    effects = shared_by(samples, "donor", sd=0.4) + shared_by(samples, "sample", sd=0.2)
    slope, intercept = (fitted(samples, effects, f"~ condition + ({term} | donor)") for term in ("condition", "1"))
    assert_frame_equal(slope.results, intercept.results)
    assert "no more samples than effects" in slope.notices.filter(kind="no_repeats")["message"].item()
    assert "condition, and a random intercept for each donor." in slope.methods["model"].item()


def test_weak_likeness_of_many_repeats_is_refused():
    samples = sample_table(96, tank=[f"t{i % 12}" for i in range(96)])
    effects = shared_by(samples, "tank", sd=0.12) + shared_by(samples, "sample", sd=0.3)
    assert "share one tank are clearly alike" in refusal(samples, effects)


def test_one_donor_cannot_carry_a_gene():
    samples = crossed(donor=DONORS[:6], condition=CONDITIONS, copy=range(3))
    counts = nb_counts(36, 1000, 0, shared_by(samples, "donor", "condition", sd=0.3, genes=1000), 0.01, level=1.5)
    counts[:, 0] = 0
    counts[:3, 0] = 20
    found = pb.DesignSpec("~ donor + condition", contrast=TREATED).fit(as_bulk(counts, samples)).results
    assert found["p_adj"][0] > 0.05


def test_genes_of_six_counts_converge_under_many_columns():
    """Most of their coefficients run to minus infinity, which leaves XᵀWX singular several times over."""
    rng = np.random.default_rng(2)
    donor, t = np.divmod(np.flatnonzero(rng.random(105) < 0.7), 5)
    samples = sample_table(len(t), donor=[f"d{one}" for one in donor], t=[f"t{one}" for one in t])
    samples = samples.with_columns(condition=np.where(donor % 2, "treated", "control"))
    sparse = rng.multinomial(6, rng.dirichlet(np.full(len(t), 3)), 10_000).T
    bulk = as_bulk(np.hstack([nb_counts(len(t), 100, 2), sparse]), samples)
    results = pb.DesignSpec("~ donor + condition * t", contrast=pb.term("condition:t")).fit(bulk).results
    assert (results["status"] == "not_converged").sum() == 0
