"""Handlers that write a search's gains to a log."""

from typing import TYPE_CHECKING

from linearize.engine.events import Events
from linearize.engine.loop import Engine

if TYPE_CHECKING:
    from logging import Logger


def attach_logger(search: Engine, logger: "Logger | None" = None) -> None:
    """Log each event but the rounds, at level INFO, to `logger` (default: "linearize.search")."""
    import logging

    for event in Events:
        if event is not Events.ROUND_COMPLETED:
            search.add_handler(event, _log, event, logger or logging.getLogger("linearize.search"))


def _log(search: Engine, event: Events, logger: "Logger") -> None:
    what = event.value.replace("_", " ")
    if event is Events.COMPLETED:
        what += f" ({search.reason})"
    standing = f"{search.label} {search.task.value:,}, bound {search.task.bound:,}"
    logger.info("%.2f s, round %d: %s; %s", search.elapsed, search.round, what, standing)
