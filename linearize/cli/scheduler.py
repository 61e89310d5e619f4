"""`--scheduler`: connecting to a Dask cluster, or starting one on this machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linearize.errors import LinearizeError, require
from linearize.search.team import core_count

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, workers: int | None) -> Iterator[Any]:
    """Yield a client. For "local", the cluster has a process for each worker, or each core."""
    distributed = require("distributed", "dask")
    if address.lower() == "local":
        client = distributed.Client(
            n_workers=min(workers or core_count(), core_count()),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
            set_as_default=False,
        )
    else:
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LinearizeError(
                f"cannot reach a Dask scheduler at {address!r} ({error}); "
                "give its address, such as tcp://HOST:8786, or 'local'"
            ) from None
    with client:
        yield client
