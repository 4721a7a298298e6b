"""The words that mean a missing value, in a file and in a frame alike."""

import polars as pl

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"]


def is_missing(value: object) -> bool:
    return value is None or str(value).strip() in MISSING


def are_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().is_in(MISSING).fill_null(True)
