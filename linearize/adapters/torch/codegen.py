"""Python code that runs a program's nodes in a given order.

Each value is deleted after its last use, so the order alone sets the memory. FX can write such code
too, but it takes far longer over it, and its code cannot stop halfway, as a forward pass must until
the user calls `backward()`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import fx

from linearize.adapters.torch import _compat
from linearize.adapters.torch.lengths import Symbolic
from linearize.adapters.torch.program import Program, calls


class Line(NamedTuple):
    """A call whose result is `node`'s value."""

    node: fx.Node
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, node: fx.Node) -> "Line":
        return cls(node, node.target, node.args, node.kwargs)


class Pause:
    """A target that makes the code a generator. It yields its arguments, and gives what is sent."""

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name

    def __call__(self, *values: Any) -> Any:
        raise TypeError("generated code yields in place of this call")


GIVE_OUTPUTS = Pause("give_outputs")  # between a model's forward and its backward pass


def function_for(program: Program) -> Callable[..., Any]:
    """Return the function that runs a program as it is listed."""
    parameters = [node for node in program if node.op == "placeholder"]
    return function_of(parameters, map(Line.of, calls(program)), next(reversed(program)).args[0])


def function_of(
    parameters: Sequence[fx.Node], lines: Iterable[Line], result: Any
) -> Callable[..., Any]:
    """Return `run(sizes, *parameters)`, where `sizes` gives each symbolic length its value."""
    names = {node: f"v{at}" for at, node in enumerate(parameters)}
    constants: dict[int, Any] = {}
    lengths: dict[Symbolic, str] = {}
    last_use: dict[str, int] = {}
    body: list[str] = []

    def text(value: Any) -> str:
        if isinstance(value, fx.Node):
            last_use[names[value]] = len(body)
            return names[value]
        if value is None or type(value) in (int, bool):
            return repr(value)
        if type(value) is Symbolic:
            return lengths.setdefault(value, f"n{len(lengths)}")
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{text(item)}, ' for item in value)})"
        constants[id(value)] = value
        return f"c{id(value)}"

    head = f"def run(sizes, {', '.join(names.values())}):"
    for node, target, args, kwargs in lines:
        if isinstance(target, Pause):
            body.append(f"given = [{text(args)}]")  # so that the pause does not keep them alive
            call = "yield given.pop()"
        else:
            given = [*map(text, args), *(f"{key}={text(value)}" for key, value in kwargs.items())]
            call = f"{text(_compat.direct(target))}({', '.join(given)})"
        names[node] = f"v{len(names)}"
        body.append(f"{text(node)} = {call}")
    body.append(f"return {text(result)}")
    for name, at in last_use.items():
        if at < len(body) - 1:
            body[at] += f"; del {name}"
    first = f"[{', '.join(lengths.values())}] = map(sizes.of, lengths)"
    scope = {f"c{key}": value for key, value in constants.items()}
    scope["lengths"] = [*lengths]
    exec(compile("\n ".join([head, first, *body]), "<planned program>", "exec"), scope)
    return scope["run"]
