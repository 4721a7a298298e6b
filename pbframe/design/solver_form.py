"""A stratum's design in the form that is fitted fastest, and its contrasts in that form."""

from collections.abc import Sequence

import numpy as np

from pbframe.design.model_matrix.basis import NEGLIGIBLE, Basis, codes_of
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.numerics.arrays import Ints
from pbframe.numerics.layout import Combinations, Design, LevelTerm, level_sums, without_levels
from pbframe.numerics.sparse.system import SparseDesign

SECOND_FACTOR_LEVELS = 16  # from here on, a second factor is quicker as codes than as dense columns


class SolverForm:
    """The basis' own design, unless there are random terms or a second large factor.

    It spans the same fixed columns.
    """

    def __init__(self, basis: Basis, second_factor: Ints | None, random: Sequence[LevelTerm]) -> None:
        self._basis, first = basis, basis.design
        self._second: Ints | None = None
        terms, dense = [LevelTerm.indicators(first.codes, first.levels)], first.dense
        if second_factor is not None:
            from scipy.linalg import qr

            # What the dense columns hold of the second factor's levels. Levels that the others determine are left out,
            # as a reference level is, and the dense columns keep only what is orthogonal to the rest.
            levels = int(second_factor.max()) + 1
            rotation, triangle, order = qr(level_sums(second_factor, levels, dense).T, pivoting=True)
            rank = np.count_nonzero(np.abs(np.diag(triangle)) > NEGLIGIBLE)
            self._second, self._second_levels = without_levels(second_factor, levels, order[rank:])
            self._rotation = rotation[:, rank:]
            terms.append(LevelTerm.indicators(self._second, self._second_levels))
            dense = np.ascontiguousarray(dense @ self._rotation)
        self.design: Design | SparseDesign = (
            SparseDesign([*terms, *random], dense) if random or len(terms) > 1 else first
        )

    def weights(self, on_basis: Combinations) -> Combinations:
        """An estimate is dᵀ(Xβ) for its sample weights d, so its weights on any form's coefficients are Xᵀd."""
        if self._second is None:
            return on_basis
        first, used = self._basis.design, np.unique(on_basis.levels)
        on_second = level_sums(self._second, self._second_levels, first.sample_weights(on_basis)).T
        on_second[np.abs(on_second) < NEGLIGIBLE * np.sqrt(self._basis.variances(on_basis))[:, None]] = 0
        return Combinations.from_matrices(
            np.concatenate([used, first.levels + np.arange(self._second_levels)]),
            np.hstack([on_basis.level_matrix(used), on_second]),
            on_basis.dense @ self._rotation,
        )


def second_factor(matrix: ModelMatrix, rows: Ints, basis: Basis) -> Ints | None:
    """The codes of the next largest categorical term, if it is large and has a mean for each level."""
    candidates = [
        codes_of(*(matrix.encoded[coder][rows] for coder, _ in block.parts))
        for block in matrix.dense_blocks
        if block.width >= SECOND_FACTOR_LEVELS and all(isinstance(coder, Categorical) for coder, _ in block.parts)
    ]
    for codes in sorted(candidates, key=np.max, reverse=True):
        if codes.max() >= SECOND_FACTOR_LEVELS and basis.spans(LevelTerm.indicators(codes, int(codes.max()) + 1)):
            return codes
    return None
