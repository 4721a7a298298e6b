"""The form in which kernels see a design and its contrasts: one factor as codes, plus dense columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbframe.numerics.arrays import Floats, Ints


def level_sums(codes: Ints, levels: int, values: Floats) -> Floats:
    """levels x columns sums of the rows of `values`. A code of -1 counts nowhere."""
    columns = values.shape[1]
    places = ((codes + 1)[:, None] * columns + np.arange(columns)).ravel()
    sums = np.bincount(places, values.ravel(), (levels + 1) * columns).astype(float, copy=False)
    return sums.reshape(levels + 1, columns)[1:]


def without_levels(codes: Ints, levels: int, removed: Ints) -> tuple[Ints, int]:
    """The codes and number of the other levels, counted from zero again. Samples of a removed level get -1."""
    stays = ~np.isin(np.arange(levels), removed)
    return np.append(np.where(stays, np.cumsum(stays) - 1, -1), -1)[codes], int(stays.sum())


class Combinations(NamedTuple):
    """Linear combinations of a design's coefficients, sparse in the factor's levels."""

    starts: Ints  # combination c holds the entries starts[c]:starts[c + 1]
    levels: Ints  # each entry's level
    weights: Floats  # each entry's weight
    dense: Floats  # combinations x dense columns

    @property
    def size(self) -> int:
        return len(self.dense)

    @property
    def owners(self) -> Ints:
        """The combination that each entry belongs to."""
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    def level_matrix(self, levels: Ints) -> Floats:
        """combinations x `levels`, which are sorted and hold all that are used."""
        matrix = np.zeros((self.size, len(levels)))
        np.add.at(matrix, (self.owners, np.searchsorted(levels, self.levels)), self.weights)
        return matrix

    def least_squares_variances(self, sizes: Ints) -> Floats:
        """For samples of unit variance, on a design with orthogonal columns and levels of these sizes."""
        from_levels = np.bincount(self.owners, np.square(self.weights) / sizes[self.levels], self.size)
        return from_levels + np.square(self.dense).sum(axis=1)

    def written_out(self, row: int, levels: int) -> Floats:
        """One combination's weight on each of so many levels, and then on the dense columns."""
        entries = slice(self.starts[row], self.starts[row + 1])
        return np.concatenate([np.bincount(self.levels[entries], self.weights[entries], levels), self.dense[row]])

    def row(self, row: int) -> "Combinations":
        start, stop = self.starts[row : row + 2]
        return Combinations(
            np.array([0, stop - start]), self.levels[start:stop], self.weights[start:stop], self.dense[[row]]
        )

    def scaled(self, factor: float) -> "Combinations":
        return self._replace(weights=factor * self.weights, dense=factor * self.dense)

    def total(self) -> "Combinations":
        levels = np.unique(self.levels)
        return self.from_matrices(levels, self.level_matrix(levels).sum(axis=0)[None], self.dense.sum(axis=0)[None])

    @classmethod
    def from_matrices(cls, levels: Ints, by_level: Floats, dense: Floats) -> "Combinations":
        rows, columns = np.nonzero(by_level)
        starts = np.searchsorted(rows, np.arange(len(dense) + 1))
        return cls(starts, levels[columns], by_level[rows, columns], np.ascontiguousarray(dense))

    @classmethod
    def stack(cls, parts: Sequence["Combinations"]) -> "Combinations":
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        return cls(
            starts,
            np.concatenate([part.levels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.dense for part in parts]),
        )


class Design(NamedTuple):
    """A model matrix: the indicators of one factor beside dense columns."""

    codes: Ints  # each sample's level, or -1 for none
    dense: Floats  # samples x columns
    levels: int  # how many the factor has

    @property
    def columns(self) -> int:
        return self.levels + self.dense.shape[1]

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=self.levels + 1)[1:]

    def sample_weights(self, combinations: Combinations) -> Floats:
        """samples x combinations: the weights with which least squares estimates each. Needs orthogonal columns."""
        by_level = np.zeros((self.levels + 1, combinations.size))
        by_level[combinations.levels, combinations.owners] = combinations.weights / self.sizes[combinations.levels]
        return by_level[self.codes] + np.einsum("ij,cj->ic", self.dense, combinations.dense)

    def rows(self) -> Combinations:
        """Each sample's own row."""
        coded = self.codes >= 0
        levels = self.codes[coded]
        return Combinations(np.concatenate([[0], np.cumsum(coded)]), levels, np.ones(len(levels)), self.dense)

    def indicators(self, levels: Ints) -> Floats:
        """samples x those levels."""
        return (self.codes[:, None] == levels).astype(float)

    def replacing(self, levels: Ints, dense: Floats) -> "Design":
        """Without those levels, and with other dense columns."""
        codes, remaining = without_levels(self.codes, self.levels, levels)
        return Design(codes, dense, remaining)

    def of(self, samples: Ints) -> "Design":
        return Design(self.codes[samples], self.dense[samples], self.levels)


class LevelTerm(NamedTuple):
    """Columns that each level of a grouping has for itself, such as a donor's intercept and slope."""

    codes: Ints  # each sample's level, or -1 for none
    levels: int
    values: Floats  # samples x the columns of one level
    random: bool = False

    @classmethod
    def indicators(cls, codes: Ints, levels: int) -> "LevelTerm":
        return cls(codes, levels, np.ones((len(codes), 1)))

    @property
    def width(self) -> int:
        return self.values.shape[1]
