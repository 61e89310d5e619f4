"""ONNX models: reorder the nodes, and open an ONNX Runtime session that follows them."""

from linearize.adapters.onnx.optimizing import optimize
from linearize.adapters.onnx.reading import read, to_graph
from linearize.adapters.onnx.runtime import session

__all__ = ["optimize", "read", "session", "to_graph"]
