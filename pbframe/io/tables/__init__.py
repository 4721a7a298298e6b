"""Counts and metadata stored as a table: text, workbooks, parquet and frames."""
