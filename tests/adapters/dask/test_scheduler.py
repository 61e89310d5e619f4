"""One line of configuration serves every call that computes, on threads and on a cluster."""

from collections import Counter
from contextlib import ExitStack

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import get_scheduler_lock
from distributed import Client, futures_of, get_client, wait

from benchmarks.dask_meters import Chunks, managed_peak
from linearize import BudgetError, LinearizeError
from linearize.adapters.dask import BudgetScheduler, compute, get

xr, pd = pytest.importorskip("xarray"), pytest.importorskip("pandas")
dd, zarr = pytest.importorskip("dask.dataframe"), pytest.importorskip("zarr")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.random.default_rng(0).random((240, 500))
BUDGET = VALUES.nbytes // 2
ZARR = {"consolidated": False}
WRITES = Counter()


@pytest.fixture(scope="module", params=["threads", "admission", "gates"])
def client(request):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    config = {
        "num_workers": 2,
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.no-workers-timeout": "1h" if request.param == "gates" else None,
    }
    with dask.config.set(config), ExitStack() as stack:
        if request.param == "threads":
            yield None
        else:
            yield stack.enter_context(
                Client(n_workers=1, threads_per_worker=2, processes=False, **loopback)
            )


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "in.zarr"
    written = xr.Dataset({"u": (("time", "x"), VALUES)})
    written.to_zarr(path, encoding={"u": {"chunks": (15, 500), "compressors": None}}, **ZARR)
    return xr.open_zarr(path, **ZARR)


def within_budget(client, run):
    with dask.config.set(scheduler=BudgetScheduler(BUDGET, recompute=True)), Chunks() as chunks:
        result, peak = managed_peak(client, run) if client else (run(), chunks.peak)
    assert 0 < peak <= BUDGET
    return result


def test_zarr_to_zarr_follows_the_budget(client, data, tmp_path):
    job = (data - data.mean("time")) / data.std("time")
    within_budget(client, lambda: job.to_zarr(tmp_path / "out.zarr", **ZARR))
    expected = (VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0)
    np.testing.assert_allclose(zarr.open(tmp_path / "out.zarr")["u"], expected, atol=1e-12)


def test_a_lazy_write_to_netcdf_follows_the_budget(client, data, tmp_path):
    pytest.importorskip("netCDF4")
    job, path = data - data.mean("time"), tmp_path / "out.nc"
    within_budget(client, lambda: job.to_netcdf(path, compute=False).compute())
    np.testing.assert_allclose(xr.load_dataset(path).u, VALUES - VALUES.mean(axis=0), atol=1e-12)


class Counting:
    def __setitem__(self, index, chunk):
        WRITES[index[0].start] += 1


def test_a_store_sees_each_chunk_once(client, data):
    x = data.u.data
    WRITES.clear()
    within_budget(client, lambda: da.store(x - x.mean(axis=0), Counting(), lock=False))
    assert Counter(range(0, 240, 15)) == WRITES


def test_persist_follows_the_budget(client, data):
    job = abs(data.u.data - data.u.data.mean(axis=0)).max(axis=1)

    def run():
        kept = job.persist()
        if client:
            assert len(wait(futures_of(kept)).done) == job.npartitions
        return kept

    expected = abs(VALUES - VALUES.mean(axis=0)).max(axis=1)
    np.testing.assert_allclose(within_budget(client, run).compute(), expected)


def test_parquet_to_parquet_follows_the_budget(client, tmp_path):
    table = pd.DataFrame(VALUES.reshape(-1, 4), columns=list("abcd"))
    (tmp_path / "in").mkdir()
    for part, rows in enumerate(np.split(table.index, 16)):
        table.loc[rows].to_parquet(tmp_path / "in" / f"{part:02}.parquet")
    frame = dd.read_parquet(tmp_path / "in")
    within_budget(client, lambda: (frame - frame.mean()).to_parquet(tmp_path / "out"))
    result = pd.read_parquet(tmp_path / "out").sort_index()
    np.testing.assert_allclose(result, table - table.mean(), atol=1e-12)


def test_a_configured_budget_is_refused_and_can_be_overridden(client, data):
    job = (data - data.mean("time")).max()
    with dask.config.set(scheduler=BudgetScheduler(BUDGET)):
        with pytest.raises(BudgetError, match="recompute=True would meet it"):
            job.compute()
        assert compute(job, recompute=True)[0].u == job.compute(budget="1GB").u


@pytest.mark.parametrize("scheduler", [get, BudgetScheduler("1GB")], ids=repr)
def test_libraries_learn_whether_a_cluster_is_in_use(client, scheduler):
    from xarray.backends.locks import get_dask_scheduler

    def answers():
        return get_dask_scheduler(), type(get_scheduler_lock(da.ones(1)))

    with dask.config.set(scheduler=client or "threads"):
        expected = answers()
    with dask.config.set(scheduler=scheduler):
        assert answers() == expected
        assert not client or get_client() is client


def test_compute_is_no_scheduler():
    for job in (da.ones(2), dask.delayed(abs)(1), dd.from_dict({"a": [1]}, npartitions=1)):
        for run in (job.compute, job.persist):
            with pytest.raises(LinearizeError, match="scheduler=get"):
                run(scheduler=compute)


def test_a_bad_budget_is_refused_where_it_is_configured():
    with pytest.raises(LinearizeError, match="budget"):
        BudgetScheduler("lots")
