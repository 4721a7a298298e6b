"""Dense Cholesky factors for a block of genes, as columns x columns x genes with reciprocals on the diagonal."""

import numpy as np

from pbframe.numerics.arrays import Floats
from pbframe.numerics.jit import device, kernel

# A pivot is at least this share of its diagonal. That keeps a direction which only zero counts inform from being
# singular, without moving any other.
RIDGE = 1e-14


@device
def subtract_products(out: Floats, left: Floats, right: Floats, start: int, stop: int) -> None:
    """out -= Σ left[k] right[k] over those rows. Four rows at a time, which spares three of four stores."""
    whole = stop - (stop - start) % 4
    for k in range(np.uint64(start), np.uint64(whole), np.uint64(4)):
        a, b, c = np.uint64(k + 1), np.uint64(k + 2), np.uint64(k + 3)
        for g in range(len(out)):
            out[g] -= (left[k, g] * right[k, g] + left[a, g] * right[a, g]) + (
                left[b, g] * right[b, g] + left[c, g] * right[c, g]
            )
    for k in range(np.uint64(whole), np.uint64(stop)):
        for g in range(len(out)):
            out[g] -= left[k, g] * right[k, g]


@kernel
def cholesky(lower: Floats, least_pivot: Floats, rest: Floats) -> None:
    """In place, from the lower triangle. `least_pivot` has one row, or one for each column. `rest` is a buffer."""
    columns, _, genes = lower.shape
    for j in range(columns):
        row, floors = lower[j], least_pivot[j % len(least_pivot)]
        for k in range(j + 1):
            for g in range(genes):
                rest[g] = row[k, g]
            subtract_products(rest, row, lower[k], 0, k)
            if k < j:
                for g in range(genes):
                    row[k, g] = rest[g] * lower[k, k, g]
            else:
                for g in range(genes):
                    # A negative pivot is rounding error. Any smaller in its place would magnify that in each later row.
                    pivot, floor = abs(rest[g]), floors[g] + 1e-100
                    row[k, g] = 1.0 / np.sqrt(pivot if pivot > floor else floor)


@device
def forward_substitute(lower: Floats, values: Floats) -> None:
    columns, genes = values.shape
    for j in range(columns):
        for k in range(j):
            for g in range(genes):
                values[j, g] -= lower[j, k, g] * values[k, g]
        for g in range(genes):
            values[j, g] *= lower[j, j, g]


@device
def back_substitute(lower: Floats, values: Floats) -> None:
    columns, genes = values.shape
    for j in range(columns - 1, -1, -1):
        for g in range(genes):
            values[j, g] *= lower[j, j, g]
        for k in range(j):
            for g in range(genes):
                values[k, g] -= lower[j, k, g] * values[j, g]
