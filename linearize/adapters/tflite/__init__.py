"""TFLite models: reorder the operators and plan the arena for TFLite Micro."""

from linearize.adapters.tflite.optimizing import optimize
from linearize.adapters.tflite.reading import read
from linearize.adapters.tflite.runtime import measure

__all__ = ["measure", "optimize", "read"]
