"""PyTorch: training steps, FX graphs, exported programs and a `torch.compile` backend."""

from linearize.errors import require

require("torch", "torch")

from linearize.adapters.torch.calls.inference import PlannedModule  # noqa: E402
from linearize.adapters.torch.calls.limit import MemoryLimit, limit_memory  # noqa: E402
from linearize.adapters.torch.capture.refusals import TraceError  # noqa: E402
from linearize.adapters.torch.compiler import backend  # noqa: E402
from linearize.adapters.torch.modules import reorder, to_graph  # noqa: E402
from linearize.adapters.torch.train.capacity import Capacity, what_fits  # noqa: E402
from linearize.adapters.torch.train.step import TrainStep, train_step  # noqa: E402

__all__ = [
    "Capacity",
    "MemoryLimit",
    "PlannedModule",
    "TraceError",
    "TrainStep",
    "backend",
    "limit_memory",
    "reorder",
    "to_graph",
    "train_step",
    "what_fits",
]
