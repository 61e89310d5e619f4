"""An arena as a picture: addresses upward, time to the right, a rectangle for each buffer."""

from collections.abc import Iterator

import numpy as np

from linearize._support.units import format_size
from linearize.arena.packing_problem import Floats
from linearize.arena.results import ArenaPlan, Buffer, Layout
from linearize.graph.whole_arena import ModelArenas
from linearize.render.names import Names
from linearize.render.text import counted, escaped

_WIDTH, _HEIGHT = 800, 340  # of the plot, in pixels
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 24, 44, 42
_MOST_NAMED = 2000  # buffers; the smaller ones merge into one shape, which bounds the file's size
_CELL = 2  # pixels, in that shape
_LETTER, _LINE = 6.1, 10  # the pixels that a letter takes along and across, in monospace
_FEWEST_LETTERS = 5  # of a shortened label
_COLOURS = ("#8db7e0", "#9fd3c7", "#b7b0e3", "#b9d99b", "#85c8dc", "#e3b7d4", "#c3cfe0")
_WORKSPACE, _MERGED, _PEAK, _CAPACITY = "#f2bd74", "#9aa8b8", "#d9822b", "#d64545"


def arena_svg(
    layout: Layout,
    *,
    title: str = "",
    unit: str = "bytes",
    arenas: ModelArenas | None = None,
    names: Names | None = None,
) -> str:
    """Return a self-contained SVG, of under 1 MB for any number of buffers.

    Its text takes the colour of the page around it, and a buffer names itself under the pointer.
    `names` are those of the graph that was planned.
    """
    drawn = [at for at, b in enumerate(layout.buffers) if b.size and b.start < b.end]
    buffers = [layout.buffers[at] for at in drawn]
    first = min((buffer.start for buffer in buffers), default=0)
    last = max((buffer.end for buffer in buffers), default=1)
    # A capacity far above the arena would leave no room for the buffers.
    capacity = layout.capacity if (layout.capacity or 0) <= 2 * layout.size else None
    top = max(layout.size, capacity or 0, 1)
    boxes = np.array(
        [(b.start - first, top - b.offset - b.size, b.end - b.start, b.size) for b in buffers],
        float,
    ).reshape(-1, 4) * np.tile([_WIDTH / (last - first), _HEIGHT / top], 2)
    by_area = np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable")
    named = np.sort(by_area[:_MOST_NAMED]).tolist()

    heading = (
        f"{escaped(title, 60) + ': ' if title else ''}{counted(len(layout.buffers), 'buffer')} "
        f"in {'a head' if arenas else 'an arena'} of {format_size(layout.size, unit)}"
    )
    if arenas:
        heading += f"; the whole arena is {arenas.given.total:,} B"
    width, height = _LEFT + _WIDTH + _RIGHT, _TOP + _HEIGHT + _BOTTOM + 16 * bool(arenas)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="{-_LEFT} {-_TOP} {width} {height}" role="img" aria-label="{heading}" '
        'font-family="sans-serif" font-size="11" fill="currentColor">',
        f'<text y="-26" font-size="13" font-weight="bold">{heading}</text>',
        f'<text y="{_HEIGHT + 52}">{arenas.given.parts}; {arenas.given.basis}</text>'
        if arenas
        else "",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill-opacity=".05"/>',
        _merged(boxes[by_area[_MOST_NAMED:]]),
        *(_box(buffers[at], names, boxes[at], drawn[at], unit) for at in named),
        *_axes(first, last, top, unit, "step" if isinstance(layout, ArenaPlan) else "time"),
        _level("most live at once", layout.peak, top, unit, _PEAK, "start"),
        "" if capacity is None else _level("capacity", capacity, top, unit, _CAPACITY, "end"),
        "</svg>\n",
    ]
    return "\n".join(filter(None, parts))


def buffer_name(buffer: Buffer, names: Names | None) -> str:
    """Return what to call a buffer before a user."""
    title = str if names is None else names.op if buffer.workspace else names.tensor
    return "workspace of " * buffer.workspace + title(buffer.name)


def _box(buffer: Buffer, names: Names | None, box: Floats, number: int, unit: str) -> str:
    name = buffer_name(buffer, names)
    x, y, width, height = box.tolist()
    colour = _WORKSPACE if buffer.workspace else _COLOURS[number % len(_COLOURS)]
    edge = ' stroke="#456" stroke-width=".4"' if min(width, height) > 3 else ""
    text = (
        f'<rect x="{x:.2f}" y="{y:.2f}" width="{width:.3g}" height="{height:.3g}" '
        f'fill="{colour}"{edge} data-buffer="{number}"><title>{escaped(name)}: '
        f"{format_size(buffer.size, unit)} at {buffer.offset:,}, "
        f"live over [{buffer.start}, {buffer.end})</title></rect>"
    )
    letters = int((max(width, height) - 4) / _LETTER)
    if len(name) > letters and names and not buffer.workspace and (op := names.maker(buffer.name)):
        name = min(name, names.op(op.name), key=len)  # the op says more than a scrap of a path
    if min(width, height) >= _LINE and letters >= min(len(name), _FEWEST_LETTERS):
        upright = width >= min(height, len(name) * _LETTER + 4)
        place = f"translate({x + width / 2:.1f} {y + height / 2:.1f})" + " rotate(-90)" * (
            not upright
        )
        text += (
            f'<text transform="{place}" y="3.5" text-anchor="middle" fill="#123" '
            f'font-family="monospace" font-size="{_LINE}" pointer-events="none">'
            f"{escaped(name, max(letters, 2))}</text>"
        )
    return text


def _merged(boxes: Floats) -> str:
    """One path through the cells that these boxes touch, row by row."""
    if not len(boxes):
        return ""
    columns, rows = _WIDTH // _CELL, _HEIGHT // _CELL
    near = np.minimum(boxes[:, :2] // _CELL, [columns - 1, rows - 1]).astype(int)
    far = np.clip(np.ceil((boxes[:, :2] + boxes[:, 2:]) / _CELL), near + 1, [columns, rows])
    (left, upper), (right, lower) = near.T, far.astype(int).T
    corners = np.zeros((rows + 1, columns + 1), int)
    for y, x, sign in ((upper, left, 1), (upper, right, -1), (lower, left, -1), (lower, right, 1)):
        np.add.at(corners, (y, x), sign)
    taken = corners.cumsum(0).cumsum(1) > 0
    runs = np.argwhere(np.diff(taken, prepend=False)).reshape(-1, 4).tolist()
    path = "".join(f"M{start} {row}H{end}" for row, start, _, end in runs)
    return (
        f'<path transform="scale({_CELL}) translate(0 .5)" stroke="{_MERGED}" d="{path}">'
        f"<title>{counted(len(boxes), 'smaller buffer')}</title></path>"
    )


def _axes(first: int, last: int, top: int, unit: str, time: str) -> Iterator[str]:
    marks = f"M0 0V{_HEIGHT}H{_WIDTH}"
    for tick in _ticks(0, top):
        y = _HEIGHT * (1 - tick / top)
        marks += f"M0 {y:.1f}h-4"
        text = format_size(tick) if unit == "bytes" else f"{tick:,}"
        yield f'<text x="-8" y="{y + 4:.1f}" text-anchor="end">{text}</text>'
    for tick in _ticks(first, last):
        x = _WIDTH * (tick - first) / (last - first)
        marks += f"M{x:.1f} {_HEIGHT}v4"
        yield f'<text x="{x:.1f}" y="{_HEIGHT + 17}" text-anchor="middle">{tick:,}</text>'
    yield f'<text x="{_WIDTH // 2}" y="{_HEIGHT + 35}" text-anchor="middle">{time}</text>'
    yield f'<path d="{marks}" fill="none" stroke="currentColor" stroke-opacity=".6"/>'


def _ticks(low: int, high: int) -> range:
    """At most seven round numbers."""
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if 6 * step >= high - low)
    return range(low + -low % step, high + 1, step)


def _level(name: str, size: int, top: int, unit: str, colour: str, side: str) -> str:
    """A dashed line across the plot, with its key above the plot on this `side`."""
    return (
        f'<path d="M0 {_HEIGHT * (1 - size / top):.1f}h{_WIDTH}" stroke="{colour}" '
        f'stroke-dasharray="6 3"/><text x="{_WIDTH * (side == "end")}" y="-8" fill="{colour}" '
        f'text-anchor="{side}">- - {name}: {format_size(size, unit)}</text>'
    )
