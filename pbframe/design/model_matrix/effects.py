"""Every term's effects, in a form that depends on no coding: one for each level, and one for each slope.

Normalisation and hidden factors ask of each such effect what most genes have in common. The answer is only the same
under every coding, and for every contrast, if the effects are.
"""

from typing import NamedTuple

import numpy as np

from pbframe.design.language.formula import variables_of
from pbframe.design.model_matrix.basis import NEGLIGIBLE, codes_of
from pbframe.design.model_matrix.coding import Categorical
from pbframe.design.model_matrix.matrix import ModelMatrix
from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.layout import level_sums

MOST_LEVELS = 200  # of a term whose levels are written out as columns
# Where terms could share an effect, the simpler one takes it: each further factor of an interaction costs this much.
INTERACTION_SCALE = 1e-2


class Effects(NamedTuple):
    """Values for the samples are the sum of the effects, plus a constant and what the model leaves.

    The effects are one for each of `columns`, and then one for each level of a screen's large factor.
    """

    columns: Floats  # samples x effects
    estimators: Floats  # effects x samples: the least-squares weights that give each
    is_group: Flags  # whether its column marks the samples of a level, in a term with more than pairs
    large: Ints  # each sample's level of the large factor; empty if there is none
    imbalance: Floats  # levels x columns: the means of the columns there, less their mean over the levels

    def estimates(self, values: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """effects x genes and their variances, from those of the samples."""
        found, errors = self.estimators @ values, np.square(self.estimators) @ variances
        if not len(self.large):
            return found, errors
        # Each level against their mean, once the other terms are allowed for. That mean is all but exact.
        sizes = np.bincount(self.large)[:, None]
        means, noise = (level_sums(self.large, len(sizes), one) / sizes for one in (values, variances))
        of_levels = means - means.mean(axis=0) - self.imbalance @ found
        return np.vstack([found, of_levels]), np.vstack([errors, noise / sizes + np.square(self.imbalance) @ errors])

    def in_samples(self, effects: Floats) -> Floats:
        """What these effects add up to in each sample."""
        count = self.columns.shape[1]
        return self.columns @ effects[:count] + (effects[count:][self.large] if len(self.large) else 0)

    @classmethod
    def of(cls, matrix: ModelMatrix, rows: Ints, unit: str) -> "Effects":
        """The units' own effects are allowed for, but not listed."""
        parts, scales, is_group, large = [np.empty((len(rows), 0))], [], [], np.zeros(len(rows), dtype=np.int64)
        listed_large = False
        for term in filter(None, matrix.formula.terms):
            coders = [matrix.coders[factor] for factor in term]
            factors = [matrix.encoded[coder][rows] for coder in coders if isinstance(coder, Categorical)]
            codes = codes_of(np.zeros(len(rows)), *factors)
            in_pairs = np.bincount(codes).max() <= 2  # which are treated alike under any name
            is_unit = len(factors) == len(coders) and variables_of(term) == (unit,) and not in_pairs
            if is_unit or codes.max() >= MOST_LEVELS:
                if len(factors) == len(coders) and codes.max() > large.max():
                    large, listed_large = codes, not (is_unit or in_pairs)
                continue
            columns = np.eye(codes.max() + 1)[codes]
            for coder in coders:
                if not isinstance(coder, Categorical):
                    columns = (columns[:, :, None] * _standardised(matrix.encoded[coder][rows])[:, None, :]).reshape(
                        len(rows), -1
                    )
            parts.append(columns)
            scales += [INTERACTION_SCALE ** (len(coders) - 1)] * columns.shape[1]
            is_group += [len(factors) == len(coders) and not in_pairs] * columns.shape[1]
        columns, sizes = np.hstack(parts), np.bincount(large)
        means = level_sums(large, len(sizes), columns) / sizes[:, None]
        estimators = np.array(scales)[:, None] * np.linalg.pinv((columns - means[large]) * scales, rcond=1e-9)
        varies = np.abs(estimators).max(axis=1, initial=0) > NEGLIGIBLE
        return cls(
            columns[:, varies],
            estimators[varies],
            np.array(is_group, dtype=bool)[varies],
            large if listed_large else large[:0],
            (means - means.mean(axis=0))[:, varies],
        )


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    spread = centred.std(axis=0)
    return centred / np.where(spread > NEGLIGIBLE * np.abs(values).max(axis=0), spread, np.inf)
