"""The model matrix: its coding, its rank, and weights on its columns."""
