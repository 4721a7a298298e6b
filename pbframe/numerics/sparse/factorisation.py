"""Kernels for a sparse Cholesky factor, stored as entries x genes in the layout of an `Elimination`."""

import numpy as np

from pbframe.numerics.arrays import Floats, Ints
from pbframe.numerics.jit import device, kernel
from pbframe.numerics.sparse.elimination import Elimination
from pbframe.numerics.triangular import RIDGE, back_substitute, cholesky, forward_substitute, subtract_products


@kernel
def scatter_add(out: Floats, places: Ints, values: Floats, by_sample: Floats) -> None:
    """out[places[i, k]] += values[i, k] x by_sample[i]: the transpose of a sparse matrix, times a block."""
    for i in range(len(places)):
        for k in range(places.shape[1]):
            place, value = np.uint64(places[i, k]), values[i, k]
            for g in range(by_sample.shape[1]):
                out[place, g] += value * by_sample[i, g]


@kernel
def gather_sum(source: Floats, places: Ints, values: Floats) -> Floats:
    """For each sample i, Σ values[i, k] x source[places[i, k]]: a sparse matrix times a block."""
    out = np.zeros((len(places), source.shape[1]))
    for i in range(len(places)):
        for k in range(places.shape[1]):
            place, value = np.uint64(places[i, k]), values[i, k]
            for g in range(source.shape[1]):
                out[i, g] += value * source[place, g]
    return out


@device
def _tail(plan: Elimination, entries: Floats) -> Floats:
    width = len(plan.turn) - (len(plan.starts) - 1)
    return entries[len(plan.rows) :].reshape(width, width, entries.shape[1])


@kernel
def factorise_entries(plan: Elimination, entries: Floats, diagonal: Floats) -> None:
    """In place. `diagonal` holds each turn's entry before elimination."""
    starts, genes, update = plan.starts, entries.shape[1], 0
    head, product = len(starts) - 1, np.empty(genes)
    for j in range(head):
        first, stop = starts[j], starts[j + 1]
        for g in range(genes):
            floor = RIDGE * diagonal[j, g] + 1e-100
            product[g] = 1.0 / np.sqrt(entries[first, g] if entries[first, g] > floor else floor)
        for g in range(genes):
            entries[first, g] = product[g]
        for a in range(first + 1, stop):
            for g in range(genes):
                entries[a, g] *= product[g]
        for a in range(first + 1, stop):
            for b in range(first + 1, a + 1):
                _subtract_product(entries[plan.updates[update]], entries[a], entries[b])
                update += 1
    cholesky(_tail(plan, entries), RIDGE * diagonal[head:], np.empty(entries.shape[1]))


@device
def _subtract_product(out: Floats, left: Floats, right: Floats) -> None:
    for g in range(len(out)):
        out[g] -= left[g] * right[g]


@kernel
def forward(plan: Elimination, entries: Floats, values: Floats) -> None:
    """values = L⁻¹ values, which are in the order of their turns."""
    starts, head = plan.starts, len(plan.starts) - 1
    for j in range(head):
        for g in range(values.shape[1]):
            values[j, g] *= entries[starts[j], g]
        for a in range(starts[j] + 1, starts[j + 1]):
            _subtract_product(values[plan.rows[a]], entries[a], values[j])
    forward_substitute(_tail(plan, entries), values[head:])


@kernel
def backward(plan: Elimination, entries: Floats, values: Floats) -> None:
    """values = L⁻ᵀ values."""
    starts, head = plan.starts, len(plan.starts) - 1
    back_substitute(_tail(plan, entries), values[head:])
    for j in range(head - 1, -1, -1):
        for a in range(starts[j] + 1, starts[j + 1]):
            _subtract_product(values[j], entries[a], values[plan.rows[a]])
        for g in range(values.shape[1]):
            values[j, g] *= entries[starts[j], g]


@kernel
def selected_inverse(plan: Elimination, entries: Floats) -> Floats:
    """The inverse Z of LLᵀ at the stored places, by Takahashi's recurrence from the last column back.

    Z[i, j] = (δᵢⱼ / L[j, j] - Σ L[k, j] Z[i, k] over k > j) / L[j, j].
    """
    genes, starts = entries.shape[1], plan.starts
    out = np.empty_like(entries)
    lower, inverse = _tail(plan, entries), _tail(plan, out)
    width, total = len(lower), np.empty(genes)
    column = np.empty((width, genes))
    for j in range(width - 1, -1, -1):
        for k in range(j, width):
            for g in range(genes):
                column[k, g] = lower[k, j, g]
        for i in range(width - 1, j - 1, -1):
            for g in range(genes):
                total[g] = column[j, g] if i == j else 0.0
            subtract_products(total, column, inverse[i], j + 1, width)
            for g in range(genes):
                inverse[i, j, g] = total[g] * column[j, g]
            for g in range(genes):
                inverse[j, i, g] = total[g] * column[j, g]

    last_update = len(plan.updates)
    for j in range(len(starts) - 2, -1, -1):
        first, stop = starts[j], starts[j + 1]
        last_update -= (stop - first) * (stop - first - 1) // 2
        update = last_update
        for a in range(first, stop):
            for g in range(genes):
                out[a, g] = entries[first, g] if a == first else 0.0
        for a in range(first + 1, stop):
            for b in range(first + 1, a + 1):
                known = out[plan.updates[update]]
                _subtract_product(out[a], entries[b], known)
                if b < a:
                    _subtract_product(out[b], entries[a], known)
                update += 1
        for a in range(first + 1, stop):
            for g in range(genes):
                out[a, g] *= entries[first, g]
            _subtract_product(out[first], entries[a], out[a])
        for g in range(genes):
            out[first, g] *= entries[first, g]
    return out
