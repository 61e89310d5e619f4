"""Simulated annealing over adding, removing and moving the runs of ops, to meet a budget.

The energy is the cost of the copies plus a price for each byte over the budget: a penalty method.
The price rises while the sequence does not fit and falls while it does, which holds the walk near
the budget. Most moves leave the peak as it is, so a soft maximum of the steps stands in for part of
it. A move is kept only if `RunSequence.valid` accepts it.
"""

from typing import Any

import cython
from cython.cimports.libc.math import sqrt
from cython.cimports.linearize._kernels.base import Rows, degree, i32, i64, int32s, p32, u64
from cython.cimports.linearize._kernels.containers import int32_array, vector
from cython.cimports.linearize._kernels.rng import below, draw, exponential, uniform
from cython.cimports.linearize._kernels.run_sequence import Mark, RunSequence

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
class CopyAnnealer:
    """Keeps the best sequence that it has seen: by bytes over the budget, then by cost."""

    seq: RunSequence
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
        self.seq = RunSequence(problem)
        self.budget, self.rng = budget, seed
        self.forget()

    def forget(self) -> None:
        """Start a new record of the best sequence."""
        self.best_peak, self.best_cost = 0x7FFFFFFFFFFFFFFF, 0

    @property
    def work(self) -> int:
        return self.seq.work

    def best(self) -> Any:
        return int32_array(self.best_ops)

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
        seq = self.seq
        count: i32 = len(sequence)
        ops: p32 = int32s(sequence, count)
        now = vector[i32]()
        self.softness = softness
        with cython.nogil:
            seq.load(ops, count, min(count // 4 + 64, max(0, most_runs - count)), softness)
            self.record()
            end: i64 = seq.work + work
            while seq.work < end:
                for _ in range(16):
                    self.move(temperature)
                    if seq.tree[1].top <= self.budget:
                        self.record()
                if seq.tree[1].top > self.budget:
                    self.price = min(self.price * drift, highest_price)
                    if count < 512:  # copying a long sequence this often would dominate the time
                        self.record()
                elif self.price * self.budget > 1e-3:
                    self.price /= drift
            self.record()
            self.write(cython.address(now))
        self.peak = seq.tree[1].top
        return int32_array(now)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def record(self) -> cython.int:
        peak, best = max(self.seq.tree[1].top, self.budget), max(self.best_peak, self.budget)
        if peak < best or (peak == best and self.seq.cost < self.best_cost - 1e-7):
            self.best_peak, self.best_cost = self.seq.tree[1].top, self.seq.cost
            self.write(cython.address(self.best_ops))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write(self, ops: cython.pointer(vector[i32])) -> cython.int:
        ops.clear()
        run: i32 = 0
        while run >= 0:
            ops.push_back(self.seq.run[run].op)
            run = self.seq.run[run].after
        self.seq.work += self.seq.length // 4

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def energy(self) -> cython.double:
        """Return the cost of the copies plus the penalty for the bytes over the budget.

        The soft maximum is a log-sum-exp. Its logarithm is taken as `16 * (x ** (1 / 16) - 1)`,
        since square roots round alike on every machine.
        """
        top = self.seq.tree[1].top
        log_count = 16 * (sqrt(sqrt(sqrt(sqrt(self.seq.tree[1].soft_count)))) - 1)
        over: cython.double = top - self.budget
        soft = max(0.0, over + self.softness * log_count)
        hard = max(0.0, over)
        return self.seq.cost + self.price * (SOFT_SHARE * soft + (1 - SOFT_SHARE) * hard)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def move(self, temperature: cython.double) -> cython.int:
        """Try one move, which may pass through several stages, and keep the best accepted one."""
        rng = cython.address(self.rng)
        self.ceiling = self.energy() + temperature * exponential(rng)
        self.stage = self.seq.mark()
        self.seq.work += 10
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
        self.seq.rewind(self.stage)
        self.seq.commit()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def consider(self) -> cython.bint:
        """Offer the present stage of the move. Return whether it is a valid sequence."""
        if not self.seq.valid():
            return False
        if self.seq.cost < self.ceiling:
            self.seq.measure()
            energy = self.energy()
            if energy < self.ceiling:
                self.ceiling, self.stage = energy, self.seq.mark()
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def any_run(self) -> i32:
        """A random run other than the head."""
        while True:
            run: i32 = 1 + below(cython.address(self.rng), self.seq.run.size() - 1)
            if self.seq.run[run].placed:
                return run

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def between(self, low: i32, high: i32) -> i32:
        """A random run after `low`, up to and including `high`."""
        start = self.seq.run[low].label
        span = self.seq.run[high].label - start
        return self.seq.run_from(
            start + 1 + cython.cast(i64, draw(cython.address(self.rng)) % span)
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def pick(self, rows: Rows, row: i32) -> i32:
        """A random item of a row, or -1 if it is empty."""
        count = degree(rows, row)
        return rows.items[rows.ptr[row] + below(cython.address(self.rng), count)] if count else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def source(self, value: i32, run: i32) -> i32:
        """The run from which `run` takes `value`, or -1 if the value is made only later."""
        makers = cython.address(self.seq.runs_of[self.seq.maker[value]])
        at: i32 = makers.size()
        while at and self.seq.run[makers.data()[at - 1]].label >= self.seq.run[run].label:
            at -= 1
        return makers.data()[at - 1] if at else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def next_read(self, value: i32, run: i32) -> i32:
        """The run that next reads `value` after `run`, with no write between, or -1."""
        at = self.seq.find(value, self.seq.run[run].label + 1)
        if at == cython.cast(i32, self.seq.events[value].size()):
            return -1
        event = self.seq.events[value][at]
        return -1 if event & 1 else event >> 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_reader(self, run: i32) -> i32:
        """The first run that could not do without this one, or -1."""
        op = self.seq.run[run].op
        first: i32 = -1
        for value in self.seq.makes.items[self.seq.makes.ptr[op] : self.seq.makes.ptr[op + 1]]:
            if self.seq.size[value] or self.seq.runs_of[op][0] == run:
                reader = self.next_read(value, run)
                if reader >= 0 and (
                    first < 0 or self.seq.run[reader].label < self.seq.run[first].label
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
            op = self.seq.run[run].op
            self.seq.erase(run)
            for value in self.seq.reads.items[self.seq.reads.ptr[op] : self.seq.reads.ptr[op + 1]]:
                if self.seq.runs_of[self.seq.maker[value]].size() > 1:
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
            self.seq.run[run].placed
            and self.seq.runs_of[self.seq.run[run].op].size() > 1
            and self.first_reader(run) < 0
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def recompute_input(self, reader: i32) -> cython.int:
        value = self.pick(self.seq.reads, self.seq.run[reader].op)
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
            at = self.seq.find(value, self.seq.run[reader].label)
            front = self.between(self.seq.events[value][at - 1] >> 1, reader)
        merges: cython.bint = uniform(rng) < MERGE
        eager: cython.bint = uniform(rng) < EAGER
        # No later stage can pay for more than the bytes that the move lets go of.
        allowance = self.ceiling - self.energy() + self.seq.cost
        allowance += self.price * self.seq.size[value]
        self.frontier.assign(1, self.seq.maker[value])
        for _ in range(2 << below(rng, 6)):
            op = self.pop_latest()
            if op < 0:
                return 0
            if op == self.seq.head:
                continue
            run = self.seq.insert(op, front)
            if run < 0:
                return 0
            edits = self.seq.edits.size()
            rank = self.seq.rank(run)
            if merges and rank + 1 < cython.cast(i32, self.seq.runs_of[op].size()):
                self.discard(self.seq.runs_of[op][rank + 1])
            if rank and self.is_spare(self.seq.runs_of[op][rank - 1]):
                self.discard(self.seq.runs_of[op][rank - 1])
            if self.seq.cost > allowance or not self.consider():
                if edits != self.seq.edits.size() or self.frontier.empty():
                    return 0
                self.seq.erase(run)
                continue
            front = run
            for value in self.seq.reads.items[self.seq.reads.ptr[op] : self.seq.reads.ptr[op + 1]]:
                if not self.seq.size[value] or uniform(rng) < HOLD:
                    continue
                if self.next_read(value, run) < 0:
                    self.frontier.push_back(self.seq.maker[value])
                elif eager and draw(rng) & 1:
                    allowance += self.price * self.seq.size[value]
                    self.frontier.push_back(self.seq.maker[value])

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
            if self.seq.run[self.seq.runs_of[op][0]].label > label:
                latest, label = op, self.seq.run[self.seq.runs_of[op][0]].label
        self.seq.work += self.frontier.size()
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
            if self.seq.runs_of[self.seq.run[run].op][0] != run:
                break
            run = self.any_run()
        op = self.seq.run[run].op
        if self.seq.runs_of[op][0] == run:
            return 0
        self.discard(run)
        self.consider()
        if self.stage.edits or uniform(rng) > SWAP:
            return 0
        value: i32 = -1
        for _ in range(1 + below(rng, 4)):
            if draw(rng) & 1:
                value = self.pick(self.seq.reads, op)
            else:
                value = self.pick(self.seq.makes, op)
                if value >= 0:
                    event = self.seq.events[value][below(rng, self.seq.events[value].size())]
                    op = self.seq.run[event >> 1].op
                    value = self.pick(self.seq.makes, op)
            if value < 0:
                return 0
            op = self.seq.maker[value]
        reader = self.longest_wait(value)
        if reader >= 0:
            self.seq.measure()
            self.recompute(value, reader)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def longest_wait(self, value: i32) -> i32:
        """The reader of `value` that comes longest after its previous event, or -1."""
        events = self.seq.events[value].data()
        reader: i32 = -1
        longest: i64 = 0
        at: i32
        for at in range(1, cython.cast(i32, self.seq.events[value].size())):
            wait = self.seq.run[events[at] >> 1].label - self.seq.run[events[at - 1] >> 1].label
            if not events[at] & 1 and wait > longest:
                reader, longest = events[at] >> 1, wait
        self.seq.work += self.seq.events[value].size()
        return reader

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def relocate(self, run: i32, anchor: i32) -> i32:
        """Move a run to just before `anchor`. Return it, or -1 if there is no room."""
        new = self.seq.insert(self.seq.run[run].op, anchor)
        if new >= 0:
            self.discard(run)
        return new

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def shift(self, run: i32) -> cython.int:
        """Move one run within the window that its inputs and its readers leave."""
        rng = cython.address(self.rng)
        if self.seq.run[run].op == self.seq.tail:
            return 0
        if draw(rng) & 1:
            anchor = self.first_reader(run)
            if anchor < 0:
                anchor = self.seq.runs_of[self.seq.tail][0]
            if draw(rng) & 1:
                anchor = self.between(run, anchor)
        else:
            ready = self.ready_after(run)
            anchor = self.between(ready, run) if draw(rng) & 1 else self.seq.run[ready].after
        if anchor != run and anchor != self.seq.run[run].after and self.relocate(run, anchor) >= 0:
            self.consider()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def ready_after(self, run: i32) -> i32:
        """The latest run from which `run` takes a value; the head if there is none."""
        op = self.seq.run[run].op
        latest: i32 = 0
        for read in self.seq.reads.items[self.seq.reads.ptr[op] : self.seq.reads.ptr[op + 1]]:
            source = self.source(read, run)
            if source >= 0 and self.seq.run[source].label > self.seq.run[latest].label:
                latest = source
        self.seq.work += degree(self.seq.reads, op)
        return latest

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def hoist(self, run: i32) -> cython.int:
        """Move a reader, with what it needs, up to the value's previous use; its readers follow."""
        rng = cython.address(self.rng)
        op = self.seq.run[run].op
        value = self.pick(self.seq.reads, op)
        if value < 0 or op == self.seq.tail:
            return 0
        previous = self.seq.events[value][self.seq.find(value, self.seq.run[run].label) - 1] >> 1
        anchor = self.seq.run[previous].after if draw(rng) & 1 else self.between(previous, run)
        if anchor == run:
            return 0
        run = self.relocate(run, anchor)
        front = run
        self.frontier.clear()
        for _ in range(1 << below(rng, 5)):
            if front < 0 or not self.seq.unmet:
                break
            op = self.seq.run[front].op
            for read in self.seq.reads.items[self.seq.reads.ptr[op] : self.seq.reads.ptr[op + 1]]:
                if self.source(read, front) < 0:
                    self.frontier.push_back(self.seq.maker[read])
            op = self.pop_latest()
            if op < 0:
                return 0
            front = self.relocate(self.seq.runs_of[op][0], front)
        if front < 0:
            return 0
        for _ in range(1 << below(rng, 4)):
            if not self.consider() or not self.seq.run[run].placed:
                return 0
            follower = self.first_reader(run)
            if follower < 0 or self.seq.run[follower].op == self.seq.tail:
                return 0
            if self.ready_after(follower) != run or self.seq.run[run].after == follower:
                return 0
            run = self.relocate(follower, self.seq.run[run].after)
            if run < 0:
                return 0
        self.consider()
