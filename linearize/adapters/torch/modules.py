"""FX modules, exported programs and `.pt2` files as graphs, and a module that runs in our order.

The code that FX generates frees each value after its last use. So listing the nodes in the
scheduled order is all that it takes to reach the scheduled peak.
"""

import copy
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from linearize._support.files import PathLike
from linearize.adapters.torch import _compat
from linearize.adapters.torch.calls.inference import PlannedModule
from linearize.adapters.torch.capture.interpreter import example_values, guess, interpret
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.plans.plan import Settings
from linearize.adapters.torch.program import graph_of, in_order
from linearize.errors import GraphError
from linearize.graph import Graph
from linearize.graph.budgets import Budget, Share
from linearize.search import schedule

_LARGEST_PROBE = 128 << 20  # bytes; trades the time to read a graph against exact workspace


def to_graph(source: Any, example_inputs: Sequence[Any] | None = None) -> Graph:
    """Return the graph of a `GraphModule` or `ExportedProgram`; its ops are the caller's nodes.

    SymbolSizes come from `example_inputs`, or else from the shapes that tracing left on the
    placeholders. With neither, the graph counts tensors. The caller holds the weights and the
    inputs, so they are persistent. Each distinct op runs once on dummy data, to measure it.
    """
    module = source.graph_module if isinstance(source, ExportedProgram) else source
    if isinstance(module, fx.Graph):
        module = module.owning_module
    if not isinstance(module, fx.GraphModule):
        raise GraphError(
            f"a {type(source).__name__} is not a graph; pass an FX GraphModule, or "
            "torch.export.export(model, example_inputs)"
        )
    values = example_values(module.graph)
    if example_inputs is not None:
        if isinstance(source, ExportedProgram):
            raise GraphError("an exported program has its own shapes; leave example_inputs out")
        values = list(module.graph.process_inputs(*_arguments(example_inputs)))
        needed = sum(not node.args for node in module.graph.find_nodes(op="placeholder"))
        if len(values) < needed:
            raise GraphError(f"the graph takes {needed} input(s), and {len(values)} were given")
    name = type(module).__name__.partition(".")[0]
    if values is None:
        graph = graph_of(guess(module), name)
        graph.unit = "tensors"
        graph.notes.append("the graph has no shapes; give to_graph example inputs to count bytes")
        return graph
    kernels = Kernels(_LARGEST_PROBE)
    graph = graph_of(interpret(module, values, kernels), name)
    if kernels.put_off:
        graph.notes.append(
            f"the workspace of {len(kernels.put_off)} kind(s) of op is an estimate, "
            "as they were too large to try"
        )
    if any(map(_is_symbolic, values)):
        graph.notes.append("sizes with a dynamic dimension are those of the example inputs")
    return graph


def reorder(
    source: Any,
    example_inputs: Sequence[Any] | None = None,
    budget: Budget | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    max_extra_cost: Share | None = None,
    **options: Any,
) -> Any:
    """Return a module that computes the same in our order, and shares the weights of `source`.

    `source` is a `GraphModule`, an `ExportedProgram`, or any module, which is then exported with
    `example_inputs`. `options` go to `schedule`.

    With a `budget` or `example_kwargs`, the result is a `PlannedModule`, for inference. Its ops are
    cut into parts and recomputed as in `train_step`, and it takes batches of any shape.
    """
    if budget is not None or example_kwargs is not None:
        time_limit = options.pop("time_limit", None)
        settings = Settings(budget, max_extra_cost, time_limit, search=options).checked()
        model = source.module() if isinstance(source, ExportedProgram) else source
        planned = PlannedModule(model, settings)
        if example_inputs is not None or example_kwargs:
            args = () if example_inputs is None else _arguments(example_inputs)
            planned.prepare(*args, **(example_kwargs or {}))
        return planned
    if isinstance(source, torch.nn.Module) and not isinstance(source, fx.GraphModule):
        if example_inputs is None:
            raise GraphError(
                f"pass example inputs, with which to export the {type(source).__name__}"
            )
        source, example_inputs = _export(source, _arguments(example_inputs)), None
    module = source.module() if isinstance(source, ExportedProgram) else source
    order = schedule(to_graph(module, example_inputs), **options).order
    # An exported module is ours to change, and keeps its hooks and its checks of the inputs.
    result = module if module is not source else fx.GraphModule(module, copy.deepcopy(module.graph))
    result.graph = in_order(module.graph, order)
    return result


def read(path: PathLike) -> Graph:
    """Read a `.pt2` file. PyTorch unpickles parts of it, which can run any code that it holds."""
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise GraphError("not a .pt2 archive, or truncated; write it with torch.export.save")
        file.seek(0)
        try:
            with _compat.silenced("torch.export"):
                program = torch.export.load(file)
        except Exception as error:
            raise GraphError(
                f"PyTorch {torch.__version__} cannot load it ({error}); write it with "
                "torch.export.save from the same version"
            ) from error
    return Graph.from_dict(to_graph(program).to_dict())


def _arguments(example_inputs: Any) -> tuple[Any, ...]:
    return tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)


def _export(module: torch.nn.Module, args: tuple[Any, ...]) -> ExportedProgram:
    try:
        return torch.export.export(module, args)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise GraphError(
            f"PyTorch cannot export the {type(module).__name__} ({type(error).__name__}: {cause}); "
            'torch.compile(model, backend="linearize") takes code that export does not'
        ) from error


def _is_symbolic(value: Any) -> bool:
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    return any(isinstance(size, torch.SymInt) for size in sizes)
