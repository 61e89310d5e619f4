"""PyTorch logs a traceback before it raises some errors. Ours name the cause without one."""

import contextlib
import logging
from collections.abc import Iterator

FAKE_TENSORS = "torch._subclasses.fake_tensor"


@contextlib.contextmanager
def silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
