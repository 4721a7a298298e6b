"""Array types, and the split of genes into blocks.

Matrices are samples x genes, so that the inner loop of every kernel runs over genes and vectorises.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Counts = NDArray[Any]  # int64, or float64 where counts are estimated

BLOCK_VALUES = 80_000  # smaller blocks fit the cache better, but lose more to the interpreter lock
VECTOR_GENES = 32

# glibc hands a block's temporaries back to the system, and faults them in again for the next, until it has once seen a
# larger buffer freed. This one is never touched, so it costs no memory.
np.empty(30 * 2**20, np.uint8)


def gene_blocks(samples: int, genes: int) -> list[slice]:
    """Blocks that depend on the shape alone, so that results do not depend on who computes them."""
    width = VECTOR_GENES * min(max(2, BLOCK_VALUES // (samples * VECTOR_GENES)), 256)
    return [slice(start, min(start + width, genes)) for start in range(0, genes, width)]


def dense_floats(values: NDArray[Any]) -> Floats:
    """The one layout that kernels are compiled for."""
    array = np.ascontiguousarray(values, dtype=np.float64)
    return array if array.flags.writeable else array.copy()


def dot(left: Floats, right: Floats) -> Floats:
    """For each gene, the sum of products over samples."""
    return np.einsum("ig,ig->g", left, right)


def joined(parts: Iterable[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """The arrays that blocks of genes returned, each joined along the genes."""
    return [np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)]
