"""TFLite models: reorder and cut the operators, and plan the arena for TFLite Micro."""

from linearize.adapters.tflite.optimizing import optimize, read, sweep
from linearize.adapters.tflite.runtime import measure

__all__ = ["measure", "optimize", "read", "sweep"]
