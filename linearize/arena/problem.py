from linearize.arena.packing_problem import Floats  # noqa: F401
