"""PyTorch: training steps, FX graphs, exported programs and a `torch.compile` backend."""

from linearize.errors import require

require("torch", "torch")

from linearize.adapters.torch.capture.refusals import TraceError  # noqa: E402
from linearize.adapters.torch.compiler import backend  # noqa: E402
from linearize.adapters.torch.modules import reorder, to_graph  # noqa: E402
from linearize.adapters.torch.train.step import TrainStep, train_step  # noqa: E402

__all__ = ["TraceError", "TrainStep", "backend", "reorder", "to_graph", "train_step"]
