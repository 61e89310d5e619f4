"""A scheduler and a worker in a process of their own, which may lack this package."""

import subprocess
import sys
from contextlib import contextmanager

import dask
import pytest
from distributed import Client

from benchmarks.dask_jobs import factor
from linearize.adapters.dask import compute

SERVE = """
import asyncio, sys
from distributed import Scheduler, Worker
{setup}
async def serve():
    local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False)
    async with Scheduler(port=0, **local) as s, Worker(s.address, nthreads=2, **local):
        print(s.address, flush=True)
        await asyncio.to_thread(sys.stdin.read)
asyncio.run(serve())
"""


@contextmanager
def remote(setup=""):
    command = [sys.executable, "-c", SERVE.format(setup=setup)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, text=True, **pipes) as server,
        Client(server.stdout.readline().strip()) as client,
    ):
        yield client


def held(client):
    """The number of tasks that have been held back, and of those that have run."""

    def count(dask_scheduler):
        log = dask_scheduler.transition_log
        return [len({t.key for t in log if t.finish == end}) for end in ("no-worker", "memory")]

    return client.run_on_scheduler(count)


def test_every_task_of_an_optimised_job_waits_to_be_admitted():
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_dict({"id": list(range(60))}, npartitions=6)
    jobs = [factor(4, 4).sum(), (table.id + 1).sum()]
    with remote() as client:
        assert [compute(job) for job in jobs] == [dask.compute(j, scheduler="sync") for j in jobs]
        waited, ran = held(client)
    assert waited == ran > 0


def test_a_scheduler_without_the_package_is_steered_by_gates():
    job = factor(4, 4).sum()
    with remote("sys.modules['linearize'] = None") as client:
        assert compute(job, budget="2kB") == dask.compute(job, scheduler="sync")
        assert held(client)[0] == 0
