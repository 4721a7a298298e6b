"""What a reader without the manual is shown in place of column names and statuses."""

HEADINGS = {
    "name": "Where",
    "call": "Result",
    "contrast": "Comparison",
    "mean_log2_cpm": "Mean log2 CPM",
    "log2_cpm": "log2 CPM",
    "log2_fc": "log2 fold change",
    "weighted_log2_fc": "Weighted log2 fold change",
    "log2_fc_shrunk": "Shrunk log2 fold change",
    "log2_fc_correlation": "Correlation of fold changes",
    "source_log2_fc": "log2 fold change in the source",
    "source_ratio": "Times as abundant there",
    "evidence": "−log10 p-value",
    "std_error": "Standard error",
    "conf_low": "95% interval from",
    "conf_high": "95% interval to",
    "p_value": "p-value",
    "p_adj": "Adjusted p-value",
    "heterogeneity_p_adj": "Adjusted p-value that they differ",
    "lfsr": "Chance of a wrong sign",
    "s_value": "s-value",
    "n_discoveries": "Discoveries",
    "n_discoveries_without": "Discoveries without it",
    "n_tested": "Genes tested",
    "n_units": "Replicates",
    "n_strata": "Averaged over",
    "n_kept": "Passed the filter",
    "fewest_units": "Fewest replicates",
    "residual_df": "Residual degrees of freedom",
    "unit": "Replicate",
    "units": "Replicates in each group",
    "own": "Its own dispersion",
    "final": "Moderated dispersion",
    "fitted": "Fitted count",
    "detected": "Share in which it is seen",
    "z": "Standard deviations from its mean",
}

STATUSES = {
    "ok": "tested",
    "zero_group": "no count in one group",
    "influential": "rests on a few samples",
    "low_count": "not tested: too few counts",
    "rarely_detected": "not tested: seen in too few samples",
    "not_converged": "not tested: the fit did not settle",
    "not_estimable": "not tested: the samples cannot answer this",
    "too_few_samples": "not tested: too few replicates",
}


def heading(column: str) -> str:
    words = column.removeprefix("n_").replace("_", " ")
    return HEADINGS.get(column, words[:1].upper() + words[1:])


def noun(column: str) -> str:
    """A user's column name as a word in a sentence: `cell_type` is a cell type, and `donor_id` a donor."""
    words = column.replace("_", " ").replace(".", " ").split()
    return " ".join(words[:-1] if len(words) > 1 and words[-1].lower() == "id" else words) or column
