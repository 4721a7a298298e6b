"""Cells, Pseudobulk and the lazy aggregation plan."""
