"""Every use of Dask that goes beyond its public API, each with the reason."""

import inspect
import traceback
from typing import Any


def is_caller(function: Any) -> bool:
    """Tell whether `function` is on the call stack, at or below the nearest frame of Dask's.

    Dask passes a scheduler the same arguments for `persist` as for `compute`. Its public hook, a
    `persist` attribute on the scheduler, is lost behind a `partial` or a lambda, which is how a
    configured scheduler gets its budget.
    """
    code = getattr(getattr(function, "func", function), "__code__", None)
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is code or frame.f_globals.get("__name__", "").startswith("dask."):
            return frame.f_code is code
    return False
