"""Should I believe it? Residuals, outliers, notices, influence and permutations."""
