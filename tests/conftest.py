"""Keep the suite quick when several workers run it, each with every framework loaded."""

import gc
import os

os.environ.setdefault(
    "OMP_NUM_THREADS", "1"
)  # a worker's idle threads would spin on another's core


def pytest_collection_finish():
    """Spare each full collection of garbage the millions of objects that the frameworks hold."""
    gc.freeze()
