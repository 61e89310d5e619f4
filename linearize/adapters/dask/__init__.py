"""Dask: a collection as a `Graph`, and its computation in a low-memory order within a budget.

A `job` becomes a numbered `task_graph`, `sizing` estimates its results, and `plan` orders it. If
that is not enough, `copies` runs again what `purity` allows. During the run, `dispatch` asks the
`ledger` which tasks may start, and `local` or `cluster` starts them.
"""

from linearize.errors import require

require("dask", "dask")

from linearize.adapters.dask.convert import to_graph  # noqa: E402
from linearize.adapters.dask.run import BudgetScheduler, compute, get  # noqa: E402

__all__ = ["BudgetScheduler", "compute", "get", "to_graph"]
