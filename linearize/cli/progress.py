"""What a command wraps around long work: a progress bar, and a clean stop on a signal."""

import signal
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from linearize._support.units import format_size
from linearize.engine.events import Events
from linearize.engine.loop import Engine, observing

_ENDS = (Events.COMPLETED, Events.INTERRUPTED, Events.EXCEPTION_RAISED)
_QUIET_SECONDS = 0.3  # a quick run shows no bar, and never imports rich
_REDRAW_SECONDS = 0.1
# `timeout` and process supervisors may deliver one request twice, to the process and its group.
_ECHO_SECONDS = 0.25


class Stop:
    """Turns Ctrl-C and SIGTERM into an interrupt of every search that runs from then on."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._received = 0.0

    @property
    def status(self) -> int:
        """The exit status that shells expect after the signal; 0 if none came."""
        return 0 if self.signal is None else 128 + self.signal

    def __call__(self, engine: Engine, event: Hashable) -> None:
        if self.signal is not None:
            engine.interrupt()

    def receive(self, number: int, _frame: Any) -> None:
        if self.signal is None:
            self.signal, self._received = number, monotonic()
        elif monotonic() - self._received > _ECHO_SECONDS:  # the user will not wait
            raise KeyboardInterrupt


class ProgressBar:
    """Shows the outermost running search on stderr, and leaves nothing behind."""

    def __init__(self) -> None:
        self._engine: Engine | None = None
        self._bar: Any = None
        self._due = monotonic() + _QUIET_SECONDS

    def __call__(self, engine: Engine, event: Hashable) -> None:
        self._engine = self._engine or engine
        if engine is self._engine and event in _ENDS:
            self.close()
        elif monotonic() >= self._due:
            self._draw(self._engine)
            self._due = monotonic() + _REDRAW_SECONDS

    def attach(self, engine: Engine) -> None:
        """Show this one search, as a handler of its events."""
        for event in Events:
            engine.add_handler(event, self, event)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._engine = self._bar = None

    def _draw(self, engine: Engine) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            self._bar = Progress(
                BarColumn(bar_width=20),
                TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("", total=None)
            self._bar.start()
        share = engine.progress
        self._bar.update(
            self._task,
            description=_describe(engine),
            total=None if share is None else 1,
            completed=share or 0,
            refresh=True,
        )


@contextmanager
def watch(bar: bool = True) -> Iterator[Stop]:
    """Show the searches that run in the block, on a terminal only, and stop them on a signal.

    A stopped search returns its best result, so the block goes on to print and save it. A second
    signal raises `KeyboardInterrupt`.
    """
    stop = Stop()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, stop.receive))
        stack.enter_context(observing(stop))
        if bar and sys.stderr.isatty():
            display = ProgressBar()
            stack.callback(display.close)
            stack.enter_context(observing(display))
        yield stop


def _describe(engine: Engine) -> str:
    def show(value: float) -> str:
        if value == float("inf"):
            return "none yet"
        return format_size(int(value), engine.unit) if engine.unit else f"{value:.4g}"

    text = f"{engine.elapsed:.1f} s  {engine.label} {show(engine.value)}"
    if 0 < engine.bound <= engine.value < float("inf"):
        text += f"  bound {show(engine.bound)}  gap {engine.value / engine.bound - 1:.1%}"
    return text
