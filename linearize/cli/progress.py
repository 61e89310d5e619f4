"""What a command wraps around long work: a progress bar, and a clean stop on a signal."""

import signal
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from linearize.engine.loop import Engine, observing
from linearize.engine.progress_bar import ProgressBar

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
