"""What a job overwrites is read once, however it was opened."""

import dask
import dask.array as da
import numpy as np
import pytest

from benchmarks.dask_meters import Chunks
from linearize import BudgetError
from linearize.adapters.dask import BudgetScheduler

xr, pd = pytest.importorskip("xarray"), pytest.importorskip("pandas")
dd, zarr = pytest.importorskip("dask.dataframe"), pytest.importorskip("zarr")

VALUES = np.random.default_rng(0).random((160, 400))
DATA = xr.Dataset({"u": (("time", "x"), VALUES)})
PARTS = [pd.DataFrame(part.reshape(-1, 2), columns=["a", "b"]) for part in np.split(VALUES, 16)]


def by_xarray_zarr(source, target):
    DATA.to_zarr(source, encoding={"u": {"chunks": (10, 400)}}, consolidated=False)
    data = xr.open_zarr(source, consolidated=False)
    return lambda: (data - data.mean()).to_zarr(target, mode="a", consolidated=False)


def by_dask_zarr(source, target):
    zarr.create_array(source, data=VALUES, chunks=(10, 400))
    out = zarr.open_array(target, mode="a", shape=VALUES.shape, chunks=(10, 400), dtype=float)
    x = da.from_zarr(str(source))
    return lambda: da.store(x - x.mean(), out)


def by_netcdf(source, target):
    pytest.importorskip("netCDF4")
    DATA.to_netcdf(source)
    data = xr.open_dataset(source, chunks={"time": 10})
    data.close()
    return lambda: (data - data.mean()).to_netcdf(target, mode="a" if source == target else "w")


def by_parquet(source, target):
    source.mkdir()
    for i, part in enumerate(PARTS):
        part.to_parquet(source / f"part.{i}.parquet")
    frame = dd.read_parquet(source)
    return lambda: (frame - frame.mean()).to_parquet(target)


def by_delayed(source, target):
    np.save(source.with_suffix(".npy"), VALUES)

    def load(path, i):
        return np.tile(np.load(path)[i : i + 10], 20)

    rows = [dask.delayed(load, pure=True)(source.with_suffix(".npy"), i) for i in range(0, 160, 10)]
    x = da.concatenate([da.from_delayed(row, (10, 8000), float) for row in rows])
    return dask.delayed(np.save)(f"{target}.npy", abs(x - x.mean()).max()).compute


@pytest.mark.parametrize("job", [by_xarray_zarr, by_dask_zarr, by_netcdf, by_parquet, by_delayed])
def test_only_a_job_that_writes_elsewhere_reads_again(job, tmp_path):
    def repeats(source, target):
        run = job(tmp_path / source, tmp_path / target)
        with dask.config.set(scheduler=BudgetScheduler("min", recompute=True)), Chunks() as chunks:
            run()
        return sum("-run2" in str(key) for key in chunks.order)

    assert repeats("a", "ab") >= 8
    assert repeats("c", "c") == 0


def test_a_refusal_names_the_overwriting(tmp_path):
    with (
        dask.config.set(scheduler=BudgetScheduler(VALUES.nbytes // 2, recompute=True)),
        pytest.raises(BudgetError, match="overwrites its input"),
    ):
        by_dask_zarr(tmp_path, tmp_path)()
