"""`--scheduler`: connecting to a Dask cluster, or starting one on this machine."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linearize.errors import LinearizeError, require
from linearize.search.parallel import core_count

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, workers: int | None) -> Iterator[Any]:
    """Yield a client. For "local", the cluster has a process for each worker, up to one a core."""
    distributed = require("distributed", "dask")
    if address.lower() != "local":
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LinearizeError(
                f"cannot reach a Dask scheduler at {address!r} ({error}); "
                "give its address, such as tcp://HOST:8786, or 'local'"
            ) from None
        with client:
            yield client
        return
    with distributed.Client(
        n_workers=min(workers or core_count(), core_count()),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves HTTP even so
        silence_logs=logging.CRITICAL,
        set_as_default=False,
    ) as client:
        # Ctrl-C goes to the whole process group, and is for this process alone to answer.
        # The workers still end when it does.
        if hasattr(os, "setpgrp"):
            client.run(os.setpgrp)
        try:
            yield client
        finally:
            client.sync(_kill_workers, client.cluster)


async def _kill_workers(cluster: Any) -> None:
    """They hold nothing of value, and a polite close takes half of the second that Ctrl-C has."""
    closing = (nanny.close(timeout=0) for nanny in cluster.workers.values())
    await asyncio.gather(*closing, return_exceptions=True)
