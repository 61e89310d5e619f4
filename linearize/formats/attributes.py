"""The attributes of a file's nodes and edges, whose values may have been typed as text."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from linearize.errors import GraphError, LinearizeError
from linearize.formats.table import column_key
from linearize.records import checked_bytes
from linearize.units import parse_size

Attributes = dict[str, Any]

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_DECIMAL = re.compile(r"-?(\d{1,30}\.?\d*|\.\d+)(e\+?\d{1,2})?", re.IGNORECASE)
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}((\.\d{3}){2,}|([\s']\d{3})+)")

_key = lru_cache(maxsize=1024)(column_key)


def normalized(pairs: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> Attributes:
    """Spell the names in one way, and leave out the values that are blank."""
    return {
        _key(str(name)): value for name, value in dict(pairs).items() if value not in (None, "")
    }


def as_bytes(value: Any, kind: str, name: object, unit: str = "") -> int:
    """Read the size of `name`: a number of `unit` (bytes), or text such as '4096' or '1.5 GB'."""
    if unit and _DECIMAL.fullmatch(str(value).strip()):
        value = f"{value} {unit}"
    if isinstance(value, str):
        text = value.strip()
        if _GROUPED.fullmatch(text):
            text = re.sub(r"\D", "", text)
        if _POINT_OR_THOUSANDS.fullmatch(text):
            raise GraphError(
                f"{kind} {name!r}: the point in the size {text!r} may mark thousands or a "
                "fraction; write whole bytes with digits alone"
            )
        if _DECIMAL.fullmatch(text):
            value = int(text) if text.lstrip("-").isdecimal() else float(text)
        else:
            try:
                value = parse_size(text)
            except LinearizeError as error:
                raise GraphError(f"{kind} {name!r}: {error}") from None
    return checked_bytes(value, kind, name, "size")


@lru_cache
def unit_of(name: str) -> str:
    """Return the unit with which an attribute's name ends: 'mb' for 'size_mb', or ''."""
    match = re.search(r"(?:^|_)([kmgt]i?b)$", name)
    return match[1] if match else ""


def as_flag(value: Any) -> bool:
    """Read true or false, yes or no, 1 or 0; raise ValueError on anything else."""
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise ValueError(value) from None


def member(entry: Any, name: str, kind: type, where: str, default: Any = None) -> Any:
    """Return a member of the JSON object at `where`. One with no default is required."""
    if not isinstance(entry, dict):
        raise GraphError(f"{where} must be an object, not {entry!r:.60}")
    value = default if entry.get(name) is None else entry[name]
    if value is None:
        raise GraphError(f"{where} has no {name!r}")
    if not isinstance(value, kind):
        wanted = _KINDS[kind]
        raise GraphError(f"{where} has {name!r} set to {value!r:.60}; it must be {wanted}")
    return value
