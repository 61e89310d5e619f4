"""Checks on the numbers that limit a search."""

from numbers import Integral, Real
from typing import Any

from linearize.errors import LinearizeError


def amount(name: str, value: Any) -> Any:
    """Return `value` if it is None or a number from 0, infinity included."""
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Real) or value < 0 or value != value
    ):
        raise LinearizeError(f"{name} must be a number from 0, not {value!r:.80}")
    return value


def whole(name: str, value: Any, least: int | None = None) -> int:
    """Return `value` as an int, if it is a whole number from `least`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least is None or number >= least:
            return number
    floor = "" if least is None else f" from {least}"
    raise LinearizeError(f"{name} must be a whole number{floor}, not {value!r:.80}")
