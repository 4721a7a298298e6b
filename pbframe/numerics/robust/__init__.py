"""Tests that hold where the model does not: with extreme samples, or with samples that share a unit."""
