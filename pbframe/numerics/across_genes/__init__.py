"""Estimates that borrow from all the genes of a stratum."""
