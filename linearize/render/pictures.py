"""From a drawing or a figure to the bytes of a picture."""

import io
from typing import TYPE_CHECKING

from linearize.errors import LinearizeError

if TYPE_CHECKING:
    import graphviz
    from matplotlib.figure import Figure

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


def inline_svg(drawing: "graphviz.Digraph") -> str:
    """Lay out a small drawing for a page, with the Graphviz library that pygraphviz brings."""
    import pygraphviz

    from linearize.formats.dot_graph import captured_graphviz

    with captured_graphviz():  # its font library complains of the system's settings
        parsed = pygraphviz.AGraph().from_string(drawing.source)
        svg = parsed.draw(format="svg", prog="dot").decode()
    return svg[svg.index("<svg") :]


def figure_bytes(figure: "Figure", suffix: str) -> bytes:
    """Return a Matplotlib figure as a file's content."""
    file = io.BytesIO()
    figure.savefig(file, format=suffix.removeprefix("."), dpi=130)
    return file.getvalue()
