"""The caller's values for the dimensions that a model's inputs leave open."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from linearize.errors import GraphError, suggest

Dims = Mapping[str, int]
Shape = Sequence[int | str]  # an open dimension is its name


def with_implied(dims: Dims, implied: Dims) -> Dims:
    """Add the dimensions that sample inputs imply, or raise if the two disagree."""
    for dim, size in implied.items():
        if dims.get(dim, size) != size:
            raise GraphError(
                f"the dimension {dim!r} is given as {dims[dim]}, but is {size} in the sample inputs"
            )
    return {**implied, **dims}


def bind(
    shapes: Mapping[str, Shape], dims: Dims, others: Iterable[str] = ()
) -> dict[str, list[int]]:
    """Fill in each input's shape, or raise. `others` are further names that `dims` may hold."""
    owners = {dim: name for name in reversed(list(shapes)) for dim in shapes[name]}
    names = [*(dim for shape in shapes.values() for dim in shape if isinstance(dim, str))]
    known = list(dict.fromkeys([*names, *others]))
    for dim, value in dims.items():
        if dim not in known:
            hint = f"; it has {', '.join(map(repr, dict.fromkeys(names)))}" if names else ""
            raise GraphError(
                f"the model has no open dimension {dim!r}{suggest(dim, known) or hint}"
            )
        if not isinstance(value, Integral) or not 0 <= value < 1 << 62:
            raise GraphError(f"the dimension {dim!r} must be a whole number, not {value!r}")
    if missing := list(dict.fromkeys(dim for dim in names if dim not in dims)):
        flags = " ".join(f"--dim {dim!r}=1" if " " in dim else f"--dim {dim}=1" for dim in missing)
        raise GraphError(
            f"input {owners[missing[0]]!r} has the unknown dimension {missing[0]!r}; pass {flags} "
            f"with your own values (in Python, dims={dict.fromkeys(missing, 1)})"
        )
    return {
        name: [int(dims[dim]) if isinstance(dim, str) else dim for dim in shape]
        for name, shape in shapes.items()
    }
