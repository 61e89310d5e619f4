"""The loop under every long search: it owns the limits, the events and the way out.

A search is an anytime algorithm that works in short slices and holds a valid result between any
two. The loop alone decides when to stop, so all searches treat a limit and Ctrl-C alike.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, Protocol

from linearize.engine.deadline import Deadline
from linearize.engine.events import Emitter, Events
from linearize.engine.limits import amount
from linearize.errors import LinearizeError

Observer = Callable[["Engine", Hashable], None]

_OBSERVERS: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


class Task(Protocol):
    """A search that works in short slices and can be left between any two."""

    @property
    def value(self) -> float:
        """The cost of the best result so far; it never rises. `math.inf` if there is none yet."""

    @property
    def bound(self) -> float:
        """A proved lower bound on that cost; it never falls."""

    @property
    def work(self) -> float:
        """The effort so far, in the unit of `engine.work`."""

    @property
    def default_work(self) -> float:
        """The effort to spend when the caller sets no limit."""

    @property
    def finished(self) -> bool:
        """Whether further slices can change nothing."""

    def step(self) -> Any:
        """Search for a few milliseconds."""


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Call `observer(engine, event)` for every engine that this thread runs inside the block.

    So a command can show and stop a search that lies several calls below it. While an engine
    waits for other threads or machines, the event is None.
    """
    token = _OBSERVERS.set((*_OBSERVERS.get(), observer))
    try:
        yield
    finally:
        _OBSERVERS.reset(token)


class Engine(Emitter):
    """Runs a `Task`, one slice a round, until a limit is met or a handler stops it.

    It stops at a value of at most `target`, at one within the fraction `gap` of the bound, or
    after `patience` seconds in which neither moved. `label` names the value in a progress bar,
    and `unit` is what it counts.
    """

    def __init__(
        self,
        task: Task,
        *,
        target: float | None = None,
        gap: float | None = None,
        patience: float | None = None,
        label: str = "peak",
        unit: str = "bytes",
    ) -> None:
        super().__init__()
        self.task = task
        self.target, self.gap, self.patience = target, gap, patience
        self.label, self.unit = label, unit
        self.value, self.bound = task.value, task.bound
        self.round = 0
        self.reason: str | None = None  # why the last run stopped
        self.exception: BaseException | None = None
        self._check_limits()
        self._running = threading.Lock()
        self._interrupted = self._terminated = False
        self._seconds_before = 0.0
        self._began: float | None = None
        self._deadline = Deadline()
        self._last_gain = 0.0
        self._given_work: float | None = None
        self._work_before: float = 0

    @property
    def elapsed(self) -> float:
        """The seconds spent in all runs so far."""
        began = self._began
        return self._seconds_before + (0 if began is None else monotonic() - began)

    @property
    def progress(self) -> float | None:
        """The share of this run's time or work that is spent, or None if it has no such limit."""
        began, before = self._began, self._work_before
        shares = []
        if began is not None and (left := self._deadline.left) is not None and left < math.inf:
            shares.append(1 - left / (monotonic() - began + left) if left else 1)
        if before < (limit := self._work_limit()) < math.inf:
            shares.append((self.task.work - before) / (limit - before))
        return min(1.0, max(0.0, *shares)) if shares else None

    def interrupt(self) -> None:
        """End the run after this round; the next run goes on from there. Safe on any thread."""
        self._interrupted = True

    def terminate(self) -> None:
        """End the search for good after this round. Safe on any thread."""
        self._terminated = True

    def run(self, time_limit: float | None = None, *, work: float | None = None) -> Any:
        """Search for `time_limit` seconds, or until the task's work reaches `work` in all.

        With neither, and no patience, run to the next multiple of the task's default work.
        Return the reason for stopping: "optimal", "finished", "target", "gap", "patience",
        "work", "time", "interrupted" or "terminated".
        """
        deadline = Deadline(time_limit)
        amount("work", work)
        self._check_limits()
        if not self._running.acquire(blocking=False):
            raise LinearizeError("this search is already running")
        try:
            self._began = self._last_gain = monotonic()
            self._deadline = deadline
            by_clock = time_limit is not None or self.patience is not None
            self._given_work = math.inf if work is None and by_clock else work
            self._work_before = max(self._work_before, self.task.work)
            self.reason = self.exception = None
            self.reason = reason = self._rounds()
            self.fire(Events.INTERRUPTED if reason == "interrupted" else Events.COMPLETED)
            return reason
        except KeyboardInterrupt as error:
            self.exception = error
            if self.reason is None:  # otherwise it cut short the handlers of the run's end
                self.reason = "interrupted"
                self.fire(Events.INTERRUPTED)
            raise
        except BaseException as error:
            self.exception, self.reason = error, "exception"
            self.fire(Events.EXCEPTION_RAISED)
            raise
        finally:
            self._seconds_before, self._began = self.elapsed, None
            self._interrupted = False
            self._running.release()

    def fire(self, event: Hashable) -> None:
        super().fire(event)
        self._tell_observers(event)

    def _rounds(self) -> str:
        self.fire(Events.STARTED)
        self._announce()
        try:
            while (reason := self._why_stop()) is None:
                advanced = self._advance()
                self.round += advanced
                self._announce()
                if advanced:
                    self.fire(Events.ROUND_COMPLETED)
                else:
                    self._tell_observers(None)
        finally:
            self._settle()
        self._announce()
        return "optimal" if self.value <= self.bound and not self._terminated else reason

    def _advance(self) -> bool:
        """Do one round, or return False after a short wait for work that runs elsewhere."""
        self.task.step()
        return True

    def _settle(self) -> None:
        """Take in the work that is still under way when a run ends."""

    def _tell_observers(self, event: Hashable) -> None:
        for observer in _OBSERVERS.get():
            observer(self, event)

    def _announce(self) -> None:
        """Fire the events for what the task has gained since the last call."""
        value, bound = self.task.value, self.task.bound
        if bound > value:
            raise RuntimeError(
                f"internal error: the bound {bound:,} exceeds the {self.label} {value:,}; "
                "please report this, with the input"
            )
        lower, higher = value < self.value, bound > self.bound
        self.value, self.bound = value, bound
        if lower or higher:
            self._last_gain = monotonic()
        if lower:
            self.fire(Events.ORDER_IMPROVED)
        if higher:
            self.fire(Events.BOUND_IMPROVED)

    def _why_stop(self) -> str | None:
        if self._terminated:
            return "terminated"
        # A run that is over is not interrupted: resuming it would begin a new allowance of work.
        return self._limit_met() or ("interrupted" if self._interrupted else None)

    def _limit_met(self) -> str | None:
        value, bound = self.value, self.bound
        if value <= bound:
            return "optimal"
        if self.task.finished:
            return "finished"
        if self.target is not None and value <= self.target:
            return "target"
        if self.gap is not None and value - bound <= self.gap * bound:
            return "gap"
        if self.task.work >= self._work_limit():
            return "work"
        if self._deadline.passed:
            return "time"
        if self.patience is not None and monotonic() - self._last_gain >= self.patience:
            return "patience"
        return None

    def _work_limit(self) -> float:
        """The work at which this run ends. A task may revise its default as it learns."""
        if self._given_work is not None:
            return self._given_work
        default = self.task.default_work
        return (self._work_before // default + 1) * default if default else 0

    def _check_limits(self) -> None:
        for name in ("target", "gap", "patience"):
            amount(name, getattr(self, name))
