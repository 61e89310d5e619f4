"""Any text as a quoted DOT string, and back."""

_LONGEST_PIECE = 2000  # characters; Graphviz scans at most 16 KiB of a string at once


def quote(text: str) -> str:
    r"""Return a DOT string that holds `text`, and in which nothing is markup.

    >>> print(quote('say "a:b"\\'))
    "say \"a:b\"\\"
    """
    text = text.encode(errors="replace").decode().replace("\0", "?")  # what no file can hold
    starts = range(0, len(text) or 1, _LONGEST_PIECE)
    pieces = (text[at : at + _LONGEST_PIECE] for at in starts)
    escaped = (p.replace("\\", "\\\\").replace('"', '\\"') for p in pieces)
    return '"' + '" + "'.join(escaped) + '"'


def unquote(parsed: str) -> str:
    """Finish what Graphviz's parser began: it takes off the quotes but leaves backslashes."""
    return parsed.replace("\\\\", "\\")
