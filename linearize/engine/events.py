"""Named events, and the handlers that listen to them: the observer pattern, with filters."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

from linearize.engine.limits import whole
from linearize.errors import LinearizeError, suggest

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Events(str, Enum):
    """What a search announces. The lower-case name, such as "started", stands for each too."""

    STARTED = "started"
    ROUND_COMPLETED = "round_completed"
    ORDER_IMPROVED = "order_improved"
    BOUND_IMPROVED = "bound_improved"
    INTERRUPTED = "interrupted"
    COMPLETED = "completed"
    EXCEPTION_RAISED = "exception_raised"


_BUILT_IN = tuple(event.value for event in Events)


@dataclass(eq=False)
class Handle:
    """An attached handler. `remove()` detaches it, as does the end of a `with` block."""

    emitter: "Emitter"
    event: Hashable
    handler: Callable[..., Any]
    notify: Callable[[int], None]  # takes the number of times that the event has fired
    attached: bool = True

    def remove(self) -> None:
        self.attached = False
        handles = self.emitter._handles
        handles[self.event] = tuple(handle for handle in handles[self.event] if handle.attached)

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Emitter:
    """Calls handlers in the order in which they were attached, on the thread that fires."""

    def __init__(self) -> None:
        # Tuples, so that a handler may attach or remove others while an event is being fired.
        self._handles: dict[Hashable, tuple[Handle, ...]] = dict.fromkeys(_BUILT_IN, ())
        self._counts: dict[Hashable, int] = dict.fromkeys(_BUILT_IN, 0)

    def register_events(self, *events: Hashable) -> None:
        """Make events of your own known: strings, enum members or any other hashable."""
        for event in events:
            self._handles.setdefault(event, ())
            self._counts.setdefault(event, 0)

    def add_handler(
        self,
        event: Hashable,
        handler: Callable[..., Any],
        /,
        *args: Any,
        every: int = 1,
        once: bool | int = False,
        when: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> Handle:
        """Call `handler(self, *args, **kwargs)` on `event`; it may leave out the first parameter.

        `every=n` keeps each n-th firing of the event, `once=n` the n-th alone, `once=True` the
        next one, and `when` those for which `when(self)` is true. All that are given must hold.
        """
        self._check(event)
        if when is not None and not callable(when):
            raise LinearizeError(f"when must be a function of the search, not {when!r}")
        arguments, every = self._arguments(handler, args, kwargs), whole("every", every, 1)
        only = None if isinstance(once, bool) else whole("once", once, 1)

        def notify(count: int) -> None:
            if count % every == 0 and only in (None, count) and (when is None or when(self)):
                if once is True:
                    handle.remove()
                handler(*arguments, **kwargs)

        handle = Handle(self, event, handler, notify)
        self._handles[event] += (handle,)
        return handle

    def on(
        self, event: Hashable, /, *args: Any, **options: Any
    ) -> Callable[[_Function], _Function]:
        """`add_handler` as a decorator."""
        self._check(event)

        def attach(handler: _Function) -> _Function:
            self.add_handler(event, handler, *args, **options)
            return handler

        return attach

    def remove_handler(self, event: Hashable, handler: Callable[..., Any]) -> None:
        """Detach `handler` from `event`, however often it was attached."""
        self._check(event)
        found = [handle for handle in self._handles[event] if handle.handler == handler]
        if not found:
            raise LinearizeError(f"{handler!r} is not attached to {event!r}")
        for handle in found:
            handle.remove()

    def fire(self, event: Hashable) -> None:
        """Call the handlers of `event`."""
        self._check(event)
        count = self._counts[event] = self._counts[event] + 1
        for handle in self._handles[event]:
            if handle.attached:
                handle.notify(count)

    def _check(self, event: Hashable) -> None:
        if event not in self._handles:
            hint = suggest(event, self._handles) or "; make it known with register_events"
            raise LinearizeError(f"unknown event {event!r:.80}{hint}")

    def _arguments(
        self, handler: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Refuse a handler that cannot be called now, and not minutes into a search."""
        if not callable(handler):
            raise LinearizeError(f"a handler must be a function, not {handler!r:.80}")
        try:
            signature = inspect.signature(handler)
        except ValueError:  # some built-in functions declare none
            return (self, *args)
        for candidate in ((self, *args), args):
            try:
                signature.bind(*candidate, **kwargs)
            except TypeError as error:
                fault = error
            else:
                return candidate
        raise LinearizeError(f"the handler {handler!r} does not take these arguments: {fault}")
