"""The peers' private modules. No peer has a public call that schedules a graph of one's own."""

from typing import Any


def inductor_memory() -> Any:
    """Inductor's sorts, and the records that they read."""
    from torch._inductor import memory

    return memory


def ordered_set() -> Any:
    """The set that those records hold."""
    from torch.utils._ordered_set import OrderedSet

    return OrderedSet


def dask_tasks() -> Any:
    """Dask's kinds of task, which `dask.order` tells apart."""
    from dask import _task_spec

    return _task_spec


def xla_compiler() -> tuple[Any, Any]:
    """XLA's CPU client and its options: JAX itself would optimise the module first."""
    import jax.extend
    from jaxlib import xla_client

    return jax.extend.backend.get_backend("cpu"), xla_client.CompileOptions()
