"""Which tasks may start ahead of their turn without breaking a budget, now or later.

A task is admitted if it fits beside those that are running, and if the tasks not yet started
would still fit when run one by one in the planned order. So a run can always go on within the
budget, as in Dijkstra's banker's algorithm.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from linearize._kernels.ledger import Ledger
from linearize.graph.arrays import Arrays, Csr, Ints
from linearize.graph.memory import profile_of, steps_of


class Accounts(NamedTuple):
    """What a `Ledger` works on. It changes the last three."""

    step: Ints  # by task
    own: Ints  # by task: the storage that it makes, or -1
    workspace: Ints
    touches: Csr  # task -> storages
    uses: Csr  # storage -> steps
    size: Ints
    last_use: Ints  # by storage: no later entry of `uses` is still to start
    unfinished: Ints  # by storage: how many of its uses


def open_ledger(
    arrays: Arrays, order: Ints, started: int, running: Collection[int], spare: Ints | int = 0
) -> Ledger:
    """Return the ledger of a run in which the first `started` tasks of `order` have started.

    Task `i` makes tensor `i`. Tasks that skip a step leave its `spare` bytes free.
    """
    count, step, users = len(order), steps_of(order), arrays.users
    # A storage that is kept has a user past the last step.
    kept = np.flatnonzero(arrays.kept)
    uses = Csr.from_pairs(
        np.append(users.rows(), kept),
        np.append(step[users.items], np.full(len(kept), count)),
        len(arrays.size),
    )
    finished = step < started
    finished[list(running)] = False
    ended = np.bincount(users.rows()[finished[users.items]], minlength=len(arrays.size))
    unfinished = (uses.lengths() - ended).astype(np.int32)
    held = arrays.size[(step[arrays.producer] < started) & (unfinished > 0)].sum()
    own = np.where(arrays.tensor_root == np.arange(count), arrays.tensor_storage, -1)
    accounts = Accounts(
        step, own, arrays.workspace, arrays.touches, uses, arrays.size.copy(), uses.ptr[1:] - 1,
        unfinished,
    )  # fmt: skip
    workspace = arrays.workspace[list(running)].sum()
    return Ledger(accounts, profile_of(arrays, order) + spare, started, held, workspace)
