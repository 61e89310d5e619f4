"""A handler that shows a search's value, bound and progress on a terminal."""

from collections.abc import Hashable
from time import monotonic
from typing import Any

from linearize._support.units import format_size
from linearize.engine.events import Events
from linearize.engine.loop import Engine

_ENDS = (Events.COMPLETED, Events.INTERRUPTED, Events.EXCEPTION_RAISED)
_QUIET_SECONDS = 0.3  # a quick run shows no bar, and never imports rich
_REDRAW_SECONDS = 0.1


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


def _describe(engine: Engine) -> str:
    def show(value: float) -> str:
        if value == float("inf"):
            return "none yet"
        return format_size(int(value), engine.unit) if engine.unit else f"{value:.4g}"

    text = f"{engine.elapsed:.1f} s  {engine.label} {show(engine.value)}"
    if 0 < engine.bound <= engine.value < float("inf"):
        text += f"  bound {show(engine.bound)}  gap {engine.value / engine.bound - 1:.1%}"
    return text
