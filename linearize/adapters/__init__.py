"""Frameworks, to a `Graph` and back. Each is an extra, and none imports another."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Let `linearize.adapters.dask` work after a plain `import linearize`."""
    if name not in ("dask", "onnx", "tensorflow", "tflite", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
