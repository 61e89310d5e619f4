"""xarray jobs from Zarr to Zarr, in which every chunk waits for a mean of all."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import pandas as pd
import xarray as xr

WEEKS_A_CHUNK = 13
_ZARR: dict[str, Any] = {"consolidated": False}


def weekly(path: Path, years: int, side: int) -> xr.Dataset:
    """Write weekly fields of `side` by twice that, unless they are there, and open them."""
    if not path.exists():
        time = pd.date_range("1950-01-01", periods=52 * years, freq="7D")
        shape = len(time), side, 2 * side
        data = da.random.default_rng(0).random(shape, chunks=(WEEKS_A_CHUNK, -1, -1))
        write(xr.Dataset({"u": (("time", "y", "x"), data)}, {"time": time}), path)
    return xr.open_zarr(path, **_ZARR)


def write(data: xr.Dataset, path: Path, **options: Any) -> Any:
    """Nothing is compressed, which would hide the time that a second read takes."""
    encoding = {"u": {"compressors": None}}
    return data.to_zarr(path, mode="w", encoding=encoding, **_ZARR, **options)


def anomaly(data: xr.Dataset) -> xr.Dataset:
    return data - data.mean("time")


def standardisation(data: xr.Dataset) -> xr.Dataset:
    return (data - data.mean("time")) / data.std("time")


def climatology(data: xr.Dataset) -> xr.Dataset:
    months = data.groupby("time.month")
    return (months - months.mean()).drop_vars("month").chunk(time=WEEKS_A_CHUNK)


JOBS: dict[str, Callable[[xr.Dataset], xr.Dataset]] = {
    job.__name__: job for job in (anomaly, standardisation, climatology)
}
