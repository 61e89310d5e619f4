"""Names and figures as they appear in a picture, a page or a sentence."""

import html
import re
from collections.abc import Sequence

from linearize._support.units import format_size

_HASH = re.compile(r"(?<![0-9a-f])([0-9a-f]{4})[0-9a-f]{20,}")
_MERE_ID = re.compile(r"0x[0-9a-f]+|(?:op|node|tensor|[a-z])?[-_]?\d+")


def shown(name: object, width: int = 48) -> str:
    """Return one printable line of at most `width` characters.

    A longer name loses the ends of its hashes first, and then its middle.

    >>> shown("encoder/layer_11/attention/softmax", 16)
    'encoder…/softmax'
    >>> shown("sum-9700b3e5f841518083f1e36d4becca9d", 16)
    'sum-9700…'
    """
    text = str(name)
    if len(text) > width:
        text = _HASH.sub(r"\1…", text)
    if len(text) > width:
        tail = width // 2
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def escaped(name: object, width: int = 48) -> str:
    """Return `shown(name)` as HTML text."""
    return html.escape(shown(name, width))


def as_html(text: str) -> str:
    """Return the whole of a text as HTML, with what no file can hold replaced."""
    return html.escape(text.encode(errors="replace").decode())


def is_mere_id(name: str) -> bool:
    """Whether a name, like '17', 't262' or an address, says nothing of what it names."""
    return _MERE_ID.fullmatch(name) is not None


def adds_to(name: str, kind: str) -> bool:
    """Whether an op's type says more than its name does."""
    return kind.lower() not in name.lower()


def titled(name: str, label: str) -> str:
    """Return the name, after its op's type or label if it is a mere id: 'align (3)'."""
    return f"{label} ({name})" if is_mere_id(name) and adds_to(name, label) else name


def counted(count: int, noun: str) -> str:
    """Return '1 op' or '1,200 ops'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def told_apart(first: int, second: int, unit: str) -> tuple[str, str]:
    """Round two sizes that differ, unless they would then read the same."""
    texts = format_size(first, unit), format_size(second, unit)
    return texts if texts[0] != texts[1] else (f"{first:,} B", f"{second:,} B")


def percent(share: float) -> str:
    """Write a share so that one above zero never reads as 0%, nor in powers of ten.

    >>> percent(0.25), percent(0.0004), percent(6e-10)
    ('25.0%', '0.04%', 'under 0.01%')
    """
    if 0 < share < 0.0001:
        return "under 0.01%"
    return f"{share:.2%}" if 0 < share < 0.001 else f"{share:.1%}"


def listed(parts: Sequence[str]) -> str:
    """Return 'a, b and c'."""
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
