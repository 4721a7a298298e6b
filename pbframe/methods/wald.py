"""`wald`: the estimate over its standard error."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from pbframe.methods.negative_binomial import (
    FittedContrast,
    KnownDispersionMethod,
    NegativeBinomialMethod,
    statistics_of,
)
from pbframe.methods.null_fits import NullTask
from pbframe.methods.protocol import Description, Statistics
from pbframe.numerics.arrays import Floats
from pbframe.numerics.gene_models import GeneModels
from pbframe.numerics.nested import NestedDesigns


class WaldTest(NegativeBinomialMethod):
    """Wald's test in an NB model. An infinite estimate has no Wald statistic, so its gene gets the likelihood ratio."""

    def null_tasks(self, contrast: FittedContrast, null_values: Sequence[float]) -> list[NullTask]:
        if not contrast.unbounded.any():
            return []
        return [task.of(contrast.unbounded) for task in super().null_tasks(contrast, null_values)]

    def test(
        self,
        contrast: FittedContrast,
        null_values: Sequence[float],
        null_fits: Mapping[float, Any],
        executor: Executor | None,
    ) -> Statistics:
        if contrast.verdict.hypothesis.joint:
            chi_squares = {
                0.0: self.models.map(partial(_joint_block, contrast.nested), executor) / contrast.scale.value
            }
        else:
            chi_squares = {value: np.square(contrast.estimate - value) / contrast.variance for value in null_values}
        converged = self.converged.copy()
        for value, null in null_fits.items():
            chi_squares[value][contrast.unbounded] = null.deviance_increase / contrast.scale.value[contrast.unbounded]
            converged[contrast.unbounded] &= null.converged
        return statistics_of(contrast, chi_squares, converged)


def _joint_block(nested: NestedDesigns, models: GeneModels) -> Floats:
    return nested.wald_chi_square(models.moments(models.log_mean()).weights, models.precision, models.fixed_part())


class Wald(WaldTest, KnownDispersionMethod):
    """Wald's test, at known dispersions."""

    def describe(self) -> Description:
        return Description(self.describe_glm(), "P-values came from the Wald test.")
