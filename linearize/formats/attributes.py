"""The attributes of a file's nodes and edges, whose values may have been typed as text."""

import re
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from linearize._support.units import parse_size, unit_bytes
from linearize.errors import GraphError, LinearizeError
from linearize.formats.size_names import is_other_unit
from linearize.formats.table import column_key
from linearize.graph.records import checked_bytes

Attributes = dict[str, Any]

UNIT_NAMES = ("unit", "units", "size_unit")  # of an attribute that gives the unit of a size

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_DECIMAL = re.compile(r"-?(\d{1,30}\.?\d*|\.\d+)(e\+?\d{1,2})?", re.IGNORECASE)
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_COMMA_OR_THOUSANDS = re.compile(r"\d+,\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}((\.\d{3}){2,}|(,\d{3}){2,}|([\s']\d{3})+)")

_key = lru_cache(maxsize=1024)(column_key)


class Edge(NamedTuple):
    """With no `head`, the tail's tensor leaves the graph. `line` is 0 where it is not known."""

    tail: Hashable
    head: Hashable | None
    attributes: Attributes
    line: int = 0


class AttributedGraph(NamedTuple):
    """`nodes` is in the given order, and holds the ends of every edge."""

    name: str
    nodes: dict[Hashable, Attributes]
    edges: list[Edge]


class TwoValues(NamedTuple):
    """Stands for an attribute that is given twice. It is an error only where it matters."""

    first: Any
    second: Any

    def __str__(self) -> str:
        return str(self.first)

    def __repr__(self) -> str:
        return f"both {self.first!r} and {self.second!r}"


class SizeReader:
    """Reads sizes from the attributes in `units`, which maps each to the unit that its name gives.

    `notes` holds the first remark of each kind.
    """

    def __init__(self, units: dict[str, str]) -> None:
        self.units = units
        self.notes: dict[str, str] = {}

    def note(self, kind: str, text: str) -> None:
        self.notes.setdefault(kind, text)

    def size(self, attributes: Attributes, kind: str, owner: object) -> int | None:
        """Return the bytes in the first of our attributes that `owner` has, if it has any."""
        sizes = {
            name: as_bytes(attributes[name], kind, owner, unit or self._unit(attributes, owner))
            for name, unit in self.units.items()
            if name in attributes
        }
        first = next(iter(sizes), "")
        for name in (name for name in sizes if sizes[name] != sizes[first]):
            self.note(
                "two names",
                f"{first!r} and {name!r} give {owner!r} different sizes; {first!r} counts, unless "
                f"you pass --size-attr {name}",
            )
        return sizes.get(first)

    def _unit(self, attributes: Attributes, owner: object) -> str:
        name = next((name for name in UNIT_NAMES if name in attributes), None)
        word = "b" if name is None else str(attributes[name]).strip().casefold()
        if unit_bytes(word):
            return "" if unit_bytes(word) == 1 else word
        if name == "size_unit" or is_other_unit(word):
            raise GraphError(f"{owner!r} has its size in {word!r}; use a unit of bytes, such as MB")
        self.note("unit", f"ignored {name!r} where it has a value such as {word!r:.40}")
        return ""


def normalized(pairs: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> Attributes:
    """Spell the names in one way, and leave out the values that are blank."""
    attributes: Attributes = {}
    for name, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
        if value not in (None, ""):
            first = attributes.setdefault(key := _key(str(name)), value)
            if first is not value and first != value:
                attributes[key] = TwoValues(first, value)
    return attributes


def as_bytes(value: Any, kind: str, name: object, unit: str = "") -> int:
    """Read the size of `name`: a number of `unit` (bytes), or text such as '4096' or '1.5 GB'."""
    if isinstance(value, TwoValues):
        raise GraphError(f"{kind} {name!r}: the size is {value!r}; give one")
    if isinstance(value, str) or (unit and type(value) in (int, float)):
        text = str(value).strip()
        if _GROUPED.fullmatch(text):
            text = re.sub(r"\D", "", text)
        if (_COMMA_OR_THOUSANDS if unit else _POINT_OR_THOUSANDS).fullmatch(text):
            mark, remedy = ("comma", "it with no comma") if unit else ("point", "whole bytes")
            raise GraphError(
                f"{kind} {name!r}: the {mark} in the size {text!r} may mark thousands or a "
                f"fraction; write {remedy}"
            )
        if unit and text[-1:] in "0123456789.":
            text = f"{Decimal(text):f} {unit}" if type(value) is float else f"{text} {unit}"
        if _DECIMAL.fullmatch(text):
            value = int(text) if text.lstrip("-").isdecimal() else float(text)
        else:
            try:
                value = parse_size(text)
            except LinearizeError as error:
                raise GraphError(f"{kind} {name!r}: {error}") from None
    return checked_bytes(value, kind, name, "size")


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
