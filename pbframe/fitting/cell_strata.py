"""The steps for the strata of unsummed cells: library sizes, filter, and the cell-level model."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from pbframe.data.per_cell import PerCell
from pbframe.data.sums import Sums
from pbframe.design.settings import Settings
from pbframe.design.strata import Stratum
from pbframe.design.study import Study
from pbframe.errors import PbframeError, counted
from pbframe.fitting.columns import STATUS_CODE
from pbframe.fitting.gene_filter import filter_status
from pbframe.fitting.preparation import Depths
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.io.gene_names import gene_places
from pbframe.methods.cell_model import CellModel, CellObservations
from pbframe.methods.observations import Observations
from pbframe.numerics.exposure import Exposure


def fit_cell_strata(study: Study, cells: PerCell, executor: Executor | None) -> list[StratumFit]:
    """One stratum at a time, so that only its counts are in memory."""
    sums, library_size = cells.summed.sums(executor), cells._reader.library_sizes(executor)
    assert sums.detected is not None
    if study.offset is None and (empty := int((library_size == 0).sum())):
        raise PbframeError(f"There are no counts in {counted(empty, 'cell')}. Filter those out, or give an offset.")
    offset = np.log(library_size) if study.offset is None else study.offset.for_samples(library_size)
    every_gene = cells._reader.plan.genes
    places = gene_places(every_gene, None if every_gene.height == sums.genes.height else sums.genes["gene"])
    fits, profile_sizes = [], np.bincount(cells._profiles, library_size).astype(float)
    for stratum in study.strata:
        profiles = np.unique(cells._profiles[stratum.rows])
        own, sizes = sums.of_profiles(profiles), profile_sizes[profiles]
        fit = unmodelled(study.settings, stratum, own, Depths.given(np.log(np.maximum(sizes, 1)), sizes))
        assert own.detected is not None
        reader, entries = cells._reader.of_cells(stratum.rows), own.detected.sum(axis=0, dtype=np.int64)[fit.tested]
        blocks = partial(reader.gene_blocks, places[fit.tested], entries, executor)
        data = CellObservations(
            stratum, fit.data.counts, Exposure.of(offset[stratum.rows], None), fit.data.abundance, cell_counts=blocks
        )
        # Also where no contrast of the spec can be tested, since one of a later `retest` may.
        can_be_fitted = len(fit.tested) and stratum.can_be_fitted and len(stratum.unit_sizes) > 1
        method = CellModel.fit(data, study.settings, executor) if can_be_fitted else None
        fits.append(
            replace(
                fit, depths=Depths.given(offset[stratum.rows], library_size[stratum.rows]), data=data, method=method
            )
        )
    return fits


def unmodelled(settings: Settings, stratum: Stratum, sums: Sums, depths: Depths) -> StratumFit:
    """Sums of cells with their filter, and no model."""
    if isinstance(settings.min_count, str) or not settings.min_count:
        status = filter_status(sums.counts, depths.library_size, stratum, settings.min_count)
    else:  # cells have no smallest group of samples, so the count is asked of as many samples as a group needs
        reached = (sums.counts >= settings.min_count).sum(axis=0) >= stratum.min_units
        status = np.where(reached, STATUS_CODE["ok"], STATUS_CODE["low_count"])
    abundance, tested = depths.mean_log2_cpm(sums.counts), status == STATUS_CODE["ok"]
    data = Observations(stratum, sums.counts[:, tested], Exposure.of(depths.offset, None), abundance[tested])
    return StratumFit(settings, sums.genes["gene"], abundance, status, depths, data, None)
