"""Order a computation graph for the lowest peak memory, with a proof.

>>> import linearize
>>> linearize.schedule({"a": ["c"], "b": ["d"], "c": ["e"], "d": ["e"]}).optimal
True
"""

import importlib
from typing import TYPE_CHECKING, Any

from linearize import formats
from linearize._support import showing
from linearize.graph import sources

if TYPE_CHECKING:
    from linearize import examples
    from linearize.arena import ArenaPlan, Buffer, Packing, pack, plan_arena
    from linearize.errors import GraphError, LinearizeError, OrderError
    from linearize.fitting.api import Fit, fit
    from linearize.fitting.control import control_edges, linearize, worst_case_peak
    from linearize.fitting.means import Origin
    from linearize.fitting.recompute import Rematerialization, rematerialize
    from linearize.formats import load, save
    from linearize.graph import Graph
    from linearize.graph.axes import Window
    from linearize.graph.budgets import BudgetError
    from linearize.graph.memory import (
        lifetimes,
        live_tensors,
        memory_profile,
        peak_memory,
        persistent_memory,
    )
    from linearize.graph.records import Op, Tensor
    from linearize.graph.structure import levels, prune, reorder, reverse
    from linearize.render.dot import to_dot
    from linearize.render.profile import plot_profile
    from linearize.render.report import write_report
    from linearize.search import (
        CheckpointError,
        Events,
        Schedule,
        Search,
        get_execution_order,
        read_checkpoint,
        schedule,
        sorted_articulation_points,
    )

__version__ = "0.1.0"

__all__ = [
    "ArenaPlan",
    "BudgetError",
    "Buffer",
    "CheckpointError",
    "Events",
    "Fit",
    "Graph",
    "GraphError",
    "LinearizeError",
    "Op",
    "OrderError",
    "Origin",
    "Packing",
    "Rematerialization",
    "Schedule",
    "Search",
    "Tensor",
    "Window",
    "control_edges",
    "examples",
    "fit",
    "get_execution_order",
    "levels",
    "lifetimes",
    "linearize",
    "live_tensors",
    "load",
    "memory_profile",
    "pack",
    "peak_memory",
    "persistent_memory",
    "plan_arena",
    "plot_profile",
    "prune",
    "read_checkpoint",
    "rematerialize",
    "reorder",
    "reverse",
    "save",
    "schedule",
    "sorted_articulation_points",
    "to_dot",
    "worst_case_peak",
    "write_report",
]

# Each name is imported on first use, so that a command starts as fast as NumPy allows.
_MODULES = {
    "arena": "ArenaPlan Buffer Packing pack plan_arena",
    "graph.axes": "Window",
    "graph.budgets": "BudgetError",
    "fitting.api": "Fit fit",
    "fitting.means": "Origin",
    "fitting.control": "control_edges linearize worst_case_peak",
    "errors": "GraphError LinearizeError OrderError",
    "formats": "load save",
    "graph": "Graph",
    "graph.memory": "lifetimes live_tensors memory_profile peak_memory persistent_memory",
    "graph.records": "Op Tensor",
    "fitting.recompute": "Rematerialization rematerialize",
    "render.dot": "to_dot",
    "render.profile": "plot_profile",
    "render.report": "write_report",
    "search": "CheckpointError Events Schedule Search read_checkpoint",
    "search.api": "get_execution_order schedule sorted_articulation_points",
    "graph.structure": "levels prune reorder reverse",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in __all__ and name != "adapters":
        raise AttributeError(f"module 'linearize' has no attribute {name!r}")
    module = importlib.import_module(f"linearize.{_HOMES.get(name, name)}")
    value = globals()[name] = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Lower layers know no files, frameworks or pictures. These too are imported on first use.
sources.register("pathlib", "linearize.formats:load")
sources.register("dask", "linearize.adapters.dask:to_graph")
sources.register("onnx", "linearize.adapters.onnx:to_graph")
sources.register("tensorflow", "linearize.adapters.tensorflow:to_graph")
sources.register("torch", "linearize.adapters.torch:to_graph")
formats.READERS |= {
    ".onnx": "linearize.adapters.onnx:read",
    ".pb": "linearize.adapters.tensorflow:read",
    ".pt2": "linearize.adapters.torch.modules:read",
    ".tflite": "linearize.adapters.tflite:read",
}
showing.RENDERERS |= {
    "Graph": "linearize.render.notebook:graph_html",
    "Layout": "linearize.render.notebook:arena_html",
    "Schedule": "linearize.render.notebook:schedule_html",
}
