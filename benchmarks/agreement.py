"""Agreement with edgePython, with published tables, and of a screen's shortcut with a whole refit."""

import numpy as np
import polars as pl
from public_data import data, kang_sums, samples
from running import main, peer, show
from scipy.stats import false_discovery_control

import pbframe as pb
from pbframe.numerics import nested


def beside_edgepython(name: str, bulk: pb.Pseudobulk, formula: str, term: str) -> dict[str, object]:
    fit = pb.DesignSpec(formula, contrast=pb.term(term), test="ql", normalize="tmm", min_count=10).fit(bulk)
    results, design = fit.results, fit.check.matrix
    tested = results["p_value"].is_not_null().to_numpy()
    columns = list(range(design.width - int(results["df_num"].max()), design.width))
    sizes = fit.samples["library_size"].to_numpy().astype(float)  # of all genes
    theirs, factors = peer("p_values_and_factors", bulk.sums().counts[:, tested], design.to_numpy(), columns, sizes)
    ours = results["p_value"].drop_nulls().to_numpy()
    one, other = (false_discovery_control(p) < 0.05 for p in (ours, theirs))
    return {
        "data": f"{name}, `{formula}`",
        "largest TMM difference": np.abs(fit.samples["norm_factor"].to_numpy() - factors).max(),
        "log p correlation": f"{np.corrcoef(np.log(ours), np.log(theirs))[0, 1]:.4f}",
        "discoveries": f"{one.sum()} and {other.sum()}",
        "Jaccard": (one & other).sum() / max((one | other).sum(), 1),
    }


def correlations(name: str, both: pl.DataFrame, effect: str, p_value: str) -> dict[str, object]:
    both = both.drop_nulls(["log2_fc", effect, "p_value", p_value])
    effects, ranks = pl.corr("log2_fc", effect), pl.corr("p_value", p_value, method="spearman")
    found = both.select(effects, ranks).row(0)
    return {
        "comparison": name,
        "genes": both.height,
        "log2 fold change r": f"{found[0]:.4f}",
        "p-value rank r": f"{found[1]:.4f}",
    }


def published() -> None:
    folder = data("published")
    cells = pb.scan_cells(data("cells/velmeshev_asd.h5ad")).filter(pl.col("cell_type") == "AST-FB")
    spec = pb.DesignSpec(
        "~ condition",
        contrast=pb.versus("condition", "ASD", "Control"),
        test="wald",
        normalize="median_ratio",
        min_count=0,
    )
    table = pl.read_csv(folder / "velmeshev_AST-FB_deseq2.tsv.gz", separator="\t", null_values="NA")
    bulk = cells.pseudobulk("donor", min_cells=1)
    fit = spec.fit(bulk)
    sizes = np.exp(fit.samples["offset"].to_numpy() - fit.samples["offset"].mean())
    autism = fit.results.hstack(table).with_columns(own_mean=(bulk.sums().counts / sizes[:, None]).mean(axis=0))
    autism = autism.filter(pl.col("baseMean") > 20)
    # DESeq2 replaces outlying counts, which shows in a baseMean that is not the mean of the counts.
    ratio = pl.col("own_mean") / pl.col("baseMean")
    untouched = autism.filter((ratio / ratio.median() - 1).abs() < 1e-3)
    spec = pb.DesignSpec(
        "~ condition", contrast=pb.versus("condition", "Snf2", "WT"), test="lrt", normalize="tmm", min_count=10
    )
    table = pl.read_csv(
        folder / "yeast_edger_glm.txt.gz", separator="\t", comment_prefix="#", quote_char=None, infer_schema_length=None
    )
    yeast = spec.fit(samples("yeast_48x48").filter(~pl.col("bad_replicate"))).results.filter(
        pl.col("mean_log2_cpm") > 3
    )
    paired, mixed = (
        pb.DesignSpec(formula, contrast=pb.versus("condition", "stim", "ctrl")).fit(kang_sums())
        for formula in ("~ donor + condition", "~ condition + (1 | donor)")
    )
    rows = [
        correlations("Velmeshev: `wald` and DESeq2's table", autism, "log2FoldChange", "pvalue"),
        correlations("The same, where DESeq2 replaced no count", untouched, "log2FoldChange", "pvalue"),
        correlations(
            "Yeast: `lrt` and edgeR's table",
            yeast.join(table, left_on="gene", right_on="GeneID"),
            "log2foldchange",
            "significance",
        ),
        correlations("Kang: paired and random intercept", paired.compare(mixed), "log2_fc_other", "p_value_other"),
    ]
    show(rows)


def local_tests() -> None:
    """A screen's shortcut beside a refit of all samples, on real tumours put into unbalanced batches."""
    rng, bulk = np.random.default_rng(0), samples("zhang_neuroblastoma")
    targets = ["control"] * 28 + [f"t{i // 4}" for i in range(144)]
    bulk = bulk.with_columns(target=pl.Series(targets), batch=pl.Series(rng.choice(["a", "b", "c"], 172)))
    rows = []
    for test in ("robust_ql", "ql"):
        spec = pb.DesignSpec("~ batch + target", contrast=pb.versus("target", reference="control"), test=test)
        local, usual = spec.fit(bulk).results, nested.MANY_LEVELS
        nested.MANY_LEVELS = 10**9
        whole, nested.MANY_LEVELS = spec.fit(bulk).results, usual
        gap = (local["statistic"] - whole["statistic"]).abs().drop_nulls()
        rows.append(
            {
                "test": test,
                "median difference in t": gap.median(),
                "99th percentile": gap.quantile(0.99),
                "largest": gap.max(),
            }
        )
    show(rows)


def edgepython() -> None:
    cases = [
        ("pasilla", samples("pasilla"), "~ type + condition", "condition"),
        ("fission", samples("fission"), "~ strain * C(minute)", "strain:minute"),
        ("fission", samples("fission"), "~ strain + C(minute)", "minute"),
        ("pickrell", samples("pickrell"), "~ gender", "gender"),
        ("Kang", kang_sums(), "~ donor + condition", "condition"),
    ]
    show([beside_edgepython(*case) for case in cases])


if __name__ == "__main__":
    main(edgepython, published, local_tests)
