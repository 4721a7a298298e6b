"""What a contrast means, and when it is refused."""

import numpy as np
import polars as pl
import pytest
from design.helpers import bulk_of, check, crossed_table, notices, refusal, statuses
from simulate import TREATED, simulated_bulk

import pbframe as pb

BULK = simulated_bulk(crossed_table(), genes=6)
INTERACTION = pb.versus("condition", "treated", "control", sex="F") - pb.versus(
    "condition", "treated", "control", sex="M"
)


def test_labels():
    assert check("~ condition", BULK).contrasts["contrast"].to_list() == ["condition: treated vs control"]
    named = {"effect": TREATED, "each": pb.versus("batch", reference="b1")}
    labels = check("~ condition + batch", BULK, named).contrasts["contrast"].to_list()
    assert labels == ["effect", "each: batch: b0 vs b1", "each: batch: b2 vs b1"]


@pytest.mark.parametrize(
    ("formula", "contrast", "said"),
    [
        ("~ conditon", TREATED, "Did you mean 'condition'"),
        ("~ condition", pb.versus("conditon", "treated", "control"), "Did you mean 'condition'"),
        ("~ condition", pb.versus("condition", "treatd", "control"), "Did you mean 'treated'"),
        ("~ condition", pb.versus("condition", reference="Control"), "Did you mean 'control'"),
        ("~ condition + sex", pb.versus("condition", "treated", "control", sex="f"), "Did you mean 'F'"),
        ("~ condition", pb.versus("sex", "F", "M"), "no fixed term"),
        ("~ condition + sex", INTERACTION, "is zero whatever the data"),
        ("~ condition", pb.versus("condition", "treated", "treated"), "is zero whatever the data"),
        ("~ condition", TREATED - pb.coef("condition[T.treated]"), "is zero whatever the data"),
        ("~ condition * sex", TREATED, "Fix it, as in sex='F', or average over it with sex=['F', 'M']"),
        ("~ condition + sex", pb.cond(condition="treated", sex="F") - pb.cond(condition="control"), "depends on sex"),
        ("~ condition + age", pb.cond(condition="treated"), "depends on age"),
        ("~ condition + condition:I(site == 'site1')", TREATED, "depends on site"),
        ("~ age + I(age * rin)", pb.versus("age", 50, 40), "depends on rin"),
        ("~ age", pb.versus("age", "old", 40), "Give a number"),
        ("~ log(age)", pb.versus("age", 0, 40), "not finite at the values asked for"),
        ("~ bs(age, df=4)", pb.versus("age", 99, 40), "stay within the range"),
        ("~ condition", pb.coef("condition[treated]"), "Did you mean 'condition[T.treated]'"),
        ("~ condition", pb.coef([0, 1, 0]), "3 weights for 2 columns"),
        ("~ condition * batch", pb.term("batch"), "would depend on the coding"),
        ("~ age + condition + condition:center(age)", pb.term("age"), "would depend on the coding"),
        ("~ 0 + batch + condition", pb.term("batch"), "not that they differ"),
        ("~ condition + age", pb.term("log(age)"), "no term 'log(age)'"),
        ("~ age + I(age**2)", pb.term("age:rin"), "no term"),
        ("~ cr(age, df=3)", pb.coef("cr(age, df=3)[1]"), "constraints='center'"),
    ],
)
def test_refusals(formula, contrast, said):
    assert said in refusal(formula, BULK, contrast)


def test_a_product_of_indicators_does_not_pass_for_cancelling():
    bulk = bulk_of(16, a=[0, 0, 1, 1] * 4, b=[0] * 8 + [1] * 8)
    assert "depends on a" in refusal("~ condition + condition:a:b", bulk)
    assert statuses(check("~ condition + condition:a:b", bulk, pb.versus("condition", "treated", "control", a=0))) == [
        "ok"
    ]


def test_fixing_a_variable_that_cancels_changes_nothing():
    bulk = bulk_of(10, sex=["F"] * 3 + ["M"] * 7)
    fixed = check("~ condition + sex", bulk, {"effect": pb.versus("condition", "treated", "control", sex="F")})
    free = check("~ condition + sex", bulk, {"effect": TREATED})
    assert fixed.contrasts.equals(free.contrasts)
    assert fixed.groups.equals(free.groups)


@pytest.mark.parametrize("name", ["batch:condition", "condition : batch", "C(batch,contr.sum):condition"])
def test_a_term_is_found_by_its_variables(name):
    assert check("~ C(batch, contr.sum) * condition", BULK, pb.term(name)).groups.height == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.versus("condition", "treated"),
        lambda: pb.versus("condition", "a", "b", condition="c"),
        lambda: pb.cond(age=float("nan")),
        lambda: pb.cond(batch=[]),
        lambda: pb.cond("treated"),
        lambda: pb.coef(1),
        lambda: pb.coef(["a"]),
        lambda: TREATED * TREATED,
        lambda: TREATED / 0,
        lambda: 1 + TREATED,
        lambda: pb.term("batch") * 2,
        lambda: pb.versus("batch", reference="b0") - TREATED,
    ],
)
def test_malformed_contrasts(make):
    with pytest.raises(pb.PbframeError):
        make()


def screen(sizes):
    """Three replicates of each target in two cell types, of 12 cells unless `sizes` says otherwise."""
    rows = [
        {"cell_type": cell_type, "target": target, "well": f"{target}{replicate}"}
        for cell_type in ("B", "T")
        for target in ("control", "kept", "partly", "gone")
        for replicate in range(3)
        for _ in range(sizes.get((cell_type, target), 12))
    ]
    cells = pl.DataFrame(rows).with_row_index("cell").with_columns(pl.col("cell").cast(pl.String))
    counts = pl.DataFrame(np.random.default_rng(0).poisson(5, (len(rows), 4)), schema=["g1", "g2", "g3", "g4"])
    return pb.scan_cells(counts.insert_column(0, cells["cell"]), cells).pseudobulk("well", by="cell_type")


@pytest.mark.parametrize("formula", ["~ target", "~ C(target, levels=['control', 'gone', 'kept', 'partly'])"])
def test_targets_that_lost_their_cells_keep_their_rows(formula):
    bulk = screen({("B", "partly"): 2, ("B", "gone"): 2, ("T", "gone"): 2})
    fit = pb.DesignSpec(formula, contrast=pb.versus("target", reference="control")).fit(bulk)
    found = fit.results.filter(gene="g1").select("cell_type", "contrast", "status").rows()
    assert found == [
        ("B", "target: kept vs control", "ok"),
        ("B", "target: partly vs control", "not_estimable"),
        ("B", "target: gone vs control", "not_estimable"),
        ("T", "target: kept vs control", "ok"),
        ("T", "target: partly vs control", "ok"),
        ("T", "target: gone vs control", "not_estimable"),
    ]
    assert 'no sample with target = partly in cell_type = "B"' in notices(fit.check, "not_estimable")[0]
    with pytest.raises(pb.PbframeError, match="No sample with target = gone has enough cells"):
        fit.test(pb.versus("target", "gone", "control"))


def test_a_stratum_that_lost_the_reference_answers_the_other_contrasts():
    contrasts = {"needs": pb.versus("target", "kept", "control"), "spares": pb.versus("target", "kept", "gone")}
    assert statuses(check("~ target", screen({("B", "control"): 2}), contrasts)) == ["not_estimable", "ok", "ok", "ok"]
