"""Sizes as people read and type them."""

import re
from decimal import Decimal

from linearize.errors import LinearizeError

_PREFIXES = "kmgtpe"
_DECIMAL_WORDS = ("kilo", "mega", "giga", "tera", "peta", "exa")
_BINARY_WORDS = ("kibi", "mebi", "gibi", "tebi", "pebi", "exbi")
_SCALES = {
    "": 1,
    **{name: 1000**power for power, name in enumerate(_PREFIXES, 1)},
    **{name: 1000**power for power, name in enumerate(_DECIMAL_WORDS, 1)},
    **{f"{name}i": 1024**power for power, name in enumerate(_PREFIXES, 1)},
    **{name: 1024**power for power, name in enumerate(_BINARY_WORDS, 1)},
}
_UNITS = {f"{name}{end}": n for name, n in _SCALES.items() for end in ("b", "byte", "bytes")}
_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?|\.\d+)\s*([a-z]*)")


def unit_bytes(word: str) -> int | None:
    """Return the bytes in a unit such as 'kb', 'mib' or 'gigabytes'; None for any other word."""
    return _UNITS.get(word)


def format_size(size: int, unit: str = "bytes") -> str:
    """Round to three digits, in decimal units: 15879909380 is '15.9 GB'."""
    if unit != "bytes":
        return f"{size:,} {unit.removesuffix('s') if size == 1 else unit}"
    if size < 1000:
        return f"{size} B"
    value = float(size)
    for prefix in "kMGTPE":
        value /= 1000
        if value < 999.5 or prefix == "E":
            break
    decimals = 2 if value < 9.995 else 1 if value < 99.95 else 0
    return f"{value:.{decimals}f} {prefix}B"


def parse_size(text: str) -> int:
    """Read '1048576', '256KiB' (powers of 1024) or '1.5 GB' (powers of 1000), in any case."""
    plain = re.sub(r"(?<=\d)_(?=\d)", "", text.strip().lower())
    if re.fullmatch(r"\d{1,3}(,\d{3})+", plain):  # as we print them; '1,500GB' stays ambiguous
        plain = plain.replace(",", "")
    match = _SIZE.fullmatch(plain) if len(plain) < 40 else None
    scale = match and (_UNITS.get(match[2]) or _SCALES.get(match[2]))
    if not match or not scale:
        raise LinearizeError(f"{text!r} is not a size; write it like 1048576, 256KiB or 1.5GB")
    return int(Decimal(match[1]) * scale)
