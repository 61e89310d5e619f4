"""The computation graph: its builder and records, its frozen arrays, and the memory model."""

from linearize.graph.builder import Graph

__all__ = ["Graph"]
