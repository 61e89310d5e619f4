"""The most memory that a parallel run can hold, as a maximum topological cut.

A state of a run is a set of events, the starts and the ends of ops, that is closed under
precedence. Where one op is known to release each storage, the heaviest state is one minimum
cut (Marchal, Nagy, Simon and Vivien 2018). A storage that unordered ops share is released by
whichever ends last, which no cut can say. It counts here until some op that follows them all has
started, which can only overstate. Branching on those ops then takes back what it can.
"""

from heapq import heappop, heappush

import numpy as np

from linearize._kernels.flow import INFINITE, FlowNetwork
from linearize._kernels.parallel import witnesses
from linearize.engine.deadline import Deadline
from linearize.fitting.control.parallel_model import ParallelModel, parallel_model
from linearize.fitting.means import sooner
from linearize.graph.arrays import Arrays
from linearize.graph.csr import Csr

_BRANCHING_WORK = 100_000_000  # under a second
# A witness of a storage is an op that follows all its users. More of them give a tighter bound.
_MOST_WITNESSES, _FEWEST_WITNESSES_EACH = 4_000_000, 8
_SECONDS_AN_OP = 15e-6  # for the first cut, which cannot be interrupted


def worst_case(arrays: Arrays, budget: int | None, deadline: Deadline) -> int:
    """Return bytes that no run exceeds. Stop refining once it is known whether `budget` holds."""
    count = arrays.op_count
    if not count:
        return 0
    if sooner(deadline, _SECONDS_AN_OP * count).passed:
        return int(arrays.size.sum() + arrays.workspace.sum())
    model = parallel_model(arrays, arrays.given)
    network, shared, sizes = _network(model)
    final = model.inputs + int(model.demand.sum()) - int(model.size.sum())  # live at the end
    # Best-first branch and bound. Each open case is
    # (-bound, tie, events past, events to come, storage to split on).
    cases: list[tuple[int, int, list[int], list[int], int]] = []
    reached = 0  # bytes that some run really holds

    def add_case(past: list[int], future: list[int]) -> None:
        nonlocal reached
        network.solve(np.array(future, np.int32), np.array(past, np.int32), INFINITE)
        if network.value == INFINITE:
            return
        state, held = ~network.members(), final - network.value
        busy = np.bincount(shared.rows()[~state[shared.items]], minlength=len(sizes))
        overstated = np.where((busy == 0) & ~state[2 * count :], sizes, 0)
        reached = max(reached, held - int(overstated.sum()))
        storage = int(overstated.argmax()) if overstated.any() else -1
        heappush(cases, (-held, -network.work, past, future, storage))

    add_case([], [])
    most_work = network.work + _BRANCHING_WORK
    while True:
        bound, _, past, future, storage = heappop(cases)
        settled = budget is not None and not reached <= budget < -bound
        spent = network.work > most_work or deadline.passed
        if storage < 0 or settled or -bound <= reached or spent:
            return -bound
        # Either one user has yet to end, or it has ended, and the storage goes if it was the last.
        ends = np.setdiff1d(shared.row(storage), past).tolist()
        if ends:
            add_case(past, [*future, ends[-1]])
        release = [2 * count + storage] if len(ends) <= 1 else []
        add_case([*past, *ends[-1:], *release], future)


def _network(model: ParallelModel) -> tuple[FlowNetwork, Csr, np.ndarray]:
    """Return the network, and the users' ends and the size of each storage with no last user.

    The nodes are the starts of the ops, their ends, and the releases of those storages. A node
    weighs the bytes that it takes, and an arc leads to a node that must happen after it. So the
    lightest closed set is what is still to come: this way round, the flow of a deep training step
    takes linear time rather than quadratic.
    """
    count, preds, users = len(model.cost), model.preds, model.users
    last = count - 1  # what follows in this graph precedes in its mirror image
    storages, followers = witnesses(
        Csr.from_pairs(last - preds.items, last - preds.rows(), count),
        Csr.from_pairs(users.rows(), last - users.items, len(model.size)),
        max(_FEWEST_WITNESSES_EACH, _MOST_WITNESSES // max(1, int((users.lengths() > 1).sum()))),
    )
    followers = last - followers
    known = followers == users.items[users.ptr[storages + 1] - 1]
    is_shared = np.ones(len(model.size), bool)
    is_shared[storages[known]] = False
    number, sizes = np.cumsum(is_shared) - 1, model.size[is_shared]

    weights = np.concatenate([model.demand, np.zeros(count, np.int64), -sizes])
    np.subtract.at(weights, count + followers[known], model.size[storages[known]])
    ops = np.arange(count)
    heads = np.concatenate([count + ops, preds.rows(), followers[~known]])
    tails = np.concatenate([ops, count + preds.items, 2 * count + number[storages[~known]]])
    network = FlowNetwork(
        weights, tails.astype(np.int32), heads.astype(np.int32), np.full(len(tails), INFINITE)
    )
    ends = count + users.items[is_shared[users.rows()]]
    return network, Csr.from_lengths(users.lengths()[is_shared], ends), sizes
