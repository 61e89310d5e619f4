"""TFLite models: reorder the operators and plan the arena for TFLite Micro."""

from linearize.adapters.tflite.optimizing import optimize, read
from linearize.adapters.tflite.runtime import measure

__all__ = ["measure", "optimize", "read"]
