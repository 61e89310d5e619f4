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
    from linearize import examples as examples
    from linearize.arena import ArenaPlan as ArenaPlan
    from linearize.arena import Buffer as Buffer
    from linearize.arena import Packing as Packing
    from linearize.arena import pack as pack
    from linearize.arena import plan_arena as plan_arena
    from linearize.engine.log import attach_logger as attach_logger
    from linearize.engine.progress_bar import ProgressBar as ProgressBar
    from linearize.errors import GraphError as GraphError
    from linearize.errors import LinearizeError as LinearizeError
    from linearize.errors import OrderError as OrderError
    from linearize.fitting.api import Fit as Fit
    from linearize.fitting.api import fit as fit
    from linearize.fitting.control import control_edges as control_edges
    from linearize.fitting.control import linearize as linearize
    from linearize.fitting.control import worst_case_peak as worst_case_peak
    from linearize.fitting.means import Origin as Origin
    from linearize.fitting.recompute import Rematerialization as Rematerialization
    from linearize.fitting.recompute import rematerialize as rematerialize
    from linearize.formats import load as load
    from linearize.formats import save as save
    from linearize.graph import Graph as Graph
    from linearize.graph.axes import Window as Window
    from linearize.graph.budgets import BudgetError as BudgetError
    from linearize.graph.memory import lifetimes as lifetimes
    from linearize.graph.memory import live_tensors as live_tensors
    from linearize.graph.memory import memory_profile as memory_profile
    from linearize.graph.memory import peak_memory as peak_memory
    from linearize.graph.memory import persistent_memory as persistent_memory
    from linearize.graph.records import Op as Op
    from linearize.graph.records import Tensor as Tensor
    from linearize.graph.structure import levels as levels
    from linearize.graph.structure import prune as prune
    from linearize.graph.structure import reorder as reorder
    from linearize.graph.structure import reverse as reverse
    from linearize.render.dot import to_dot as to_dot
    from linearize.render.profile import plot_profile as plot_profile
    from linearize.render.report import write_report as write_report
    from linearize.search import CheckpointError as CheckpointError
    from linearize.search import Events as Events
    from linearize.search import Schedule as Schedule
    from linearize.search import Search as Search
    from linearize.search import read_checkpoint as read_checkpoint
    from linearize.search.api import get_execution_order as get_execution_order
    from linearize.search.api import schedule as schedule
    from linearize.search.api import sorted_articulation_points as sorted_articulation_points

__version__ = "0.1.0"

# Each name is imported on first use, so that a command starts as fast as NumPy allows.
_MODULES = {
    "arena": "ArenaPlan Buffer Packing pack plan_arena",
    "graph.axes": "Window",
    "graph.budgets": "BudgetError",
    "fitting.api": "Fit fit",
    "fitting.means": "Origin",
    "fitting.control": "control_edges linearize worst_case_peak",
    "engine.log": "attach_logger",
    "engine.progress_bar": "ProgressBar",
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
__all__ = sorted([*_HOMES, "examples"])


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
