"""What the name of an attribute or column says about the unit of its numbers.

The name is split into words. Each word after the quantity, or in brackets, must be a unit of bytes
or a known qualifier, so a unit that we do not know is refused and never taken for bytes.
"""

import re
from functools import lru_cache

from linearize._support.units import unit_bytes
from linearize.errors import GraphError

SIZE_NAMES = ("size", "bytes", "nbytes", "size_bytes", "size_in_bytes")

_QUANTITIES = ("size", "memory", "mem", "workspace", "weight")
_JOINED = re.compile(rf"({'|'.join(_QUANTITIES)})(?:in)?(\w+)")  # such as "sizeMB", in lower case
# These may follow a quantity without naming its unit, as in "mem_peak".
_QUALIFIERS = {
    *("in", "out", "output", "result", "tensor", "data", "file", "disk", "ram", "gpu", "cpu"),
    *("peak", "max", "min", "mean", "avg", "total", "estimate", "estimated", "est", "actual"),
    *("use", "used", "usage", "footprint", "required", "needed", "allocated", "value", "cost"),
    *_QUANTITIES,
}
_OTHER_UNITS = re.compile(
    r"(\w*bit|word|element|elem|item|entrie|row|page|block|sector|float|param|parameter|token"
    r"|pixel|thousand|million|billion)s?|numel|[kmgt]([io]|io)?"
)


@lru_cache
def unit_of(name: str) -> str:
    """Return the unit that a name gives to bare numbers, or "" for bytes.

    A name that states a unit which is no multiple of a byte, or which is unknown, is refused.

    >>> unit_of("Size (megabytes)"), unit_of("mem_kb"), unit_of("peak_memory")
    ('megabytes', 'kb', '')
    """
    words = _words(name)
    units = [word for word in words if unit_bytes(word) and word != "b"]
    stated = words[1 + next((at for at, w in enumerate(words) if w in _QUANTITIES), len(words)) :]
    stated += _words(" ".join(re.findall(r"[(\[](.*?)[)\]]", name)))
    for link in {"of", "on"}.intersection(stated):  # "size of each result" names no unit
        stated = stated[: stated.index(link)] if link in stated else stated
    unknown = [word for word in words if _OTHER_UNITS.fullmatch(word) and not units]
    unknown += [word for word in stated if not unit_bytes(word) and word not in _QUALIFIERS]
    if unknown or len(set(map(unit_bytes, units))) > 1:
        raise GraphError(
            f"{name!r} gives sizes in {(unknown or units)[-1]!r}, which is no known unit of "
            "bytes; give them in bytes, or in a unit such as 'size (MB)' or 'size (KiB)'"
        )
    return units[0] if units and unit_bytes(units[0]) != 1 else ""


@lru_cache
def names_bytes(name: str, quantity: str = "size") -> bool:
    """Whether a name is the quantity alone, or with a unit of bytes: 'size', 'size_in_mb'."""
    first, *rest = [word for word in _words(name) if word != "in"] or [""]
    plain = first == quantity and len(rest) < 2 and all(map(unit_bytes, rest))
    return plain or (quantity == "size" and name in SIZE_NAMES)


def is_other_unit(word: str) -> bool:
    """Whether a word names a unit that is no multiple of a byte, such as 'bits' or 'words'."""
    return bool(_OTHER_UNITS.fullmatch(word))


def _words(name: str) -> list[str]:
    words: list[str] = []
    for word in re.findall(r"[^\W_]+", name.casefold()):
        joined = _JOINED.fullmatch(word)
        is_pair = joined and (unit_bytes(joined[2]) or is_other_unit(joined[2]))
        words += joined.groups() if joined and is_pair else ["bytes" if word == "nbytes" else word]
    return words
