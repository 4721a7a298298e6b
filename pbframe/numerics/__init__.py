"""Arrays in, frozen records out. All numba lives here, and no polars."""
