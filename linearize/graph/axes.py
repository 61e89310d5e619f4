"""How an op may be cut into parts, in labels like einsum's.

`"mk,kn->mn"` has a term for each input and each output, and a letter for each dimension. Cutting
the op along a letter cuts every dimension that carries it. An input without the letter is read
whole by each part, and an output without it is the sum of what the parts make. `_` marks a
dimension that is never cut, and a term of `*` a tensor that has no such dimension at all.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from re import fullmatch
from typing import Any, NamedTuple

from linearize.errors import GraphError

Shape = tuple[int, ...]

_TERMS = r"(\*|[A-Za-z_]*)(,(\*|[A-Za-z_]*))*"
_MOST_DIMENSIONS = 64
_LARGEST = 1 << 62


class Window(NamedTuple):
    """Along `label`, output position `i` reads `size` inputs from `i * stride - padding` on.

    Positions outside the input are padding. A dilated kernel's `size` is the span that it covers.
    """

    label: str
    size: int
    stride: int = 1
    padding: int = 0


class Terms(NamedTuple):
    """The labels of each input and each output. A tensor that is never cut has none."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@lru_cache(maxsize=4096)
def terms_of(axes: str) -> Terms:
    """Take apart a rule that `checked_axes` has accepted."""
    sides = axes.replace("*", "").split("->")
    return Terms(*(tuple(side.split(",")) for side in sides))


def checked_shape(shape: Any, tensor: Hashable) -> Shape | None:
    """Return the shape as a tuple of ints, or raise if it is no list of lengths."""
    if shape is None:
        return None
    if isinstance(shape, Iterable) and not isinstance(shape, str | Mapping):
        lengths = tuple(shape)
        if len(lengths) <= _MOST_DIMENSIONS and all(_is_whole(n, 0) for n in lengths):
            return tuple(map(int, lengths))
    raise GraphError(f"tensor {tensor!r}: the shape {shape!r:.60} is not a list of whole lengths")


def checked_axes(axes: Any, op: Hashable) -> str:
    """Return the rule without spaces, or raise if it is not in the notation."""
    rule = axes.replace(" ", "") if isinstance(axes, str) else None
    if rule is None or (rule and not fullmatch(f"{_TERMS}->{_TERMS}", rule)):
        raise GraphError(f"op {op!r}: the axes {axes!r:.60} are not of the form 'mk,kn->mn'")
    return rule


def checked_windows(windows: Any, op: Hashable) -> tuple[Window, ...]:
    """Accept `Window`s, or a mapping from each label to its size, stride and padding."""
    try:
        if isinstance(windows, Mapping):
            windows = [
                Window(label, **spec) if isinstance(spec, Mapping) else Window(label, *spec)
                for label, spec in windows.items()
            ]
        found = [Window(*window) for window in windows]
    except TypeError:
        found = None
    if found is None or not all(
        isinstance(label, str)
        and fullmatch("[A-Za-z]", label)
        and _is_whole(size, 1)
        and _is_whole(stride, 1)
        and _is_whole(padding, -_LARGEST)
        for label, size, stride, padding in found
    ):
        raise GraphError(
            f"op {op!r}: {windows!r:.80} are no windows; give each label a size and a stride "
            "from 1, and a padding"
        )
    return tuple(Window(label, *map(int, numbers)) for label, *numbers in found)


def check_rule(
    op: Hashable,
    axes: str,
    windows: Sequence[Window],
    inputs: Sequence[Shape | None],
    outputs: Sequence[Shape | None],
) -> None:
    """Raise unless the rule has a term for each of the op's tensors, as long as its shape."""
    if fault := _fault(terms_of(axes or "->"), windows, inputs, outputs):
        raise GraphError(f"op {op!r}: the axes {axes!r} {fault}")


def _fault(
    terms: Terms,
    windows: Sequence[Window],
    inputs: Sequence[Shape | None],
    outputs: Sequence[Shape | None],
) -> str:
    for label in (window.label for window in windows):
        if not all(label in term for term in terms.outputs) or label not in "".join(terms.inputs):
            return f"need the window's label {label!r} on an input and on every output"
    if len({window.label for window in windows}) < len(windows):
        return "have two windows for one label"
    for kind, side, shapes in ("input", terms.inputs, inputs), ("output", terms.outputs, outputs):
        if len(side) != len(shapes) and (shapes or side != ("",)):
            return f"have {len(side)} {kind} term(s), and the op has {len(shapes)} {kind}(s)"
        for at, (term, shape) in enumerate(zip(side, shapes, strict=False)):
            letters = term.replace("_", "")
            if len(set(letters)) < len(letters):
                return f"repeat a label in {term!r}"
            if term and shape is None:
                return f"label {kind} {at}, which has no shape; give it one, or write * for it"
            if term and shape is not None and len(term) != len(shape):
                return f"have {term!r} for {kind} {at}, whose shape is {list(shape)}"
    return ""


def _is_whole(value: Any, least: int) -> bool:
    """As with sizes, 3.0 counts: some JSON writers and NumPy's divisions give no other kind."""
    is_number = hasattr(value, "__index__") or isinstance(value, Real)
    return (
        is_number and not isinstance(value, bool) and least <= value <= _LARGEST and not value % 1
    )
