"""Users' names as they appear in a picture or a page."""

import html


def shown(name: object, width: int = 48) -> str:
    """Return one printable line of at most `width` characters, cut in the middle.

    >>> shown("encoder/layer_11/attention/softmax", 16)
    'encoder…/softmax'
    """
    text = str(name)
    if len(text) > width:
        tail = width // 2
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def escaped(name: object, width: int = 48) -> str:
    """Return `shown(name)` as HTML text."""
    return html.escape(shown(name, width))


def counted(count: int, noun: str) -> str:
    """Return '1 op' or '1,200 ops'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
