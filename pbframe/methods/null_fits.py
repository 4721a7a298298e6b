"""Fit a contrast's null model to blocks of genes, and measure how much worse it is than the full one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np

from pbframe.numerics import irls
from pbframe.numerics.arrays import Flags, Floats, gene_blocks, join_blocks
from pbframe.numerics.gene_models import GeneModels, deviances_of
from pbframe.numerics.irls import Problem, Solution
from pbframe.numerics.nested import NestedDesigns
from pbframe.progress import with_progress
from pbframe.tasks import ordered_map

FEWEST_COUNTS_FOR_THREADS = 30_000  # in the test of one contrast


class NullFit(NamedTuple):
    """A block of genes under the null model."""

    problem: Problem
    solution: Solution
    deviances: Floats  # samples x genes
    deviance_increase: Floats  # over the full model


class LikelihoodRatios(NamedTuple):
    """For each gene, twice the log of the ratio of the full model's likelihood to the null model's."""

    deviance_increase: Floats
    converged: Flags  # of the null fit


@dataclass(frozen=True, eq=False)
class NullTask:
    """Fit some genes with the contrast held at `null_value`. A subclass may measure more of that fit."""

    nested: NestedDesigns
    null_value: float
    models: GeneModels  # the full fit
    value_at_fit: Floats  # of the contrast there
    full_deviance: Floats

    def run(self) -> Any:
        null = self.fit_null()
        return LikelihoodRatios(null.deviance_increase, null.solution.converged)

    def fit_null(self) -> NullFit:
        nested, models = self.nested, self.models
        problem, full, full_deviance = models.problem(), models.solution(), self.full_deviance
        # The null design cannot move the contrast, so the offset sets its value.
        if nested.local_samples is None:
            offset = models.exposure.offset + self.null_value * nested.log_mean_per_contrast[:, None]
        else:  # the offset also holds the other coefficients, at the full fit
            offset = full.log_mean + np.outer(nested.log_mean_per_contrast, self.null_value - self.value_at_fit)
            full_deviance = deviances_of(nested.full, problem, full).total
        null = irls.fit(nested.null, problem, offset, starting_means=models.moments(full.log_mean).means)
        deviances = deviances_of(nested.null, problem, null)
        increase = np.maximum(deviances.total - full_deviance, 0) * nested.local_variance_share
        return NullFit(problem, null, deviances.by_count, increase)

    def of(self, genes: slice | np.ndarray) -> Self:
        return replace(
            self,
            models=self.models.of(genes),
            value_at_fit=self.value_at_fit[genes],
            full_deviance=self.full_deviance[genes],
        )

    @property
    def gene_blocks(self) -> list[slice]:
        return gene_blocks(len(self.nested.full.dense), self.models.size)

    def split(self) -> Iterator[Self]:
        """A task for each block of genes, holding only the samples that it uses."""
        return map(replace(self, models=self.models.on_samples_of(self.nested)).of, self.gene_blocks)


def run_null_tasks(by_contrast: Sequence[Sequence[NullTask]], executor: Executor | None) -> Iterator[dict[float, Any]]:
    """For each contrast, what its tasks return, by null value.

    One stream of blocks for all contrasts keeps the executor busy when each has only a block or two.
    """
    blocks = (block for tasks in by_contrast for task in tasks for block in task.split())
    largest = max((len(tasks[0].nested.full.dense) * tasks[0].models.size for tasks in by_contrast if tasks), default=0)
    finished = ordered_map(methodcaller("run"), blocks, executor, brief=largest < FEWEST_COUNTS_FOR_THREADS)
    for tasks in with_progress(by_contrast, "Testing contrasts", len(by_contrast)):
        yield {task.null_value: join_blocks(islice(finished, len(task.gene_blocks))) for task in tasks}
