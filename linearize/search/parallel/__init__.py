"""Where the solvers run: one on the calling thread, or a portfolio on threads or a cluster."""

import os

MAX_WORKERS = 1024


def core_count() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
