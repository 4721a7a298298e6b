import pickle
from concurrent.futures import Executor, Future

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pbframe as pb
from pbframe.data import aggregation
from pbframe.io.matrices import sparse_dense

DONORS, CELLS, GENES = 8, 400, 300


class Remote(Executor):
    """Passes every task and result through pickle, as a cluster does."""

    def __init__(self):
        self.sent, self.results = [], []

    def submit(self, function, *arguments):
        self.sent.append(pickle.dumps((function, arguments)))
        function, arguments = pickle.loads(self.sent[-1])
        self.results.append(pickle.loads(pickle.dumps(function(*arguments))))
        future = Future()
        future.set_result(self.results[-1])
        return future


@pytest.fixture
def atlas(tmp_path, monkeypatch):
    monkeypatch.setattr(sparse_dense, "BLOCK_VALUES", 1000)
    monkeypatch.setattr(aggregation, "FEWEST_VALUES", 1)
    counts = np.random.default_rng(0).gamma(1, 1, (CELLS, GENES))
    obs = pd.DataFrame({"donor": np.arange(CELLS) * DONORS // CELLS}, index=map(str, range(CELLS)))
    anndata.AnnData(sparse.csr_matrix(counts), obs=obs).write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad", counts.reshape(DONORS, -1, GENES).sum(axis=1)


def test_workers_read_their_own_blocks_and_return_only_what_they_touched(atlas):
    path, expected = atlas
    cells, remote = pb.scan_cells(path, fractional=True), Remote()
    sums = cells.pseudobulk("donor").collect(remote).sums().counts
    np.testing.assert_allclose(sums, expected, rtol=1e-12)
    assert np.array_equal(sums, cells.pseudobulk("donor").sums().counts)
    assert len(remote.sent) > 2 and sum(map(len, remote.sent)) < path.stat().st_size / 20
    assert max(len(result.profiles) for result in remote.results) <= 2


def test_dask_gives_the_same_sums_and_the_same_refusal(atlas):
    from distributed import Client

    path, expected = atlas
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=2, **loopback) as client:
        sums = pb.scan_cells(path, fractional=True).pseudobulk("donor").sums(client.get_executor())
        with pytest.raises(pb.PbframeError, match="not a whole number"):
            pb.scan_cells(path).pseudobulk("donor").sums(client.get_executor())
    np.testing.assert_allclose(sums.counts, expected, rtol=1e-12)
