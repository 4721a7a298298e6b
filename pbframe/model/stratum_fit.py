"""The steps for one stratum: filter, offsets, dispersion, fit, test."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from pbframe.design.strata import Stratum, Verdict
from pbframe.model.columns import keyed
from pbframe.model.exposure import Exposure
from pbframe.model.gene_models import GeneModel, fit_genes
from pbframe.model.results import null_values, result_rows
from pbframe.model.spec import DesignSpec
from pbframe.model.testing import test_contrasts
from pbframe.numerics.genes import Genes


@dataclass(frozen=True, eq=False)
class StratumFit:
    spec: DesignSpec
    stratum: Stratum
    gene_names: pl.Series
    exposure: Exposure
    model: GeneModel | None  # none where no gene or no degree of freedom is left

    @classmethod
    def of(
        cls, spec: DesignSpec, stratum: Stratum, gene_names: pl.Series, exposure: Exposure, executor: Executor | None
    ) -> "StratumFit":
        spare = min(stratum.within_df, stratum.between_df) if stratum.is_mixed else stratum.basis.residual_df
        if spare < 1 or not len(exposure.tested):
            return cls(spec, stratum, gene_names, exposure, None)
        genes = Genes.unfitted(stratum.basis.design, exposure.offset, exposure.counts)
        model = fit_genes(spec, stratum, genes, exposure.abundance[exposure.tested], executor)
        return cls(spec, stratum, gene_names, exposure, model)

    def results(self, verdicts: Sequence[Verdict], executor: Executor | None) -> pl.DataFrame:
        answerable = [verdict for verdict in verdicts if verdict.ok]
        tested = (
            test_contrasts(self.spec.test, self.model, self.stratum, answerable, null_values(self.spec), executor)
            if answerable and self.model
            else ()
        )
        return self.keyed(result_rows(self.spec, verdicts, tested, self.exposure, self.gene_names))

    def keyed(self, frame: pl.DataFrame) -> pl.DataFrame:
        return keyed(self.stratum.matrix.table, int(self.stratum.rows[0]), frame)

    @property
    def tested_names(self) -> pl.Series:
        return self.gene_names.gather(self.exposure.tested)

    @cached_property
    def count_model(self) -> GeneModel | None:
        """An NB model with a dispersion for each gene, which diagnostics need and not every test fits."""
        if self.model is None or "dispersion" in self.model.columns:
            return self.model
        return StratumFit.of(replace(self.spec, test="wald"), self.stratum, self.gene_names, self.exposure, None).model

    def refitted(self, stratum: Stratum, samples: np.ndarray, executor: Executor | None) -> "StratumFit":
        """The same genes and offsets under another design, or on some of the samples."""
        exposure = self.exposure
        exposure = replace(exposure, offset=exposure.offset[samples], counts=exposure.counts[samples])
        return StratumFit.of(self.spec, stratum, self.gene_names, exposure, executor)
