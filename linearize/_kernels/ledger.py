"""The memory of a parallel run in which tasks may start ahead of their turn in an order.

As in the banker's algorithm, a task may start early only if the run can still finish within the
budget. The ledger keeps the proof of that: the bytes at each step to come if the remaining tasks
then run one by one, in order. An early start changes only the steps that the task skips.
"""

from typing import Any

import cython
from cython.cimports.libcpp.algorithm import lower_bound, sort
from cython.cimports.libcpp.utility import pair
from cython.cimports.linearize._kernels.base import (
    Rows,
    i32,
    i64,
    int32s,
    int64s,
    p32,
    p64,
    rows_of,
)
from cython.cimports.linearize._kernels.containers import vector

NONE = cython.declare(i64, -(1 << 62) - 1)  # the top of a span in which every step has started

# Of some steps: the change in bytes across them, and their top above the bytes before them.
Span = cython.struct(change=i64, top=i64)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def join(left: Span, right: Span) -> Span:
    top: i64 = left.top if right.top == NONE else max(left.top, left.change + right.top)
    return Span(left.change + right.change, top)


@cython.final
@cython.cclass
class Ledger:
    """The bytes in use now, and at each step to come if the other tasks then run one by one.

    The steps are the leaves of a tree of prefix maxima, so a task costs O(log n) for each storage
    that it touches. `held` is the bytes of the results that exist or are being made, and `front`
    the first step that has not started. Where started tasks wait for a thread, `most_scratch` can
    be set to the most workspace that is in use at once.
    """

    front = cython.declare(i32, visibility="readonly")
    held = cython.declare(i64, visibility="readonly")
    most_scratch = cython.declare(i64, visibility="public")
    running_workspace: i64
    accounts: object
    step: p32  # by task
    own: p32  # by task: the storage that it makes, or -1
    touches: Rows  # task -> storages
    uses: Rows  # storage -> the steps that touch it, rising
    last_use: p32  # by storage: an index into `uses`, past which all have started
    unfinished: p32  # by storage: its users that have not finished
    size: p64
    workspace: p64
    leaves: i32
    tree: vector[Span]
    started: vector[cython.char]
    changes: vector[pair[i32, i64]]

    def __init__(self, accounts: Any, profile: Any, front: i32, held: i64, workspace: i64) -> None:
        count: i32 = len(profile)
        storages: i32 = len(accounts.size)
        self.accounts = accounts  # keeps the arrays alive
        self.front, self.held, self.running_workspace = front, held, workspace
        self.most_scratch = 1 << 62
        self.step, self.own = int32s(accounts.step, count), int32s(accounts.own, count)
        self.touches, self.uses = rows_of(accounts.touches, count), rows_of(accounts.uses, storages)
        self.last_use = int32s(accounts.last_use, storages)
        self.unfinished = int32s(accounts.unfinished, storages)
        self.size = int64s(accounts.size, storages)
        self.workspace = int64s(accounts.workspace, count)
        level: p64 = int64s(profile, count)
        self.leaves = 1 << (len(profile) + 1).bit_length()
        self.tree.assign(2 * self.leaves, Span(0, NONE))
        self.started.assign(front, 1)
        self.started.resize(count + 2)
        at: i32
        for at in range(count):
            change = level[at] - (level[at - 1] if at else 0)
            self.tree[self.leaves + at] = Span(change, change)
        for at in range(self.leaves - 1, 0, -1):
            self.tree[at] = join(self.tree[2 * at], self.tree[2 * at + 1])

    def taken(self, task: i32) -> i64:
        """Return the bytes that a task takes as it starts."""
        return self.workspace[task] + self.made(task)

    def busy(self, task: i32 = -1) -> i64:
        """Return the bytes in use: now, or once a task has started."""
        if task < 0:
            return self.held + min(self.running_workspace, self.most_scratch)
        workspace: i64 = min(self.running_workspace + self.workspace[task], self.most_scratch)
        return self.held + self.made(task) + workspace

    def shrinks(self, task: i32) -> cython.bint:
        """Whether a task is the last to use as many bytes as its result takes."""
        freed: i64 = 0
        for storage in self.touches.items[self.touches.ptr[task] : self.touches.ptr[task + 1]]:
            if storage != self.own[task] and self.unfinished[storage] == 1:
                freed += self.size[storage]
        return freed > 0 and freed >= self.made(task)

    def need(self, task: i32, reserve: i64 = 0) -> i64:
        """Return the least budget under which the task can start now.

        It must also leave `reserve` free at each skipped step that it makes larger.
        """
        step = self.step[task]
        least: i64 = self.busy(task) if self.taken(task) else 0
        if step == self.front:
            return least
        self.list_changes(task)
        self.changes.push_back(pair[i32, i64](step, 0))
        sort(self.changes.begin(), self.changes.end())
        added: i64 = 0
        at: i32
        for at in range(cython.cast(i32, self.changes.size()) - 1):
            added += self.changes[at].second
            if added > 0:
                top = self.top(self.changes[at].first, self.changes[at + 1].first)
                if top != NONE:
                    least = max(least, top + added + reserve)
        return least

    def start(self, task: i32) -> None:
        step = self.step[task]
        self.running_workspace += self.workspace[task]
        self.held += self.made(task)
        if step != self.front:
            self.list_changes(task)
            total: i64 = 0
            for change in self.changes:
                self.shift(change.first, change.second)
                total += change.second
            self.started[step] = 1
            self.shift(step, -total)
        self.started[step] = 1
        while self.started[self.front]:
            self.front += 1

    def resize(self, task: i32, size: i64) -> None:
        """Replace the expected size of a running task's result by the measured one."""
        own = self.own[task]
        if own >= 0 and size != self.size[own]:
            change = size - self.size[own]
            self.size[own] = size
            self.held += change
            last = self.last_step(own)
            if last >= self.front:
                self.shift(self.front, change)
                self.shift(last + 1, -change)

    def finish(self, task: i32) -> None:
        self.running_workspace -= self.workspace[task]
        for storage in self.touches.items[self.touches.ptr[task] : self.touches.ptr[task + 1]]:
            self.unfinished[storage] -= 1
            if not self.unfinished[storage]:
                self.held -= self.size[storage]

    def next_use(self, task: i32) -> i32:
        """Return the first step from `front` on that uses a task's result, or -1."""
        own = self.own[task]
        if own < 0:
            return -1
        end: p32 = self.uses.items + self.uses.ptr[own + 1]
        use: p32 = lower_bound(self.uses.items + self.uses.ptr[own], end, self.front)
        return use[0] if use != end else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def made(self, task: i32) -> i64:
        """The bytes of a task's result, or 0 for a view."""
        return self.size[self.own[task]] if self.own[task] >= 0 else 0

    @cython.cfunc
    def list_changes(self, task: i32) -> cython.void:
        """If the task starts now: `(first, bytes)` to add from step `first` up to its own."""
        own, step = self.own[task], self.step[task]
        self.changes.clear()
        for storage in self.touches.items[self.touches.ptr[task] : self.touches.ptr[task + 1]]:
            last = self.last_step(storage)
            if storage == own:
                if last > step:
                    self.changes.push_back(pair[i32, i64](self.front, self.size[storage]))
            elif last == step:
                other = self.unstarted(storage, self.last_use[storage] - 1)
                is_used: cython.bint = other >= self.uses.ptr[storage]
                freed: i32 = self.uses.items[other] + 1 if is_used else self.front
                self.changes.push_back(pair[i32, i64](freed, -self.size[storage]))

    @cython.cfunc
    @cython.exceptval(check=False)
    def last_step(self, storage: i32) -> i32:
        """The last step that uses the storage and has not started, or -1."""
        use = self.unstarted(storage, self.last_use[storage])
        self.last_use[storage] = use
        return self.uses.items[use] if use >= self.uses.ptr[storage] else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def unstarted(self, storage: i32, use: i32) -> i32:
        while use >= self.uses.ptr[storage] and self.started[self.uses.items[use]]:
            use -= 1
        return use

    @cython.cfunc
    @cython.exceptval(check=False)
    def shift(self, step: i32, change: i64) -> cython.void:
        """Add bytes to a step and all after it."""
        node: i32 = self.leaves + step
        change += self.tree[node].change
        self.tree[node] = Span(change, NONE if self.started[step] else change)
        while node > 1:
            node >>= 1
            self.tree[node] = join(self.tree[2 * node], self.tree[2 * node + 1])

    @cython.cfunc
    @cython.exceptval(check=False)
    def top(self, first: i32, end: i32) -> i64:
        """The most bytes at a step in `[first, end)` that has not started, or NONE."""
        low: i32 = self.leaves + first
        high: i32 = self.leaves + end
        left, right = Span(0, NONE), Span(0, NONE)
        node: i32 = low
        while node > 1:
            if node & 1:
                left.change += self.tree[node - 1].change
            node >>= 1
        while low < high:
            if low & 1:
                left = join(left, self.tree[low])
            if high & 1:
                right = join(self.tree[high - 1], right)
            low, high = (low + 1) >> 1, high >> 1
        return join(left, right).top
