"""Laying out a drawing."""

from typing import TYPE_CHECKING

from linearize.errors import LinearizeError

if TYPE_CHECKING:
    import graphviz

PICTURE_SUFFIXES = (".svg", ".png", ".pdf")


def run_dot(drawing: "graphviz.Digraph", suffix: str) -> bytes:
    """Return the picture that the `dot` program makes, which Ctrl-C can stop at any size."""
    import graphviz

    try:
        return drawing.pipe(format=suffix.removeprefix("."), quiet=True)
    except graphviz.ExecutableNotFound:
        raise LinearizeError(
            f"a {suffix} picture needs Graphviz's 'dot' program on the PATH; install it with "
            "'apt install graphviz', 'brew install graphviz' or 'winget install graphviz', "
            "or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip()[:300]
        raise LinearizeError(f"Graphviz could not draw this graph: {reason}") from None
