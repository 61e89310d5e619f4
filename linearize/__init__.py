"""Order a computation graph for the lowest peak memory, with a proof.

>>> import linearize
>>> linearize.schedule({"a": ["c"], "b": ["d"], "c": ["e"], "d": ["e"]}).optimal
True
"""

from linearize import examples, formats, sources
from linearize.arena import ArenaPlan, Buffer, Packing, pack, plan_arena
from linearize.budgets import BudgetError
from linearize.control import control_edges, linearize, worst_case_peak
from linearize.errors import GraphError, LinearizeError, OrderError
from linearize.formats import load, save
from linearize.graph import Graph
from linearize.memory import (
    lifetimes,
    live_tensors,
    memory_profile,
    peak_memory,
    persistent_memory,
)
from linearize.records import Op, Tensor
from linearize.remat import Rematerialization, rematerialize
from linearize.render import display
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
from linearize.structure import levels, prune, reorder, reverse

__version__ = "0.1.0"

__all__ = [
    "ArenaPlan",
    "BudgetError",
    "Buffer",
    "CheckpointError",
    "Events",
    "Graph",
    "GraphError",
    "LinearizeError",
    "Op",
    "OrderError",
    "Packing",
    "Rematerialization",
    "Schedule",
    "Search",
    "Tensor",
    "control_edges",
    "examples",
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

display.install()

# Lower layers know neither files nor frameworks. Each converter is imported on first use.
sources.register("pathlib", "linearize.formats:load")
sources.register("torch", "linearize.adapters.torch:to_graph")
formats.READERS[".pt2"] = "linearize.adapters.torch.modules:read"
formats.READERS[".tflite"] = "linearize.adapters.tflite:read"
formats.READERS[".onnx"] = "linearize.adapters.onnx:read"
formats.READERS[".pb"] = "linearize.adapters.tensorflow:read"
sources.register("onnx", "linearize.adapters.onnx:to_graph")
sources.register("tensorflow", "linearize.adapters.tensorflow:to_graph")
sources.register("dask", "linearize.adapters.dask:to_graph")
