"""Simulated annealing over adding, removing and moving the runs of ops.

The energy is the cost of the copies plus a price for each byte over the budget. The price
rises while the sequence does not fit and falls while it does, which holds the walk near the
budget. The peak alone is flat, so a soft maximum of the steps stands in for part of it.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.linearize._kernels.base import (
    below,
    draw,
    exponential,
    i32,
    i64,
    int32s,
    p32,
    u64,
    uniform,
)
from cython.cimports.linearize._kernels.containers import vector
from cython.cimports.linearize._kernels.timeline import Mark, Timeline

SOFT_SHARE = cython.declare(cython.double, 0.8)  # of the price, charged on the soft maximum

# The shares of the moves; the rest are shifts.
RECOMPUTES = cython.declare(cython.double, 0.35)
DROPS = cython.declare(cython.double, 0.2)
HOISTS = cython.declare(cython.double, 0.15)

# The chances of their variants.
EARLY = cython.declare(cython.double, 0.15)  # copy at any step, not just before the reader
MERGE = cython.declare(cython.double, 0.3)  # the new copy replaces the next one
EAGER = cython.declare(cython.double, 0.2)  # also copy inputs that are read later anyway
HOLD = cython.declare(cython.double, 0.05)  # hold one input instead of copying its maker
SWAP = cython.declare(cython.double, 0.5)  # follow a refused drop with a copy nearby


@cython.final
@cython.cclass
class Annealer:
    """Keeps the best sequence that it has seen: by bytes over the budget, then by cost."""

    line: Timeline
    rng: u64
    budget = cython.declare(i64, visibility="public")
    price = cython.declare(cython.double, visibility="public")
    peak = cython.declare(i64, visibility="readonly")  # of the sequence at the end of a slice
    best_peak = cython.declare(i64, visibility="readonly")
    best_cost = cython.declare(cython.double, visibility="readonly")
    best_ops: vector[i32]
    softness: cython.double
    # Of the move being made: the energy that it must get under, and its best stage so far.
    ceiling: cython.double
    stage: Mark
    frontier: vector[i32]
    orphans: vector[i32]

    def __init__(self, problem: Any, budget: i64, seed: u64) -> None:
        self.line = Timeline(problem)
        self.budget, self.rng = budget, seed
        self.forget()

    def forget(self) -> None:
        """Start a new record of the best sequence."""
        self.best_peak, self.best_cost = 0x7FFFFFFFFFFFFFFF, 0

    @property
    def work(self) -> int:
        return self.line.work

    def best(self) -> Any:
        return np.array(self.best_ops, np.int32)

    def walk(
        self,
        sequence: Any,
        work: i64,
        most_runs: i32,
        temperature: cython.double,
        softness: cython.double,
        drift: cython.double,
        highest_price: cython.double,
    ) -> Any:
        """Make moves from a valid sequence for so much work, and return where they end.

        Every few moves the price changes by the factor `drift`.
        """
        line = self.line
        count: i32 = len(sequence)
        ops: p32 = int32s(sequence, count)
        now = vector[i32]()
        self.softness = softness
        with cython.nogil:
            line.load(ops, count, min(count // 4 + 64, max(0, most_runs - count)), softness)
            self.record()
            end: i64 = line.work + work
            while line.work < end:
                for _ in range(16):
                    self.move(temperature)
                    if line.tree[1].top <= self.budget:
                        self.record()
                if line.tree[1].top > self.budget:
                    self.price = min(self.price * drift, highest_price)
                    if count < 512:  # the copy is too dear for each step of a long descent
                        self.record()
                elif self.price * self.budget > 1e-3:
                    self.price /= drift
            self.record()
            self.write(cython.address(now))
        self.peak = line.tree[1].top
        return np.array(now, np.int32)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def record(self) -> cython.int:
        peak, best = max(self.line.tree[1].top, self.budget), max(self.best_peak, self.budget)
        if peak < best or (peak == best and self.line.cost < self.best_cost - 1e-7):
            self.best_peak, self.best_cost = self.line.tree[1].top, self.line.cost
            self.write(cython.address(self.best_ops))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write(self, ops: cython.pointer(vector[i32])) -> cython.int:
        ops.clear()
        run: i32 = 0
        while run >= 0:
            ops.push_back(self.line.run[run].op)
            run = self.line.run[run].after
        self.line.work += self.line.length // 4

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def energy(self) -> cython.double:
        top = self.line.tree[1].top
        log_crowd = 16 * (sqrt(sqrt(sqrt(sqrt(self.line.tree[1].crowd)))) - 1)
        over: cython.double = top - self.budget
        soft = max(0.0, over + self.softness * log_crowd)
        hard = max(0.0, over)
        return self.line.cost + self.price * (SOFT_SHARE * soft + (1 - SOFT_SHARE) * hard)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def move(self, temperature: cython.double) -> cython.int:
        """Try one move, which may pass through several stages, and keep the best that is let in."""
        rng = cython.address(self.rng)
        self.ceiling = self.energy() + temperature * exponential(rng)
        self.stage = self.line.mark()
        self.line.work += 10
        run = self.any_run()
        kind = uniform(rng)
        if kind < RECOMPUTES:
            self.recompute_input(run)
        elif kind < RECOMPUTES + DROPS:
            self.drop_copy(run)
        elif kind < RECOMPUTES + DROPS + HOISTS:
            self.hoist(run)
        else:
            self.shift(run)
        self.line.rewind(self.stage)
        self.line.commit()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def consider(self) -> cython.bint:
        """Offer the present stage of the move. Return whether it is a valid sequence."""
        if not self.line.valid():
            return False
        if self.line.cost < self.ceiling:
            self.line.measure()
            energy = self.energy()
            if energy < self.ceiling:
                self.ceiling, self.stage = energy, self.line.mark()
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def any_run(self) -> i32:
        """A random run other than the head."""
        while True:
            run: i32 = 1 + below(cython.address(self.rng), self.line.run.size() - 1)
            if self.line.run[run].placed:
                return run

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def between(self, low: i32, high: i32) -> i32:
        """A random run after `low`, up to and including `high`."""
        start = self.line.run[low].label
        span = self.line.run[high].label - start
        return self.line.run_from(
            start + 1 + cython.cast(i64, draw(cython.address(self.rng)) % span)
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def pick(self, ptr: p32, items: p32, row: i32) -> i32:
        """A random item of a row, or -1 if it is empty."""
        count = ptr[row + 1] - ptr[row]
        return items[ptr[row] + below(cython.address(self.rng), count)] if count else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def source(self, value: i32, run: i32) -> i32:
        """The run from which `run` takes `value`, or -1 if the value is made only later."""
        runs = cython.address(self.line.runs_of[self.line.maker[value]])
        at: i32 = runs.size()
        while at and self.line.run[runs.data()[at - 1]].label >= self.line.run[run].label:
            at -= 1
        return runs.data()[at - 1] if at else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def next_read(self, value: i32, run: i32) -> i32:
        """The run that next reads `value` after `run`, with no write between, or -1."""
        at = self.line.find(value, self.line.run[run].label + 1)
        if at == cython.cast(i32, self.line.events[value].size()):
            return -1
        event = self.line.events[value][at]
        return -1 if event & 1 else event >> 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_reader(self, run: i32) -> i32:
        """The first run that could not do without this one, or -1."""
        op = self.line.run[run].op
        first: i32 = -1
        for edge in range(self.line.make_ptr[op], self.line.make_ptr[op + 1]):
            value = self.line.makes[edge]
            if self.line.size[value] or self.line.runs_of[op][0] == run:
                reader = self.next_read(value, run)
                if reader >= 0 and (
                    first < 0 or self.line.run[reader].label < self.line.run[first].label
                ):
                    first = reader
        return first

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def discard(self, run: i32) -> cython.int:
        """Erase a run, and then every copy that this leaves unread."""
        self.orphans.clear()
        while True:
            op = self.line.run[run].op
            self.line.erase(run)
            for edge in range(self.line.read_ptr[op], self.line.read_ptr[op + 1]):
                value = self.line.reads[edge]
                if self.line.runs_of[self.line.maker[value]].size() > 1:
                    self.orphans.push_back(self.source(value, run))
            while True:
                if self.orphans.empty():
                    return 0
                run = self.orphans.back()
                self.orphans.pop_back()
                if run >= 0 and self.is_spare(run):
                    break

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_spare(self, run: i32) -> cython.bint:
        return (
            self.line.run[run].placed
            and self.line.runs_of[self.line.run[run].op].size() > 1
            and self.first_reader(run) < 0
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def recompute_input(self, reader: i32) -> cython.int:
        value = self.pick(self.line.read_ptr, self.line.reads, self.line.run[reader].op)
        if value >= 0:
            self.recompute(value, reader)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def recompute(self, value: i32, reader: i32) -> cython.int:
        """Make `value` again before `reader`; then, a stage each, the inputs that this holds up.

        Taking the latest maker first sweeps a cut back through the graph. A first run that is
        left unread goes, so the same move delays a chain of ops.
        """
        rng = cython.address(self.rng)
        front = reader
        if uniform(rng) < EARLY:
            at = self.line.find(value, self.line.run[reader].label)
            front = self.between(self.line.events[value][at - 1] >> 1, reader)
        merges: cython.bint = uniform(rng) < MERGE
        eager: cython.bint = uniform(rng) < EAGER
        # No later stage can pay for more than the bytes that the move lets go of.
        allowance = self.ceiling - self.energy() + self.line.cost
        allowance += self.price * self.line.size[value]
        self.frontier.assign(1, self.line.maker[value])
        for _ in range(2 << below(rng, 6)):
            op = self.pop_latest()
            if op < 0:
                return 0
            if op == self.line.head:
                continue
            run = self.line.insert(op, front)
            if run < 0:
                return 0
            edits = self.line.edits.size()
            rank = self.line.rank(run)
            if merges and rank + 1 < cython.cast(i32, self.line.runs_of[op].size()):
                self.discard(self.line.runs_of[op][rank + 1])
            if rank and self.is_spare(self.line.runs_of[op][rank - 1]):
                self.discard(self.line.runs_of[op][rank - 1])
            if self.line.cost > allowance or not self.consider():
                if edits != self.line.edits.size() or self.frontier.empty():
                    return 0
                self.line.erase(run)
                continue
            front = run
            for edge in range(self.line.read_ptr[op], self.line.read_ptr[op + 1]):
                value = self.line.reads[edge]
                if not self.line.size[value] or uniform(rng) < HOLD:
                    continue
                if self.next_read(value, run) < 0:
                    self.frontier.push_back(self.line.maker[value])
                elif eager and draw(rng) & 1:
                    allowance += self.price * self.line.size[value]
                    self.frontier.push_back(self.line.maker[value])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def pop_latest(self) -> i32:
        """Take from the frontier the op whose first run is the latest; -1 if it is empty."""
        latest: i32 = -1
        label: i64 = -1
        at: i32
        for at in range(cython.cast(i32, self.frontier.size())):
            op = self.frontier[at]
            if self.line.run[self.line.runs_of[op][0]].label > label:
                latest, label = op, self.line.run[self.line.runs_of[op][0]].label
        self.line.work += self.frontier.size()
        for at in range(cython.cast(i32, self.frontier.size()) - 1, -1, -1):
            if self.frontier[at] == latest:
                self.frontier[at] = self.frontier.back()
                self.frontier.pop_back()
        return latest

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def drop_copy(self, run: i32) -> cython.int:
        """Keep a value instead of making it again; then try to let go of a nearby one instead."""
        rng = cython.address(self.rng)
        for _ in range(4):
            if self.line.runs_of[self.line.run[run].op][0] != run:
                break
            run = self.any_run()
        op = self.line.run[run].op
        if self.line.runs_of[op][0] == run:
            return 0
        self.discard(run)
        self.consider()
        if self.stage.edits or uniform(rng) > SWAP:
            return 0
        value: i32 = -1
        for _ in range(1 + below(rng, 4)):
            if draw(rng) & 1:
                value = self.pick(self.line.read_ptr, self.line.reads, op)
            else:
                value = self.pick(self.line.make_ptr, self.line.makes, op)
                if value >= 0:
                    event = self.line.events[value][below(rng, self.line.events[value].size())]
                    op = self.line.run[event >> 1].op
                    value = self.pick(self.line.make_ptr, self.line.makes, op)
            if value < 0:
                return 0
            op = self.line.maker[value]
        reader = self.longest_wait(value)
        if reader >= 0:
            self.line.measure()
            self.recompute(value, reader)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def longest_wait(self, value: i32) -> i32:
        """The reader of `value` that comes longest after its previous event, or -1."""
        events = self.line.events[value].data()
        reader: i32 = -1
        longest: i64 = 0
        at: i32
        for at in range(1, cython.cast(i32, self.line.events[value].size())):
            wait = self.line.run[events[at] >> 1].label - self.line.run[events[at - 1] >> 1].label
            if not events[at] & 1 and wait > longest:
                reader, longest = events[at] >> 1, wait
        self.line.work += self.line.events[value].size()
        return reader

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def relocate(self, run: i32, anchor: i32) -> i32:
        """Move a run to just before `anchor`. Return it, or -1 if there is no room."""
        new = self.line.insert(self.line.run[run].op, anchor)
        if new >= 0:
            self.discard(run)
        return new

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def shift(self, run: i32) -> cython.int:
        """Move one run within the window that its inputs and its readers leave."""
        rng = cython.address(self.rng)
        if self.line.run[run].op == self.line.tail:
            return 0
        if draw(rng) & 1:
            anchor = self.first_reader(run)
            if anchor < 0:
                anchor = self.line.runs_of[self.line.tail][0]
            if draw(rng) & 1:
                anchor = self.between(run, anchor)
        else:
            ready = self.ready_after(run)
            anchor = self.between(ready, run) if draw(rng) & 1 else self.line.run[ready].after
        if anchor != run and anchor != self.line.run[run].after and self.relocate(run, anchor) >= 0:
            self.consider()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def ready_after(self, run: i32) -> i32:
        """The latest run from which `run` takes a value; the head if there is none."""
        op = self.line.run[run].op
        latest: i32 = 0
        for edge in range(self.line.read_ptr[op], self.line.read_ptr[op + 1]):
            source = self.source(self.line.reads[edge], run)
            if source >= 0 and self.line.run[source].label > self.line.run[latest].label:
                latest = source
        self.line.work += self.line.read_ptr[op + 1] - self.line.read_ptr[op]
        return latest

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def hoist(self, run: i32) -> cython.int:
        """Move a reader, with what it needs, up to the value's previous use; its readers follow."""
        rng = cython.address(self.rng)
        op = self.line.run[run].op
        value = self.pick(self.line.read_ptr, self.line.reads, op)
        if value < 0 or op == self.line.tail:
            return 0
        previous = self.line.events[value][self.line.find(value, self.line.run[run].label) - 1] >> 1
        anchor = self.line.run[previous].after if draw(rng) & 1 else self.between(previous, run)
        if anchor == run:
            return 0
        run = self.relocate(run, anchor)
        front = run
        self.frontier.clear()
        for _ in range(1 << below(rng, 5)):
            if front < 0 or not self.line.unmet:
                break
            op = self.line.run[front].op
            for edge in range(self.line.read_ptr[op], self.line.read_ptr[op + 1]):
                if self.source(self.line.reads[edge], front) < 0:
                    self.frontier.push_back(self.line.maker[self.line.reads[edge]])
            op = self.pop_latest()
            if op < 0:
                return 0
            front = self.relocate(self.line.runs_of[op][0], front)
        if front < 0:
            return 0
        for _ in range(1 << below(rng, 4)):
            if not self.consider() or not self.line.run[run].placed:
                return 0
            follower = self.first_reader(run)
            if follower < 0 or self.line.run[follower].op == self.line.tail:
                return 0
            if self.ready_after(follower) != run or self.line.run[run].after == follower:
                return 0
            run = self.relocate(follower, self.line.run[run].after)
            if run < 0:
                return 0
        self.consider()
