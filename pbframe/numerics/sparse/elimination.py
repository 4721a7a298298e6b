"""The order in which to eliminate a sparse design's columns, and where each number of its Cholesky factor is stored.

All genes share the pattern, so this is worked out once. Columns with few neighbours, such as donors, come first and
stay sparse: they are the head. What is left, such as pools and covariates, fills in and is stored dense: the tail.
"""

import heapq
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Ints

# A column joins the head while it has at most FEW_NEIGHBOURS, or is linked to under SPARSE_SHARE of what is left.
FEW_NEIGHBOURS, SPARSE_SHARE = 8, 0.25


class Elimination(NamedTuple):
    """Columns are numbered by their turn.

    The head's entries are stored column by column, and then the tail's by row.
    """

    turn: Ints  # of each of the design's columns
    starts: Ints  # head column j has the entries starts[j]:starts[j + 1], of which the first is its diagonal
    rows: Ints  # of each of those entries
    updates: Ints  # for each head column, and each pair a ≥ b of its other entries: the place of (row a, row b)

    @property
    def head(self) -> int:
        return len(self.starts) - 1

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return len(self.rows) + (len(self.turn) - self.head) ** 2

    def places(self, one: Ints, other: Ints) -> Ints:
        """Where the entries between these turns are stored."""
        row, column, total = np.maximum(one, other), np.minimum(one, other), len(self.turn)
        head_keys = np.repeat(np.arange(self.head), np.diff(self.starts)) * total + self.rows
        in_tail = len(self.rows) + (row - self.head) * (total - self.head) + column - self.head
        return np.where(column < self.head, head_keys.searchsorted(column * total + row), in_tail)


def plan_elimination(used: Ints, sparse_columns: int, dense_columns: int) -> Elimination:
    """By minimum degree. `used` holds, for each sample, the sparse columns of its row. Dense columns come last."""
    neighbours: list[set[int]] = [set() for _ in range(sparse_columns)]
    for row in np.unique(used, axis=0).tolist():
        for column in row:
            neighbours[column].update(row)
    queue = [(len(linked), column) for column, linked in enumerate(neighbours)]
    heapq.heapify(queue)
    head: dict[int, set[int]] = {}
    while queue:
        degree, column = heapq.heappop(queue)
        if column in head or degree != len(neighbours[column]):
            continue  # its degree has changed since
        if degree > max(FEW_NEIGHBOURS, SPARSE_SHARE * (sparse_columns - len(head))):
            break
        head[column] = linked = neighbours[column] - {column}
        for other in linked:
            neighbours[other] |= linked
            neighbours[other].discard(column)
            heapq.heappush(queue, (len(neighbours[other]), other))

    total = sparse_columns + dense_columns
    turn = np.argsort([*head, *(column for column in range(total) if column not in head)]).astype(np.int64)
    below = [
        np.concatenate([np.sort(turn[list(linked)]), np.arange(sparse_columns, total)]) for linked in head.values()
    ]
    nothing = np.empty(0, dtype=np.int64)
    rows = np.concatenate([nothing, *(part for j, others in enumerate(below) for part in (np.array([j]), others))])
    plan = Elimination(turn, np.cumsum([0, *(1 + len(others) for others in below)]), rows, nothing)
    pairs = {size: np.tril_indices(size) for size in set(map(len, below))}
    first, second = (
        np.concatenate([nothing, *(others[pairs[len(others)][side]] for others in below)]) for side in (0, 1)
    )
    return plan._replace(updates=plan.places(first, second))
