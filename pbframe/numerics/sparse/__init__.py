"""Sparse normal equations, for random terms and for a second large factor."""
