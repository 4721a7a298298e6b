"""Array types, and the split of genes into blocks.

Matrices are samples x genes, so that the inner loop of every kernel runs over genes and vectorises.
"""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from pbframe.buffers import Buffers

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Counts = NDArray[Any]  # int64, or float64 where counts are estimated
PerGene = TypeVar("PerGene")  # an array whose last axis is the genes, or a named tuple of such

BLOCK_VALUES = 160_000  # smaller blocks fit the cache better, but lose more to the interpreter lock
VECTOR_GENES = 32  # a block's width is a multiple of this, so that vector instructions have no remainder


block_buffer = Buffers(size=8 * BLOCK_VALUES, most=64).array


def gene_blocks(samples: int, genes: int) -> list[slice]:
    """Blocks that depend on the shape alone, so that results do not depend on who computes them."""
    widest = min(max(2, BLOCK_VALUES // (samples * VECTOR_GENES)), 256)
    vectors = -(-genes // VECTOR_GENES)
    count = -(-vectors // widest)
    count += count % 2 if samples * genes > BLOCK_VALUES // 4 else 0  # so that few blocks still share out evenly
    width = VECTOR_GENES * -(-vectors // count) if genes else 1
    return [slice(start, min(start + width, genes)) for start in range(0, genes, width)]


def dense_floats(values: NDArray[Any]) -> Floats:
    """The one layout that kernels are compiled for."""
    if values.dtype == np.float64 and values.flags.c_contiguous and values.flags.writeable:
        return values
    copy = block_buffer(values.shape)
    copy[...] = values
    return copy


def dot(left: Floats, right: Floats) -> Floats:
    """For each gene, the sum of products over samples."""
    return np.einsum("ig,ig->g", left, right)


def join_blocks(parts: Iterable[PerGene]) -> PerGene:
    """What successive blocks of genes returned, as one."""
    blocks: list[Any] = list(parts)
    if isinstance(blocks[0], np.ndarray):
        return cast(PerGene, np.concatenate(blocks, axis=-1))
    return blocks[0]._make(join_blocks(pieces) for pieces in zip(*blocks, strict=True))


def for_genes(values: PerGene, genes: slice | np.ndarray) -> PerGene:
    """The part that belongs to some of the genes, in the layout that kernels are compiled for."""
    if not isinstance(values, np.ndarray):
        record: Any = values
        return record._make(for_genes(part, genes) for part in record)
    # `take` keeps the row-major order, which indexing by an array does not.
    by_position = isinstance(genes, np.ndarray) and genes.dtype != bool
    return cast(
        PerGene, values.take(cast(Ints, genes), axis=-1) if by_position else np.ascontiguousarray(values[..., genes])
    )


def orthonormal(columns: Floats) -> Floats:
    """A basis of what the columns span."""
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > 1e-9 * singular[0]]
